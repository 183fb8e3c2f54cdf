// The run page: moving between steps, and following a run that is under way.
import { isDeciding, parse, refresh, swap } from "./live.js";

const REFRESH_MS = 400;
const STREAMED_CHARS = 4000;
const byId = (id) => document.getElementById(id);
const slider = () => byId("travel").firstElementChild;
const current = () => byId("steps").querySelector("[aria-current]");

let loading = false;

// One request at a time, so that dragging the slider asks only for where it is now.
async function loadPane() {
  if (loading) return;
  loading = true;
  try {
    let shown;
    while (shown !== location.search) {
      shown = location.search;
      const pane = parse(await (await fetch(`${shown}&pane=1`)).text()).getElementById("pane");
      if (!pane) return location.reload();
      byId("detail").scrollTop = 0;
      swap(byId("pane"), pane);
    }
  } finally {
    loading = false;
  }
}

function show(changes) {
  const { step = slider().value, tab = new URLSearchParams(location.search).get("tab") ?? "step" } = changes;
  const [old, row] = [current(), byId("steps").children[step]];
  if (!row) return;
  const hadFocus = document.activeElement === old;
  Object.assign(old, { ariaCurrent: null, tabIndex: -1 });
  Object.assign(row, { ariaCurrent: "step", tabIndex: 0 });
  row.scrollIntoView({ block: "nearest" });
  if (hadFocus) row.focus();
  Object.assign(slider(), { value: step, defaultValue: step });
  history.replaceState(null, "", `?${new URLSearchParams({ ...changes, step, tab })}`);
  loadPane();
}

export const move = (by) => show({ step: Number(slider().value) + by });

export function toNextError() {
  const rows = [...byId("steps").children];
  const steps = [...rows.keys()].filter((step) => rows[step].querySelector(".tag.bad, .tag.warn"));
  if (steps.length) show({ step: steps.find((step) => step > slider().value) ?? steps[0] });
}

function follow() {
  let source = null;
  let due = null;
  let seen = Number(byId("summary").dataset.events);
  const later = () => {
    due ??= setTimeout(async () => {
      const isDone = !isDeciding() && (await refresh().catch(() => false));
      due = null;
      if (!isDone) later();
      connect();
    }, REFRESH_MS);
  };
  const receive = ({ data }) => {
    const event = JSON.parse(data);
    const box = byId("streaming");
    if (event.type === "token") box.textContent = (box.textContent + event.text).slice(-STREAMED_CHARS);
    else if (event.type === "progress") box.textContent = `${event.call_id}: ${event.text}`;
    else {
      if (["thought", "observation", "run.ended"].includes(event.type)) box.textContent = "";
      seen += 1;
      later();
    }
    box.hidden = !box.textContent;
    box.scrollTop = box.scrollHeight;
  };
  // A browser allows few connections to one host, so a hidden tab gives its own back.
  const connect = () => {
    const { stream, events } = byId("summary").dataset;
    if (Number(events) < seen) later();
    if (document.hidden || !stream) {
      source?.close();
      source = null;
    } else if (!source) {
      source = Object.assign(new EventSource(`${stream}?after=${seen}`), { onmessage: receive });
    }
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}

export function openRun() {
  current().scrollIntoView({ block: "nearest" });
  document.addEventListener("input", ({ target }) => {
    if (target.type === "range") show({ step: target.value });
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="?"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    show(Object.fromEntries(new URLSearchParams(link.getAttribute("href"))));
  });
  follow();
}
