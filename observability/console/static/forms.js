// A form with data-post sends its fields to the API as JSON, which bodies.js makes. On the form:
//   data-signed  the owner, whose token has no name, adds `by`.
//   data-once    the member that takes a random id, after data-prefix, so that a repeat does nothing.
//   data-explains  in the queue of unexplained failures, the next one opens.
//   data-opens, data-into, data-download  what to do with the reply. Otherwise the page is refreshed.
import { bodyOf, forgetRequest, identified } from "./bodies.js";
import { hold, markIfDecided, steadying } from "./cards.js";
import { TEXT_FIELD, dropDrafts, isEdited, keepDraft } from "./drafts.js";
import { refresh, showStatus } from "./live.js";
import { ask, byId, element, parse, refusalIn, toast } from "./page.js";
import { isQueued, nextInQueue } from "./queue.js";

const NO_REPLY = "The console did not answer, so this may or may not have been stored. Look again before you repeat it.";
const SIGNED_OUT = "You are signed out, so nothing was stored. Reload the page to sign in: your text is kept.";
const UNSURE = "problem unsure"; // a card drops such a message once it knows what became of it
const [DAYS, PERIODS] = [["since", "until", "through"], ["week", "all"]]; // chosen days replace a page's period
let messages = 0;

function say(form, text, tone = "problem") {
  const message = Object.assign(element("p", tone, text), { id: `message-${++messages}`, role: "alert" });
  message.dataset.kept = "";
  steadying(() => form.append(message));
}

// Returns null if the owner gives no name.
async function nameToSign(form) {
  const field = byId("by");
  if (!field || !("signed" in form.dataset)) return "";
  if (!field.value.trim()) {
    const dialog = byId("ask-name");
    dialog.returnValue = "";
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    if (dialog.returnValue) localStorage.setItem("by", (field.value = dialog.querySelector("input").value));
  }
  return field.value.trim() || null;
}

// Whatever was typed while the request was under way stays, as a new draft.
function forgetSent(form, sent) {
  for (const [field, text] of sent) {
    if (field.dataset.changed === "checked") field.defaultValue = text;
    else if (form.closest(".decision") || form.dataset.opens) {
      dropDrafts(form);
      continue;
    } else if (field.value.startsWith(text)) field.value = field.value.slice(text.length);
    keepDraft(field);
  }
}

// Returns what is left to do about a conflict.
function keepBothTexts(form, current) {
  const differing = Object.entries(current).map(([name, theirs]) => {
    const field = form.elements[name];
    const both = [...new Set([theirs, field.value])].filter(Boolean).join("\n");
    const differs = field.value !== theirs;
    keepDraft(Object.assign(field, { defaultValue: theirs, value: both }));
    return differs;
  });
  return differing.includes(true) ? "The field now holds both texts: edit it, and save again." : "Yours says the same.";
}

async function take(form, response, sent) {
  const { opens, into, download } = form.dataset;
  if (into) return byId(into).replaceChildren(...parse(await response.text()).body.children);
  if (download !== undefined) {
    const href = URL.createObjectURL(await response.blob());
    const name = response.headers.get("content-disposition").split('"')[1];
    Object.assign(document.createElement("a"), { href, download: name }).click();
    return say(form, response.headers.get("backtrail-verdict"), "notice");
  }
  const { id, already } = await response.json();
  if (already) say(form, `Yours was not recorded, since it had been decided. ${already}`);
  else forgetSent(form, sent);
  const isExplained = "explains" in form.dataset && isQueued();
  const next = isExplained ? nextInQueue() : opens && `/${opens}s/${encodeURIComponent(id)}`;
  if (next && next !== location.pathname) {
    location.href = next;
    // The form stays busy, so that a second click while the next page loads does nothing.
    return new Promise((resolve) => addEventListener("pageshow", resolve, { once: true }));
  }
  if (already) return;
  if (opens) form.reset(); // a choice of modes or signatures, which has been acted on
  const folded = form.closest("details");
  if (folded && ![...sent.keys()].some(isEdited)) {
    const hadFocus = folded.contains(document.activeElement);
    folded.open = false;
    if (hadFocus) folded.firstElementChild.focus();
  }
  toast("Recorded.");
}

async function send(form, button) {
  const fields = [...form.querySelectorAll(TEXT_FIELD)].filter(isEdited);
  if (!fields.length && form.querySelector("[data-changed=checked]")) return say(form, "You have changed nothing, so nothing was saved.");
  const by = await nameToSign(form);
  if (by === null) return;
  const { body, id } = identified(form, bodyOf(form, button, by));
  const sent = new Map(fields.map((field) => [field, field.value]));
  const request = { method: "POST", headers: { "content-type": "application/json" }, body };
  let response = await ask(button?.dataset.post ?? form.dataset.post, request).catch(() => null);
  if (response?.status === 409 && id && form.dataset.opens === "run") {
    const earlier = await ask(`/api/runs/${encodeURIComponent(id)}`); // made by a try that got no reply
    if (earlier.ok) response = earlier;
  }
  if (!response) return say(form, NO_REPLY, UNSURE);
  if (response.status === 401) return say(form, SIGNED_OUT);
  if (response.ok) {
    forgetRequest(form);
    await take(form, response, sent);
  } else {
    const { message, current } = await refusalIn(response);
    if (response.status >= 500) {
      say(form, message, UNSURE);
      return showStatus();
    }
    say(form, current ? `${message} ${keepBothTexts(form, current)}` : message);
    if (response.status === 409) hold(form); // sending again overrules it, so a second tap must not
  }
  const card = form.closest(".decision");
  if (card) await markIfDecided(card);
  refresh().then(showStatus);
}

async function submit(form, button) {
  const question = button?.dataset.confirm ?? form.querySelector(":checked[data-confirm]")?.dataset.confirm;
  if (form.ariaBusy || (question && !confirm(question))) return;
  steadying(() => form.querySelector("[role=alert]")?.remove());
  form.ariaBusy = "true";
  try {
    await send(form, button);
  } catch (error) {
    say(form, error instanceof TypeError ? NO_REPLY : error.message);
  } finally {
    form.ariaBusy = null;
  }
}

export function handleForms() {
  const name = byId("by");
  if (name) name.value = localStorage.getItem("by") ?? "";
  name?.addEventListener("input", () => localStorage.setItem("by", name.value));

  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.post) return dropDrafts(event.target);
    event.preventDefault();
    submit(event.target, event.submitter);
  });
  document.addEventListener("reset", ({ target }) => {
    dropDrafts(target);
    refresh(); // the draft may have begun from an older text
  });
  // The second half of a double click is never meant as a request of its own, and a click on a button
  // that has just moved may be meant for another. A key, whose `detail` is 0, cannot miss.
  document.addEventListener("click", (event) => {
    const button = event.target.closest("form[data-post] button, a[aria-disabled]");
    if (button && event.detail > (button.ariaDisabled ? 0 : 1)) event.preventDefault();
  });
  // Empty filters stay out of the address, and so does the space around a tenant that was typed.
  document.addEventListener("formdata", ({ formData, target }) => {
    if (target.elements.tenant?.type === "text") formData.set("tenant", formData.get("tenant").trim());
    const filled = [...formData].filter(([, value]) => value);
    for (const name of [...formData.keys()]) formData.delete(name); // which takes all of that name
    for (const [name, value] of filled) formData.append(name, value);
    if (DAYS.some((name) => formData.has(name))) for (const name of PERIODS) formData.delete(name);
  });
  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-filters] select")) target.form.requestSubmit();
  });
  document.documentElement.dataset.formsReady = "";
}
