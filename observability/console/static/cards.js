// Decisions. A card never leaves its place: once decided it is marked, and new ones join the end.
import { load } from "./page.js";

const SETTLE_MS = 1000;

export function mergeCards(list, fresh, morph) {
  const listed = new Map([...fresh.children].map((card) => [card.id, card]));
  for (const card of list.children) {
    const twin = listed.get(card.id);
    listed.delete(card.id);
    if (card.matches(".decided")) continue;
    if (twin) morph(card, twin);
    else markIfDecided(card); // or else it has only moved to another page
  }
  for (const card of listed.values()) list.append(document.importNode(card, true));
}

export async function markIfDecided(card) {
  const outcome = await load(card.dataset.outcome);
  if (!outcome) return;
  card.classList.add("decided");
  steadying(() => card.querySelector(".unsure")?.remove());
  const hadFocus = card.querySelector("button:focus");
  for (const button of card.querySelectorAll("button")) button.disabled = true;
  Object.assign(card.querySelector(".outcome"), { textContent: outcome, title: outcome });
  if (hadFocus) card.focus({ preventScroll: true });
}

// Runs `change`. If it moves or adds a data-steady row, that row's buttons take no click for a
// moment, since one that was meant for something else may be on its way.
export function steadying(change) {
  const places = () =>
    new Map([...document.querySelectorAll("[data-steady]")].map((row) => [row, row.getBoundingClientRect().top]));
  const before = places();
  change();
  for (const [row, top] of places()) {
    if (!before.has(row) || Math.abs(top - before.get(row)) >= 2) hold(row);
  }
}

export function hold(row) {
  const disable = (state) => row.querySelectorAll("button, a").forEach((each) => (each.ariaDisabled = state));
  disable("true");
  clearTimeout(row.settling);
  row.settling = setTimeout(() => disable(null), SETTLE_MS);
}
