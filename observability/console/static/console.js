// The entry point, and the keyboard.
import { handleDrafts, keepDraft } from "./drafts.js";
import { handleForms } from "./forms.js";
import { watchStatus } from "./live.js";
import { sleep } from "./page.js";
import { handleQueue, isQueued, nextInQueue } from "./queue.js";
import { isPaneLoading, move, openRun, toNextError } from "./run.js";

const isRun = Boolean(document.getElementById("steps"));

function focusRow(by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const here = document.activeElement.closest("[data-row]");
  rows[Math.max(rows.indexOf(here) + by, 0)]?.focus();
}

function openNote(note) {
  note.open = true;
  note.querySelector("textarea").focus();
}

// The pane may still show another step. Keys typed until it is there are kept for the cause.
let early = null;

async function openMark() {
  if (isPaneLoading()) {
    early = "";
    while (isPaneLoading()) await sleep(20);
  }
  const [mark, typed] = [document.querySelector(".mark"), early];
  early = null;
  if (!mark) return;
  openNote(mark);
  const cause = mark.querySelector("textarea");
  cause.value += typed ?? "";
  keepDraft(cause);
}

function actionFor({ key, target, ctrlKey, metaKey, altKey, isComposing }) {
  if (isComposing || target.closest("dialog")) return null; // an input method has its own Esc and Enter
  if (early !== null && key.length === 1 && !ctrlKey && !metaKey) return () => (early += key);
  if (key === "Escape") {
    return () => {
      const open = target.closest(".menu, .note");
      open?.removeAttribute("open");
      if (open) open.firstElementChild.focus();
      else if (target.matches("[data-row] *")) target.closest("[data-row]").focus();
      else target.blur();
    };
  }
  if (ctrlKey || metaKey || altKey) {
    // A form with several buttons, such as Approve and Reject, has no safe default.
    const buttons = target.form?.querySelectorAll("button:not([type=reset])") ?? [];
    return key === "Enter" && buttons.length === 1 && (() => buttons[0].click());
  }
  if (target.matches("input:not([type=range]), textarea, select")) return null;
  const arrows = target.matches("[data-row]") ? { ArrowDown: 1, ArrowUp: -1 } : {};
  const by = { j: 1, k: -1, ...arrows }[key];
  if (by) return () => (isRun ? move(by) : focusRow(by));
  if (key === "e" && isRun) return toNextError;
  if (key === "Enter" && target.matches(".decision")) return () => target.querySelector("textarea").focus();
  if (key === "m" && isRun) return openMark;
  if (key === "n" && isQueued()) return () => location.assign(nextInQueue());
  const search = key === "/" && document.querySelector("[type=search]");
  if (search) return () => search.focus();
  const tab = /^[1-9]$/.test(key) && document.querySelectorAll(".tabs a")[key - 1];
  return tab && (() => tab.click());
}

document.addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
document.addEventListener("click", (event) => {
  const note = event.target.closest(".note:not([open])");
  if (!note) return;
  event.preventDefault(); // opened here, so that its field has the focus before the first key
  openNote(note);
});

handleDrafts();
handleForms();
handleQueue();
if (isRun) openRun();
watchStatus();
