// The Look view shades a text by surprise, and shows one character's alternatives and attention.

import { $, action, empty, make, muted } from "./dom.js";
import { fetchJson, latestOnly } from "./server.js";
import { on, state } from "./state.js";
import { write } from "./write.js";

const STRIP_LENGTH = 48;  // the number of characters that are shown for each head
const newText = latestOnly();
const newChoice = latestOnly();
let characters = [];
let cells = [];  // one for each character, and one for what would come next
let shown = null;
let chosen = 0;

const percent = (share) => (share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);
const shade = (weight, most) => `${Math.round(65 * Math.sqrt(weight / most))}%`;
const textBefore = (position) => characters.slice(0, position).map(({ character }) => character).join("");
const textRequest = (text) => ({ model: state.run.name, text, category: category() });
const category = () => state.passage.category ?? ($("category").value || state.run.categories[0] || null);

export async function showLook(position) {
  const passage = state.passage;
  if (passage === shown) return;
  const signal = newText();
  if (!passage.text) {
    newChoice();
    cells = [];
    $("shaded").replaceChildren(empty("Write something first, or give a text of your own below."));
    $("detail").replaceChildren();
    $("own").open = true;
    shown = passage;
    return;
  }
  ({ characters } = await fetchJson("page/surprise", textRequest(passage.text), signal));
  shown = passage;
  cells = [...characters, { symbol: "…", character: "" }].map(cell);
  const lines = cells.flatMap((each, at) => (characters[at]?.character === "\n" ? [each, "\n"] : [each]));
  $("shaded").replaceChildren(...lines);
  // The view opens on the first surprising character that has some context before it.
  const surprising = characters.findIndex(({ level }, at) => at >= 12 && level >= 2);
  await choose(Math.min(position ?? (surprising < 0 ? characters.length : surprising), characters.length));
}

function cell({ character, symbol, nats, level }, position) {
  // A space keeps the words apart, and an accent joins its letter, as they would in any text.
  const plain = /\p{Zs}/u.test(character) || symbol.endsWith(character || "\0");
  const title = nats == null ? symbol : `${symbol}: ${percent(Math.exp(-nats))}`;
  const attributes = { id: `c${position}`, role: "option", class: `g${level ?? 0}${plain ? "" : " stand-in"}`, title };
  return make("span", attributes, plain ? character : symbol);
}

async function choose(position) {
  const signal = newChoice();
  cells[chosen]?.removeAttribute("aria-selected");
  chosen = position;
  cells[position].setAttribute("aria-selected", true);
  cells[position].scrollIntoView({ block: "nearest" });
  $("shaded").setAttribute("aria-activedescendant", cells[position].id);
  paint(null);
  if (position === 0 && !state.run.is_list) {
    $("detail").replaceChildren(muted("Nothing comes before the first character, so the model had nothing to go on."));
    return;
  }
  const actual = characters[position]?.character ?? "";
  const found = await fetchJson("page/next_character", { ...textRequest(textBefore(position)), actual }, signal);
  $("detail").replaceChildren(alternatives(found.alternatives, position, actual), heads(found));
}

function alternatives(found, position, actual) {
  const rows = found.map(({ character, symbol, probability }) => {
    const ends = character === state.run.end_token;
    const click = action(() => continueFrom(textBefore(position), ends ? "" : character, position));
    return make(
      "button", { class: "alternative", "aria-current": character === actual, click },
      make("span", { class: "symbol" }, ends ? "end" : symbol),
      make("span", { class: "bar", "--weight": `${100 * probability}%` }),
      make("span", {}, percent(probability)),
    );
  });
  const as = category() === null ? "" : ` The category is ${category()}.`;
  return make(
    "div", {}, make("h2", {}, actual ? "What could have come here" : "What could come next"),
    muted(`Choose one to continue from there.${as}`), make("div", { class: "choices" }, ...rows),
  );
}

async function continueFrom(start, character, position) {
  $("shaded").focus();
  const stop = make("button", { click: () => $("stop").click() }, "Stop");
  const earlier = [...$("detail").children];
  $("detail").replaceChildren(make("div", { class: "row" }, muted("Writing…"), stop));
  try {
    await rewrite(start, character);
  } finally {
    $("detail").replaceChildren(...earlier);
  }
  await showLook(position);
}

async function rewrite(start, character) {
  if (character) await write(start + character, category(), { n: 1, match: null, new_only: false });
  else state.passage = { text: start, category: category() };
}

function heads({ window: symbols, heads: found }) {
  const title = make("h2", {}, "What each head looked at");
  if (!found.length) return make("div", {}, title, muted("This model has no attention."));
  const rows = found.map(({ layer, head, weights }) => {
    const most = Math.max(...weights);
    const key = weights.lastIndexOf(most);
    const near = weights.slice(-STRIP_LENGTH).map((weight, at, { length }) =>
      make("span", { "--weight": shade(weight, most) }, symbols.at(at - length)));
    const row = make(
      "button", { "aria-pressed": false },
      make("div", { class: "muted" }, `Layer ${layer}, head ${head}: ${percent(most)} on “`,
        make("bdi", { class: "symbol" }, symbols[key]), `”, ${weights.length - key} back`),
      make("div", { class: "strip", dir: "ltr", "aria-hidden": true }, ...near),
    );
    row.addEventListener("click", () => {
      const pressed = row.getAttribute("aria-pressed") !== "true";
      rows.forEach((each) => each.setAttribute("aria-pressed", pressed && each === row));
      paint(pressed ? weights : null);
    });
    return row;
  });
  return make("div", {}, title, muted("Choose one to see it in the whole text."), make("div", { class: "choices" }, ...rows));
}

/** Shades the text by a head's weights, which end just before the chosen character, or by surprise. */
function paint(weights) {
  const most = weights && Math.max(...weights);
  if (!weights && !$("key").hidden) return;
  $("key").hidden = Boolean(weights);
  cells.forEach((each, position) => {
    each.classList.toggle("attended", Boolean(weights));
    if (weights) each.style.setProperty("--weight", shade(weights[weights.length - chosen + position] ?? 0, most));
  });
}

/** Returns the position in the line above or below that is nearest to the chosen one. */
function neighbour(direction) {
  const { offsetTop: top, offsetLeft: left, offsetHeight: height } = cells[chosen];
  const distance = (each) => Math.abs(each.offsetLeft - left) + 1000 * Math.abs(each.offsetTop - top);
  const start = Math.max(chosen - 400, 0);
  const beyond = cells.slice(start, chosen + 400).filter((each) => (each.offsetTop - top) * direction > height / 2);
  return beyond.length ? cells.indexOf(beyond.reduce((a, b) => (distance(b) < distance(a) ? b : a))) : chosen;
}

$("shaded").addEventListener("click", (event) => {
  if (cells.includes(event.target)) action(choose)(cells.indexOf(event.target));
});
$("shaded").addEventListener("keydown", (event) => {
  const move = {
    ArrowLeft: () => chosen - 1, ArrowRight: () => chosen + 1, Home: () => 0, End: () => Infinity,
    ArrowUp: () => neighbour(-1), ArrowDown: () => neighbour(1),
  }[event.key];
  if (!move || !cells.length) return;
  event.preventDefault();
  action(choose)(Math.min(Math.max(move(), 0), cells.length - 1));
});
$("own-form").addEventListener("submit", (event) => {
  event.preventDefault();
  state.passage = { text: $("own-text").value, category: null };
  action(showLook)();
});
on("weights", () => {
  shown = null;
  if (!$("look").hidden && cells.length) action(showLook)(chosen);
});
