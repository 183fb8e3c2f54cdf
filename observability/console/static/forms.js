// A form with data-post sends its fields to the API as JSON.
//   On a field: data-json (its text is JSON), data-changed (sent only if edited),
//   data-list (one item of a list), data-in (a key of that object).
//   On the form: data-signed (adds `by`), and for the reply data-opens, data-into or data-download.
import { element, isEdited, parse, refresh, showStatus } from "./live.js";

// JSON is put together as text, because a number would lose digits on its way through JavaScript.
const object = (members) => `{${[...members].map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;

function jsonOf(field) {
  if (!("json" in field.dataset)) return JSON.stringify(field.value);
  try {
    JSON.parse(field.value);
    return field.value;
  } catch (error) {
    field.focus();
    throw new Error(`This field takes JSON, where text goes in double quotes. ${error.message}`);
  }
}

function bodyOf(form, button) {
  const members = new Map();
  const lists = {};
  const objects = {};
  for (const field of form.elements) {
    const isLeftOut = field.type === "submit" ? field !== button
      : (field.type === "checkbox" || "changed" in field.dataset) && !isEdited(field);
    if (!field.name || isLeftOut) continue;
    if ("list" in field.dataset) (lists[field.name] ??= []).push(field.value);
    else if (field.dataset.in) (objects[field.dataset.in] ??= []).push([field.name, jsonOf(field)]);
    else members.set(field.name, jsonOf(field));
  }
  for (const name in lists) members.set(name, JSON.stringify(lists[name]));
  for (const name in objects) members.set(name, object(objects[name]));
  if ("signed" in form.dataset) members.set("by", JSON.stringify(document.getElementById("by").value));
  return object(members);
}

async function problemOf(response) {
  const text = await response.text();
  const isJson = response.headers.get("content-type")?.includes("json");
  return isJson ? JSON.parse(text).message : parse(text).getElementById("refusal")?.textContent ?? text;
}

async function take(form, response) {
  const { opens, into, download } = form.dataset;
  if (opens) {
    location.href = `/${opens}s/${encodeURIComponent((await response.json()).id)}`;
  } else if (into) {
    document.getElementById(into).replaceChildren(...parse(await response.text()).body.children);
  } else if (download !== undefined) {
    const href = URL.createObjectURL(await response.blob());
    const name = response.headers.get("content-disposition").split('"')[1];
    Object.assign(document.createElement("a"), { href, download: name }).click();
  } else {
    form.dataset.sent = "";
    const folded = form.closest("details");
    folded?.removeAttribute("open");
    folded?.firstElementChild.focus();
    await refresh();
    showStatus();
    const toast = document.body.appendChild(element("p", "toast", "Recorded."));
    toast.role = "status";
    setTimeout(() => toast.remove(), 2000);
  }
}

async function submit(form, button) {
  form.querySelector(".problem")?.remove();
  if (form.ariaBusy || (button?.dataset.confirm && !confirm(button.dataset.confirm))) return;
  form.ariaBusy = "true";
  try {
    const response = await fetch(button?.dataset.post ?? form.dataset.post, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: bodyOf(form, button),
    });
    if (!response.ok) throw new Error(await problemOf(response));
    await take(form, response);
  } catch (error) {
    form.appendChild(element("p", "problem", error.message)).role = "alert";
  } finally {
    form.ariaBusy = null;
  }
}

export function handleForms() {
  const name = document.getElementById("by");
  name.value = localStorage.getItem("by") ?? "";
  name.addEventListener("input", () => localStorage.setItem("by", name.value));

  document.addEventListener("submit", (event) => {
    if (!event.target.dataset.post) return;
    event.preventDefault();
    submit(event.target, event.submitter);
  });
  // The second half of a double click could land on the next decision, which has moved up.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".decision button")) event.preventDefault();
  });
  document.addEventListener("formdata", ({ formData }) => {
    for (const [field, value] of [...formData]) if (!value) formData.delete(field);
  });
  document.addEventListener("change", ({ target }) => {
    if (target.matches("[data-filters] select")) target.form.requestSubmit();
  });
  document.documentElement.dataset.formsReady = "";
}
