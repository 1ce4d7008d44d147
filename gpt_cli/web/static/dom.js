// These functions build the page. Strings only become text nodes, so none is taken for markup.

export const $ = (id) => document.getElementById(id);

const SHAPES = new Set(["svg", "g", "line", "polyline", "circle", "text"]);

export function make(tag, attributes = {}, ...children) {
  const node = SHAPES.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const empty = (message) => make("p", { class: "empty" }, message);
export const muted = (message) => make("p", { class: "muted" }, message);
export const count = (number) => number.toLocaleString("en");

export function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

/** Wraps an event handler, so that the page shows any error that it throws. */
export const action = (work) => async (...parts) => {
  showError("");
  try {
    await work(...parts);
  } catch (error) {
    if (error.name !== "AbortError") showError(error.message);
  }
};

export async function copy(button, node, text) {
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {  // Only pages on loopback or https may write to the clipboard.
    getSelection().selectAllChildren(node);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1200);
}
