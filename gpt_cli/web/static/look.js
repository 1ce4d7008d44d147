// The Look view shades a text by surprise, and lets the user choose a character of it.

import { $, count, directionOf, empty, make, muted, percent, redraw, setText } from "./dom.js";
import { explain } from "./form.js";
import { alternatives, heads, shade } from "./prediction.js";
import { answerTo } from "./server.js";
import { changeDraft, currentDraft, currentRun, isWriting, replaceDraft, state, undo, update } from "./state.js";
import { continueText, stopWriting } from "./writing.js";

const LONGEST_TEXT = 20_000;  // The server scores at most this many characters.

/** Returns all that the view shows. It follows from the state, and the server's answers to that. */
function scene() {
  const run = currentRun();
  const draft = currentDraft();
  const passage = draft.passage ?? draft.samples[0];
  const category = run.categories.includes(passage?.category) ? passage.category : run.categories[0] ?? null;
  if (!passage || isWriting()) return { passage, category };

  const skipped = [...passage.text];
  const ask = (endpoint, body) => answerTo(endpoint, { model: run.name, category, ...body }, run.weights);
  const { value, error } = ask("surprise", { text: skipped.splice(-LONGEST_TEXT).join("") });
  if (!value) return { passage, category, error };

  const { characters } = value;
  const chosen = Math.min(draft.chosen ?? firstSurprise(characters), characters.length);
  const before = characters.slice(0, chosen).map(({ character }) => character).join("");
  const actual = characters[chosen]?.character ?? "";
  const next = chosen > 0 || run.is_list ? ask("next_character", { text: before, actual }) : null;
  return { passage, category, skipped, characters, chosen, before, actual, next, head: next?.value?.heads[state.head] };
}

/** Returns the position of the first surprising character that has some context before it. */
function firstSurprise(characters) {
  const position = characters.findIndex(({ level }, at) => at >= 12 && level >= 2);
  return position < 0 ? characters.length : position;
}

export function drawLook(run) {
  const shown = scene();
  const { passage, category, characters } = shown;
  $("look-category-field").hidden = !run.categories.length;
  redraw($("look-category"), run.categories, () => run.categories.map((name) => new Option(name, name)));
  if ($("look-category").value !== category) $("look-category").value = category;
  $("look-category").disabled = !passage || isWriting();
  $("surprising").disabled = !characters?.some(({ nats }) => nats !== null);
  $("look-stop").hidden = !isWriting();
  $("look-undo").disabled = isWriting() || !state.history.length;
  if (!passage) $("own").open = true;
  $("key").hidden = Boolean(shown.head);
  setText($("symbols"), symbolsOf(run));
  setText($("readout"), readout(shown));
  drawText(shown);
  drawDetail(run, shown);
}

function symbolsOf({ end_symbol, categories }) {
  const sentences = ["␣ is a space, and ↵ a line break."];
  if (end_symbol) sentences.push(`${end_symbol} marks the start or end of an item.`);
  if (categories.length) sentences.push("§ stands for the category, which the model reads first.");
  return sentences.join(" ");
}

const surpriseOf = ({ symbol, nats }) => `${symbol}: ${nats.toFixed(2)} nats of surprise, a chance of ${percent(Math.exp(-nats))}`;

function readout({ characters, chosen, skipped }) {
  if (isWriting()) return "Writing…";
  if (!characters) return "";
  const { rank } = currentDraft();
  const sentences = [];
  if (characters[chosen]?.nats != null) sentences.push(`${surpriseOf(characters[chosen])}.`);
  if (rank !== null) sentences.push(`It is number ${count(rank + 1)} in order of surprise.`);
  if (skipped.length) sentences.push(`Only the last ${count(LONGEST_TEXT)} characters are shown.`);
  return sentences.join(" ");
}

const cells = () => [...$("shaded").querySelectorAll("[role=option]")];

function drawText({ passage, error, characters, chosen, head }) {
  const box = $("shaded");
  box.dir = directionOf(error ? "" : passage?.text ?? "");
  const isNew = redraw(box, [characters ?? error ?? passage?.text], () => {
    if (!passage) return [empty("Write something first, or give a text of your own below.")];
    if (error) return [make("p", { class: "empty failed", role: "alert" }, explain(error))];
    if (!characters) return [passage.text];
    // The last cell stands for what would come next.
    return [...characters, { symbol: "…", character: "" }].flatMap(cell);
  });
  if (isWriting()) box.scrollTop = box.scrollHeight;
  if (!characters) {
    box.removeAttribute("aria-activedescendant");
    return;
  }
  if (isNew || box.getAttribute("aria-activedescendant") !== `c${chosen}`) {
    box.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    box.setAttribute("aria-activedescendant", `c${chosen}`);
    $(`c${chosen}`).setAttribute("aria-selected", true);
    scrollWithinBox($(`c${chosen}`));
  }
  box.classList.toggle("attention", Boolean(head));
  for (const old of box.querySelectorAll("[style]")) old.removeAttribute("style");
  // A head's weights end just before the chosen character. They may begin with tokens before the text.
  head?.weights.forEach((weight, at) => {
    $(`c${chosen - head.weights.length + at}`)?.style.setProperty("--weight", shade(weight, head));
  });
}

