// The run page: moving between steps, and following a run that is under way.
import { refresh, update } from "./live.js";
import { byId, load, parse, sleep } from "./page.js";

const REFRESH_MS = 400;
const RETRY_MS = 2000;
const STREAMED_CHARS = 4000;
const slider = () => byId("travel").firstElementChild;
const current = () => byId("steps").querySelector("[aria-current]");

let loading = false;
export const isPaneLoading = () => loading;

// One request at a time, so that dragging the slider asks only for where it is now.
async function loadPane() {
  if (loading) return;
  loading = true;
  byId("pane").ariaBusy = "true"; // until then it shows another step than the list does
  let shown;
  while (shown !== location.search) {
    const wanted = location.search;
    const html = await load(`${wanted}&pane=1`);
    if (html) update(byId("pane"), parse(html).getElementById("pane"));
    else await sleep(RETRY_MS);
    shown = html && wanted;
  }
  byId("pane").ariaBusy = null;
  loading = false;
  // The pane's forms now count as having seen someone else's finding, so the page must show it.
  const { stream, events } = byId("summary").dataset;
  if (!stream && events !== byId("pane").dataset.events) refresh();
}

// An address with no step follows the run. That ends once the reader turns to the step shown.
function stayOnStep() {
  const query = new URLSearchParams(location.search);
  if (query.has("step")) return;
  query.set("step", slider().value);
  history.replaceState(null, "", `?${query}`);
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
      const isDone = await refresh();
      if (document.querySelector(".decision")) stayOnStep();
      due = null;
      if (!isDone) later();
      connect();
    }, REFRESH_MS);
  };
  const receive = ({ data, lastEventId }) => {
    const event = JSON.parse(data);
    const box = byId("streaming");
    if (event.type === "token") box.textContent = ((event.offset ? box.textContent : "") + event.text).slice(-STREAMED_CHARS);
    else if (event.type === "progress") box.textContent = `${event.call_id}: ${event.text}`;
    else if (Number(lastEventId) > seen) { // an event that is not stored has no id of its own
      if (["thought", "observation", "run.ended"].includes(event.type)) box.textContent = "";
      seen = Number(lastEventId);
      later();
    }
    box.hidden = !box.textContent;
    box.scrollTop = box.scrollHeight;
  };
  // The browser does not try again by itself once it was refused, as in an outage.
  const retry = ({ target }) => target.readyState === EventSource.CLOSED && setTimeout(connect, RETRY_MS);
  // A browser allows few connections to one host, so a hidden tab gives its own back.
  const connect = () => {
    const { stream, events } = byId("summary").dataset;
    if (Number(events) < seen) later();
    if (source?.readyState === EventSource.CLOSED) source = null;
    if (document.hidden || !stream) {
      source?.close();
      source = null;
    } else if (!source) {
      source = Object.assign(new EventSource(`${stream}?after=${seen}`), { onmessage: receive, onerror: retry });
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
  for (const type of ["pointerdown", "focusin", "wheel"]) {
    for (const id of ["pane", "travel"]) byId(id).addEventListener(type, stayOnStep, { passive: true });
  }
  if (document.querySelector(".decision")) stayOnStep();
  follow();
}
