// Makes a request's JSON from a form. On a field:
//   data-json     its text is JSON. With "if-valid", plain words are sent as a string. With
//                 "object", it must be one. With a selector, it is JSON while that box is ticked.
//   data-changed  it is sent only if edited. With "checked", the text before the edit goes in `was`.
//   data-list     it is one item of a list.
//   data-in       it is a key of that object.
import { isEdited } from "./drafts.js";

// JSON is put together as text, because a number would lose digits on its way through JavaScript.
const object = (members) => `{${[...members].map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;

// A space around a name or a version cannot be seen, and would make it another.
const textOf = (field) => (field.type === "text" ? field.value.trim() : field.value);

function jsonOf(field) {
  const { json } = field.dataset;
  if (field.required && !field.value.trim()) refuse(field, "more than spaces.");
  const isJson = json?.startsWith("#") ? field.form.querySelector(json).checked : json !== undefined;
  if (!isJson) return JSON.stringify(textOf(field));
  if (json === "object" && !/^\s*{/.test(field.value)) refuse(field, 'a JSON object, such as {"name": "value"}.');
  try {
    JSON.parse(field.value);
  } catch (error) {
    if (json === "if-valid" && !/^\s*[{[]/.test(field.value)) return JSON.stringify(field.value);
    const [, line, column] = error.message.match(/line (\d+) column (\d+)/) ?? [];
    refuse(field, `JSON, where text goes in double quotes.${line ? ` See line ${line}, column ${column}.` : ""}`);
  }
  return field.value;
}

function refuse(field, wanted) {
  field.focus();
  throw new Error(`This field takes ${wanted}`);
}

// Adds the member that data-once names. The same request keeps its value until `forgetRequest`,
// so the server can tell a repeat from a second request.
const unanswered = new WeakMap();
export const forgetRequest = (form) => unanswered.delete(form);

export function identified(form, body) {
  const { once, prefix = "" } = form.dataset;
  if (!once) return { body };
  if (unanswered.get(form)?.body !== body) {
    const digits = [...crypto.getRandomValues(new Uint8Array(6))].map((n) => n.toString(16).padStart(2, "0"));
    unanswered.set(form, { body, id: prefix + digits.join("") });
  }
  const { id } = unanswered.get(form);
  return { id, body: `${body.slice(0, -1)},"${once}":${JSON.stringify(id)}}` };
}

export function bodyOf(form, button, by) {
  const members = new Map();
  const lists = {};
  const objects = {};
  for (const field of form.elements) {
    const { changed, list, in: within } = field.dataset;
    const isUnchanged = field.type === "text" ? textOf(field) === field.defaultValue : !isEdited(field);
    const isLeftOut = field.type === "submit" ? field !== button
      : (field.type === "checkbox" || changed !== undefined) && isUnchanged;
    if (list !== undefined) lists[field.name] ??= [];
    if (!field.name || isLeftOut) continue;
    if (list !== undefined) lists[field.name].push(field.value);
    else if (within) (objects[within] ??= []).push([field.name, jsonOf(field)]);
    else members.set(field.name, jsonOf(field));
    if (changed === "checked") (objects.was ??= []).push([field.name, JSON.stringify(field.defaultValue)]);
  }
  for (const name in lists) members.set(name, JSON.stringify(lists[name]));
  for (const name in objects) members.set(name, object(objects[name]));
  if (by) members.set("by", JSON.stringify(by));
  return object(members);
}