function cell({ character, symbol, nats, level }, position) {
  // A space keeps the words apart, and an accent joins its letter, as they would in any text.
  const plain = /\p{Zs}/u.test(character) || symbol.endsWith(character || "\0");
  const title = nats == null ? symbol : surpriseOf({ symbol, nats });
  const attributes = { id: `c${position}`, role: "option", class: `g${level ?? 0}${plain ? "" : " stand-in"}`, title };
  const node = make("span", attributes, plain ? character : symbol);
  return character === "\n" ? [node, "\n"] : [node];
}

/** Scrolls the text, and not the page, which the user may be reading elsewhere. */
function scrollWithinBox({ offsetTop: top, offsetHeight: height }) {
  const box = $("shaded");
  const isVisible = top >= box.scrollTop && top + height <= box.scrollTop + box.clientHeight;
  if (!isVisible) box.scrollTop = top - box.clientHeight / 2;
}

function drawDetail(run, { passage, next, actual, head }) {
  redraw($("detail"), [next, run.end_token], () => {
    if (next === null) return [muted("Nothing comes before the first character, so the model had nothing to go on.")];
    if (next?.error) return [make("p", { class: "failed", role: "alert" }, explain(next.error))];
    if (!next?.value) return [];
    return [alternatives(next.value, actual, run.end_token, branch), heads(next.value, directionOf(passage.text), chooseHead)];
  });
  $("detail").querySelectorAll("[aria-pressed]").forEach((row, number) => {
    row.setAttribute("aria-pressed", Boolean(head) && number === state.head);
  });
}

/** Puts another character in the place of the chosen one, and has the model write on from there. */
function branch(character) {
  const { skipped, before, category, chosen } = scene();
  const text = skipped.join("") + before;
  $("shaded").focus();
  if (character === currentRun().end_token) replaceDraft({ samples: [{ text, category }], chosen });
  else continueText({ text: text + character, category }, { match: null, new_only: false }, { chosen });
}

function chooseHead(number) {
  update({ head: number === state.head ? null : number });
  const { head, chosen } = scene();
  if (!head) return;
  const attended = $(`c${Math.max(chosen - head.weights.length + head.strongest, 0)}`);
  attended.scrollIntoView({ block: "nearest" });
}

function choose(chosen, rank = null) {
  update({ head: null });
  changeDraft({ chosen, rank });
}

/** Chooses the most surprising character, and after that the next one in that order, or the one before. */
function stepThroughSurprises(step) {
  const { characters } = scene();
  const positions = [...characters.keys()].filter((at) => characters[at].nats !== null);
  if (!positions.length) return;
  positions.sort((one, other) => characters[other].nats - characters[one].nats);
  const { rank } = currentDraft();
  const newRank = rank === null ? 0 : (rank + step + positions.length) % positions.length;
  choose(positions[newRank], newRank);
}

/** Returns the position in the line above or below that is nearest to the chosen one. */
function neighbour(chosen, direction) {
  const all = cells();
  const { offsetTop: top, offsetLeft: left, offsetHeight: height } = all[chosen];
  const distance = (each) => Math.abs(each.offsetLeft - left) + 1000 * Math.abs(each.offsetTop - top);
  const beyond = all.slice(Math.max(chosen - 400, 0), chosen + 400).filter((each) => (each.offsetTop - top) * direction > height / 2);
  return beyond.length ? all.indexOf(beyond.reduce((a, b) => (distance(b) < distance(a) ? b : a))) : chosen;
}

function showPassage(passage) {
  stopWriting();
  replaceDraft({ ...currentDraft(), passage, chosen: null, rank: null });
}

$("shaded").addEventListener("click", ({ target }) => {
  if (target.matches("[role=option]")) choose(cells().indexOf(target));
});
$("shaded").addEventListener("keydown", (event) => {
  const { characters, chosen } = scene();
  const right = $("shaded").dir === "rtl" ? -1 : 1;
  const move = {
    ArrowLeft: () => chosen - right, ArrowRight: () => chosen + right, Home: () => 0, End: () => Infinity,
    ArrowUp: () => neighbour(chosen, -1), ArrowDown: () => neighbour(chosen, 1),
  }[event.key];
  if (!move || !characters) return;
  event.preventDefault();
  choose(Math.min(Math.max(move(), 0), characters.length));
});
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey;
  if (event.key?.toLowerCase() !== "n" || isTyping || $("look").hidden || $("surprising").disabled) return;
  stepThroughSurprises(event.shiftKey ? -1 : 1);
});
$("surprising").addEventListener("click", () => stepThroughSurprises(1));
$("look-stop").addEventListener("click", stopWriting);
$("look-undo").addEventListener("click", undo);
$("look-category").addEventListener("change", () => {
  changeDraft({ passage: { text: scene().passage.text, category: $("look-category").value }, rank: null });
});
$("own-form").addEventListener("submit", (event) => {
  event.preventDefault();
  showPassage({ text: $("own-text").value.normalize(), category: scene().category });
});
