// Text that has been typed and not sent. It outlasts a refresh, another step, tab or page, and
// the loss of its field. A field's defaultValue is the text that its reader began from.
// The text fields of a data-post form have drafts, and so has any field with data-draft.
import { byId, element } from "./page.js";

const PREFIX = "draft ";
export const TEXT_FIELD = "textarea, input:not([type=hidden], [type=checkbox], [type=range])";
const DRAFTED = `form[data-post] :is(${TEXT_FIELD}), [data-draft]`;

export function isEdited(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.selectedIndex > 0;
  return "defaultValue" in field && field.value !== field.defaultValue;
}

const keyOf = ({ form, name, dataset }) =>
  PREFIX + JSON.stringify([form.dataset.post?.split("?")[0] ?? location.href, form.getAttribute("id"), dataset.in, name]);
const fieldsIn = (root) => [...root.querySelectorAll(DRAFTED)];
const stateOf = ({ type, checked, value, defaultValue }) => (type === "checkbox" ? { checked } : { defaultValue, value });

export function keepDraft(field) {
  if (!field.matches(DRAFTED)) return;
  if (!isEdited(field)) return dropDraft(field);
  try {
    sessionStorage.setItem(keyOf(field), JSON.stringify(stateOf(field)));
  } catch {
    dropDraft(field); // the browser has no room for it, and an older draft would mislead
  }
  field.dataset.unsaved = "";
}

function dropDraft(field) {
  sessionStorage.removeItem(keyOf(field));
  delete field.dataset.unsaved;
}

export const dropDrafts = (form) => fieldsIn(form).forEach(dropDraft);

export function restoreDrafts(root) {
  for (const field of fieldsIn(root)) {
    const draft = sessionStorage.getItem(keyOf(field));
    if (!draft || isEdited(field)) continue;
    Object.assign(field, JSON.parse(draft)).dataset.unsaved = "";
    field.closest(".note")?.setAttribute("open", "");
  }
}

// Runs `change`. If that removes a form in use, its unsent text, the caret and what the form had
// to say move to a box.
export function rescuing(change) {
  const [box, focused] = [byId("rescued"), document.activeElement];
  const inUse = fieldsIn(document).filter((field) => field.matches(TEXT_FIELD) && isEdited(field));
  const messages = [...document.querySelectorAll("form [role=alert]")];
  change();
  for (const message of messages.filter((each) => !each.isConnected)) {
    box.append(message);
    box.hidden = false;
  }
  for (const field of inUse.filter((each) => !each.isConnected)) {
    const copy = element("textarea", "", field.value);
    box.appendChild(element("label", "", "Text that was not sent")).append(copy);
    box.hidden = false;
    if (field !== focused) continue;
    copy.focus();
    copy.setSelectionRange(field.selectionStart, field.selectionEnd);
  }
}

export function handleDrafts() {
  restoreDrafts(document);
  document.addEventListener("input", ({ target }) => keepDraft(target));
  byId("rescued").querySelector("button").addEventListener("click", () => {
    byId("rescued").replaceChildren(byId("rescued").firstElementChild);
    byId("rescued").hidden = true;
  });
  byId("sign-out")?.addEventListener("submit", () => {
    sessionStorage.clear();
    localStorage.removeItem("by");
  });
}
