// Brings a page up to date. The server renders all markup, and Idiomorph changes only the elements
// that differ, so the focus, the caret, a drag and the scroll stay where they are.
import { mergeCards, steadying } from "./cards.js";
import { TEXT_FIELD, isEdited, listLoose, rescuing, restoreDrafts } from "./drafts.js";
import { ask, byId, element, load, parse, refusalIn, sleep } from "./page.js";

const READERS_ATTRIBUTES = ["open", "aria-busy", "aria-disabled"];
const isKept = (node) => node.matches?.("[data-kept]");
const isInUse = (node) =>
  node.matches?.(`${TEXT_FIELD}, select, [type=checkbox]`) && (node === document.activeElement || isEdited(node));

// A form's address says what its writer had seen. It moves on only once a refusal has told them more.
const isBegun = (form) => form.querySelector("[data-unsaved]") && !form.querySelector("[role=alert]");

const keepsAttribute = (name, node) =>
  READERS_ATTRIBUTES.includes(name) ||
  (name === "data-post" && isBegun(node)) ||
  (name === "tabindex" && node.matches("[data-live]")); // without it, a region drops the focus that it was given

const callbacks = {
  beforeNodeMorphed(old, fresh) {
    if (old.isEqualNode(fresh) || isKept(old) || isInUse(old)) return false;
    if (!old.matches?.("[data-cards]")) return true;
    mergeCards(old, fresh, morph);
    return false;
  },
  beforeNodeRemoved: (node) => !isKept(node),
  beforeAttributeUpdated: (name, node) => !keepsAttribute(name, node),
};

const morph = (old, fresh) => Idiomorph.morph(old, fresh, { callbacks, restoreFocus: false });

export function update(old, fresh) {
  const focused = document.activeElement;
  const [top, hadFocus] = [focused.getBoundingClientRect().top, old.contains(focused)];
  steadying(() => {
    morph(old, fresh);
    restoreDrafts(old);
    listLoose();
    if (!hadFocus) return;
    if (!focused.isConnected || focused.disabled) return Object.assign(old, { tabIndex: -1 }).focus({ preventScroll: true });
    focused.focus({ preventScroll: true }); // some browsers drop it when an element is moved
    if (focused.matches(TEXT_FIELD)) scrollBy(0, focused.getBoundingClientRect().top - top);
  });
}

// A finger gives no sign of where it is about to land.
const isBeingRead = (region) => region.matches(":hover, :focus-within") || scrollY > 0 || matchMedia("(hover: none)").matches;

function movesRows(old, fresh) {
  const rows = fresh.querySelectorAll("tr[id]");
  return [...old.querySelectorAll("tr[id]")].some((row, place) => row.id !== rows[place]?.id);
}

let latest = 0;
let offered = null; // the version of an update that waits behind the button

// Returns false if the page could not be had, or if a newer request has overtaken this one.
// One that is `unasked` is only offered, if it would move the rows of a table that is being read.
export async function refresh({ unasked = false } = {}) {
  const [address, number] = [location.href, unasked ? latest : ++latest];
  const html = await load(address);
  if (!html || address !== location.href || number !== latest) return false;
  const page = parse(html);
  const regions = [...document.querySelectorAll("[data-live]")]
    .map((old) => [old, page.getElementById(old.id)])
    .filter(([, fresh]) => fresh);
  const waits = unasked && regions.some(([old, fresh]) => isBeingRead(old) && movesRows(old, fresh));
  const { version = "" } = page.querySelector("main").dataset;
  offered = waits ? version : null;
  byId("changes").hidden = !waits;
  if (waits) return true;
  latest++;
  document.title = page.title;
  document.querySelector("main").dataset.version = version;
  rescuing(() => regions.forEach(([old, fresh]) => update(old, fresh)));
  return true;
}

const POLL_MS = 2000;
const CLOCK_MS = 10_000;
const REST = 4; // times as long as a refresh took, so that an open page never keeps the server busy
const STALE = "This page may be out of date.";

export async function showStatus() {
  const response = await ask("/api/status").catch(() => null);
  if (!response) return announce([`The console cannot be reached. ${STALE}`]);
  if (response.status === 401) return announce([`You are signed out. ${STALE} Reload it to sign in.`]);
  if (!response.ok) return announce([`${(await refusalIn(response)).message} ${STALE}`]);
  const status = await response.json();
  Object.assign(byId("inbox-count"), { textContent: status.inbox, hidden: !status.inbox });
  announce(status.banner);
  return status.version;
}

function announce(lines) {
  if (byId("banner").textContent === lines.join("")) return;
  steadying(() => byId("banner").replaceChildren(...lines.map((line) => element("p", "", line))));
}

export async function watchStatus() {
  const { dataset } = document.querySelector("main");
  let refreshed = Date.now();
  byId("changes").addEventListener("click", () => refresh());
  for (;;) {
    const began = Date.now();
    const version = !document.hidden && (await showStatus().catch(() => null));
    if (version && byId("outage")) return location.reload();
    // A worker can die and a time can run out with no change to the log.
    const isOld = began - refreshed > CLOCK_MS && document.querySelector("[data-stream], .decision:not(.decided)");
    const stillWaits = version === offered && [...document.querySelectorAll("[data-live]")].some(isBeingRead);
    const isBehind = dataset.version && version !== dataset.version && !stillWaits;
    if (version && (isBehind || isOld) && (await refresh({ unasked: true }))) refreshed = began;
    await sleep(Math.max(POLL_MS, version ? REST * (Date.now() - began) : 0));
  }
}
