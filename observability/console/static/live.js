// Brings parts of a page up to date. The server renders all markup; recorded text is only ever
// set here as textContent.

export function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

export function isEdited(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex > 0;
  return "defaultValue" in field && field.value !== field.defaultValue;
}

// Keeps what the reader has typed, opened, focused and scrolled to.
export function swap(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const focused = old.contains(document.activeElement) && document.activeElement;
  const marked = [old, ...old.querySelectorAll("[id]")];
  const scrolls = marked.filter((each) => each.scrollTop).map((each) => [each.id, each.scrollTop]);
  const inUse = (form) => form.contains(focused || null) || [...form.elements].some(isEdited);
  const kept = marked.filter((each) => each.matches("form:not([data-sent])") && inUse(each));
  old.replaceWith(fresh);
  for (const form of kept) document.getElementById(form.id)?.replaceWith(form);
  for (const { id } of marked.filter((each) => each.open)) {
    document.getElementById(id)?.setAttribute("open", "");
  }
  for (const [id, top] of scrolls) document.getElementById(id)?.scrollTo({ top });
  if (focused) twinOf(focused)?.focus({ preventScroll: true });
}

function twinOf(focused) {
  if (focused.isConnected) return focused;
  const link = focused.getAttribute("href");
  const holder = document.getElementById(focused.closest("[id]").id);
  if (!holder) return null; // never the next decision's button, where one more Enter would approve
  if (link && !focused.id) return holder.querySelector(`[href="${CSS.escape(link)}"]`);
  return focused.id ? holder : holder.querySelector(focused.localName);
}

export async function refresh() {
  const address = location.href;
  const response = await fetch(address);
  const page = parse(await response.text());
  if (!response.ok || address !== location.href) return false;
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh) swap(old, fresh);
  }
  document.title = page.title;
  document.querySelector("main").dataset.version = page.querySelector("main").dataset.version ?? "";
  return true;
}

// Nothing may move under the hand of someone who is about to approve.
export const isDeciding = () => document.querySelector(".decision form:hover, .decision:focus-within");

const POLL_MS = 2000;
const REST = 4; // times as long as a refresh took, so that an open page never keeps the server busy
const SIGNED_OUT = "You are signed out, so this page may be out of date. Reload it to sign in.";
const UNREACHABLE = "The console cannot be reached, so this page may be out of date.";

export async function showStatus() {
  const response = await fetch("/api/status").catch(() => null);
  if (!response?.ok) return announce([response?.status === 401 ? SIGNED_OUT : UNREACHABLE]);
  const status = await response.json();
  const count = document.getElementById("inbox-count");
  Object.assign(count, { textContent: status.inbox, hidden: !status.inbox });
  const breakers = status.open_breakers.join(", ");
  const failing = status.lean_mode.join(", ");
  announce([
    breakers && `The circuit breaker is open for ${breakers}: calls are refused until a probe succeeds.`,
    failing && `Lean mode is on because of ${failing}: optional tools are withdrawn.`,
  ].filter(Boolean));
  return status.version;
}

function announce(lines) {
  const banner = document.getElementById("banner");
  if (banner.textContent !== lines.join("")) {
    banner.replaceChildren(...lines.map((line) => element("p", "", line)));
  }
}

export async function watchStatus() {
  const { dataset } = document.querySelector("main");
  for (;;) {
    const began = Date.now();
    if (!document.hidden) {
      const version = await showStatus().catch(() => null);
      const isBehind = version && dataset.version && version !== dataset.version;
      if (isBehind && !isDeciding()) await refresh().catch(() => null);
    }
    await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MS, REST * (Date.now() - began))));
  }
}
