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

// Pages that read the tables say how old they are, whenever the log has grown since.
const age = document.getElementById("age");
let currentAt;

function noteAge(page) {
  const seconds = Number(page.getElementById("age").dataset.seconds ?? 0);
  currentAt = Date.now() - 1000 * seconds;
  showAge(seconds > 0);
}

function showAge(isOld) {
  const seconds = Math.ceil((Date.now() - currentAt) / 1000);
  age.textContent = `As of ${seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`} ago`;
  age.hidden = !isOld || !("seconds" in age.dataset);
}

export async function refresh(cache) {
  const address = location.href;
  const response = await fetch(address, { cache });
  const page = parse(await response.text());
  if (!response.ok || address !== location.href) return false;
  for (const old of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(old.id);
    if (fresh) swap(old, fresh);
  }
  document.title = page.title;
  document.querySelector("main").dataset.version = page.querySelector("main").dataset.version ?? "";
  noteAge(page);
  return true;
}

// Nothing may move under the hand of someone who is about to approve.
export const isDeciding = () => document.querySelector(".decision form:hover, .decision:focus-within");

const POLL_MS = 2000;

// With `cache` as "reload", here and in `refresh`, the server first catches up with the log.
export async function showStatus(cache) {
  const response = await fetch("/status", { cache, keepalive: true });
  if (!response.ok) throw new Error(response.statusText);
  const status = await response.json();
  const count = document.getElementById("inbox-count");
  Object.assign(count, { textContent: status.inbox, hidden: !status.inbox });
  const breakers = status.open_breakers.join(", ");
  const failing = status.lean_mode.join(", ");
  announce([
    breakers && `The circuit breaker is open for ${breakers}: calls are refused until a probe succeeds.`,
    failing && `Lean mode is on because of ${failing}: optional tools are withdrawn.`,
  ].filter(Boolean));
  return status;
}

function announce(lines) {
  const banner = document.getElementById("banner");
  if (banner.textContent !== lines.join("")) {
    banner.replaceChildren(...lines.map((line) => element("p", "", line)));
  }
}

export async function watchStatus() {
  const main = document.querySelector("main");
  const isLive = Boolean(main.querySelector("[data-live]"));
  noteAge(document);
  age.addEventListener("click", (event) => {
    event.preventDefault();
    location.reload();
  });
  for (;;) {
    if (!document.hidden) {
      try {
        const status = await showStatus();
        const isBehind = () => main.dataset.version && main.dataset.version !== status.version;
        if (isBehind() && isLive && !isDeciding()) await refresh();
        if (!isBehind()) currentAt = Date.now() - 1000 * status.age;
        showAge(isBehind() || status.age > 0);
      } catch {
        announce(["The console cannot be reached, or you are signed out, so this page may be out of date."]);
        showAge(true);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
