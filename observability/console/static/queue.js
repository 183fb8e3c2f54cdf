// Working through the unexplained failures. The order is the one that the list had when a run was
// opened from it, so that it does not change with each finding.
import { byId, load, parse } from "./page.js";

const queue = () => JSON.parse(sessionStorage.getItem("queue")) ?? { runs: [] };
const place = () => queue().runs.findIndex((address) => new URL(address).pathname === location.pathname);

export const isQueued = () => place() >= 0;
export const nextInQueue = () => queue().runs[place() + 1] ?? queue().list;

export function handleQueue() {
  byId("queue")?.addEventListener("click", () => {
    const runs = [...byId("queue").querySelectorAll("[data-row]")].map((link) => link.href);
    sessionStorage.setItem("queue", JSON.stringify({ list: location.href, runs }));
  });
  if (!byId("steps")) {
    if (!byId("queue") && location.pathname !== "/compare") sessionStorage.removeItem("queue");
    return;
  }
  if (isQueued()) {
    const [position, next] = byId("queued").children;
    position.textContent = `Unexplained failure ${place() + 1} of ${queue().runs.length}`;
    next.href = nextInQueue();
    byId("queued").hidden = false;
  }
  // Asked for only now, so that a run's page does not wait for the list of modes.
  document.addEventListener("focusin", async ({ target }) => {
    if (!target.form?.querySelector("[list=mode-choices]") || byId("mode-choices").children.length) return;
    byId("mode-choices").replaceChildren(...parse((await load("/mode-choices")) ?? "").body.children);
  });
}
