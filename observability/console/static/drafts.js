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
const isPosted = (field) => field.matches(TEXT_FIELD) && "post" in field.form.dataset;
const draftAt = (key) => JSON.parse(sessionStorage.getItem(key));

function stateOf(field) {
  const { type, checked, value, defaultValue } = field;
  const page = isPosted(field) ? location.pathname + location.search : undefined;
  return type === "checkbox" ? { checked } : { defaultValue, value, page };
}

function store(key, draft) {
  try {
    sessionStorage.setItem(key, JSON.stringify(draft));
  } catch {
    sessionStorage.removeItem(key); // the browser has no room for it, and an older draft would mislead
  }
}

export function keepDraft(field) {
  if (!field.matches(DRAFTED)) return;
  if (!isEdited(field)) return dropDraft(field);
  store(keyOf(field), stateOf(field));
  field.dataset.unsaved = "";
}

function dropDraft(field) {
  sessionStorage.removeItem(keyOf(field));
  delete field.dataset.unsaved;
}

export const dropDrafts = (form) => fieldsIn(form).forEach(dropDraft);

export function restoreDrafts(root) {
  for (const field of fieldsIn(root)) {
    const { page, ...draft } = draftAt(keyOf(field)) ?? {};
    if (!Object.keys(draft).length || isEdited(field)) continue;
    keepDraft(Object.assign(field, draft));
    field.closest(".note")?.setAttribute("open", "");
  }
}

// Lists the unsent texts whose fields are not on this page, so that none is ever out of reach.
export function listLoose() {
  const [box, list] = [byId("rescued"), byId("loose")];
  const here = new Set(fieldsIn(document).map(keyOf));
  const loose = Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX) && !here.has(key) && draftAt(key).page);
  for (const item of [...list.children]) if (!loose.includes(item.dataset.key)) item.remove();
  list.append(...loose.filter((key) => !itemOf(key)).map(looseItem));
  box.hidden = !loose.length && !box.querySelector("[role=alert]");
  if (box.hidden) box.open = false;
}

const itemOf = (key) => [...byId("loose").children].find((item) => item.dataset.key === key);

function looseItem(key) {
  const { value, page } = draftAt(key);
  const [item, copy] = [element("div", "stack"), element("textarea", "", value)];
  const [row, discard] = [element("div", "row"), element("button", "end", "Discard it")];
  item.dataset.key = key;
  item.appendChild(element("label", "", "Text that was not sent")).append(copy);
  item.appendChild(row).append(Object.assign(element("a", "", "Where it was typed"), { href: page }), discard);
  copy.addEventListener("input", () => store(key, { ...draftAt(key), value: copy.value }));
  discard.addEventListener("click", () => {
    sessionStorage.removeItem(key);
    listLoose();
  });
  return item;
}

// Runs `change`. If that removes a form in use, the box opens with its unsent text, the caret and
// what the form had to say.
export function rescuing(change) {
  const [box, focused] = [byId("rescued"), document.activeElement];
  const inUse = fieldsIn(document).filter((field) => isPosted(field) && isEdited(field));
  const keys = new Map(inUse.map((field) => [field, keyOf(field)]));
  const messages = [...document.querySelectorAll("form [role=alert]")];
  change();
  const [gone, said] = [inUse, messages].map((nodes) => nodes.filter((each) => !each.isConnected));
  for (const [field, key] of keys) {
    if (!field.isConnected || key === keyOf(field)) continue;
    sessionStorage.removeItem(key); // the form now posts elsewhere, as after a merge
    keepDraft(field);
  }
  byId("loose").before(...said);
  listLoose();
  box.open ||= gone.length + said.length > 0;
  const copy = gone.includes(focused) && itemOf(keys.get(focused))?.querySelector("textarea");
  if (!copy) return;
  copy.focus();
  copy.setSelectionRange(focused.selectionStart, focused.selectionEnd);
}

export function handleDrafts() {
  const { caller } = document.body.dataset;
  if (caller && sessionStorage.getItem("caller") !== caller) {
    sessionStorage.clear(); // one person's text must not be sent under another's name
    sessionStorage.setItem("caller", caller);
  }
  restoreDrafts(document);
  listLoose();
  document.addEventListener("input", ({ target }) => keepDraft(target));
  byId("rescued").addEventListener("toggle", ({ target }) => {
    if (target.open) return;
    for (const message of target.querySelectorAll("[role=alert]")) message.remove();
    listLoose();
  });
  byId("sign-out")?.addEventListener("submit", () => {
    sessionStorage.clear();
    localStorage.removeItem("by");
  });
}
