// Small helpers for the page and the server. Recorded text is only ever set as textContent.

export const byId = (id) => document.getElementById(id);
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// The request names whom the page was made for, since another tab can sign someone else in.
export function ask(address, options = {}) {
  const { caller } = document.body.dataset;
  return fetch(address, { ...options, headers: { ...options.headers, ...(caller && { "backtrail-caller": caller }) } });
}

// Returns the text of a page, or null if the console did not give it.
export async function load(address) {
  try {
    const response = await ask(address);
    return response.ok ? await response.text() : null;
  } catch {
    return null;
  }
}

export async function refusalIn(response) {
  const text = await response.text();
  if (response.headers.get("content-type")?.includes("json")) return JSON.parse(text);
  const message = parse(text).getElementById("refusal")?.textContent;
  return { message: message ?? `The console answered with error ${response.status}. Look again to see whether this was stored.` };
}

export function toast(text) {
  document.querySelector(".toast")?.remove();
  const shown = document.body.appendChild(element("p", "toast", text));
  shown.role = "status";
  setTimeout(() => shown.remove(), 2000);
}
