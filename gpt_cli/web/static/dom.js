// These functions build the page. Strings only become text nodes, so none is taken for markup.

export const $ = (id) => document.getElementById(id);

const SHAPES = new Set(["svg", "g", "line", "polyline", "circle", "text"]);
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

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
export const counted = (number, one, several = `${one}s`) => `${count(number)} ${number === 1 ? one : several}`;
export const percent = (share) => (share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

/** Returns the direction in which a text runs, which its first letter decides. */
export const directionOf = (text) => (RIGHT_TO_LEFT.test(text.match(/\p{Letter}/u)?.[0] ?? "") ? "rtl" : "ltr");

/** Sets a node's text if it differs, so that a screen reader does not announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const drawnFrom = new WeakMap();

/** Gives a node the children that `build` returns, if its `inputs` have changed. Returns whether they had. */
export function redraw(node, inputs, build) {
  const old = drawnFrom.get(node);
  if (old?.length === inputs.length && old.every((input, at) => input === inputs[at])) return false;
  drawnFrom.set(node, inputs);
  node.replaceChildren(...build());
  return true;
}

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
