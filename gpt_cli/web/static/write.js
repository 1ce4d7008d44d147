// Write: drawing text or items, and the command that gives the same.

import { $, action, copy, count, empty, make } from "./dom.js";
import { ask, complete, latestOnly } from "./server.js";
import { announce, on, state } from "./state.js";

const SHORT_ITEM = 24;  // characters
const newRequest = latestOnly();
let stopping = null;
let written = [];  // each with its text and category

const number = (id) => ($(id).value === "" ? null : Number($(id).value));

function request(prompt, category) {
  return {
    model: state.run.name,
    prompt,
    category,
    max_tokens: state.run.mark ? null : number("length"),
    n: state.run.mark ? number("count") : 1,
    temperature: number("temperature"),
    seed: number("seed") ?? Math.floor(Math.random() * 1e6),
    top_k: number("top-k"),
    top_p: number("top-p"),
    stop: $("stop-at").value || null,
    match: $("match").value || null,
    new_only: $("new-only").checked,
  };
}

/** Continues the prompt, and leaves the result for Look. */
export async function write(prompt, category, changes = {}) {
  const signal = newRequest();
  const body = { ...request(prompt, category), ...changes };
  const show = state.run.mark ? showItem : showText;
  const mine = (stopping = new AbortController());
  const drawn = [];
  setWriting(true);
  try {
    for await (const piece of complete(body, AbortSignal.any([signal, mine.signal]))) {
      if (!drawn.length) {  // until now, a refusal would have left the last text in place
        written = drawn;
        $("output").replaceChildren();
        $("same").hidden = true;
      }
      const sample = (drawn[piece.index] ??= { text: prompt, category: piece.category ?? null });
      sample.text += piece.text;
      show(sample, piece, prompt);
    }
  } finally {
    if (!signal.aborted) {
      setWriting(false);
      if (drawn.length) await finish(body, drawn, mine.signal.aborted, signal);
    }
  }
}

function showText(sample, piece, prompt) {
  const box = $("output");
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  if (!box.firstChild) box.append(make("span", { class: "given" }, prompt), "");
  box.lastChild.appendData(piece.text);
  if (atEnd) box.scrollTop = box.scrollHeight;
}

function showItem(sample, piece) {
  if (!$("output").firstChild) $("output").append(make("div", { class: "items" }));
  if (!piece.finish_reason) return;
  const look = () => {
    state.passage = sample;
    announce("open", "look");
    $("shaded").focus();
  };
  const tag = sample.category === null ? [] : [make("span", { class: "tag" }, sample.category)];
  const list = $("output").firstChild;
  list.append(make("button", { type: "button", title: "Look at this one", click: look }, make("bdi", {}, sample.text), ...tag));
  const longest = Math.max(...written.map(({ text }) => text.length));
  list.classList.toggle("short", state.run.one_line && longest <= SHORT_ITEM);
  list.style.setProperty("--item", `${longest + 9 + (sample.category?.length ?? 0)}ch`);
}

async function finish(body, drawn, stopped, signal) {
  const size = [...drawn[0].text].length - [...body.prompt].length;
  const isList = Boolean(state.run.mark);
  state.passage = drawn[0];
  $("status").textContent = isList ? `${drawn.length} items` : `${count(size)} characters`;
  if (!isList && drawn[0].category !== null) $("status").append(`, as ${drawn[0].category}`);
  // Text that was stopped is the start of what the same seed gives. Items are drawn together.
  const same = stopped && !isList ? { ...body, max_tokens: size, stop: null } : body;
  const { command, from_here } = await ask("page/command", same, signal);
  $("command").textContent = command;
  $("same-label").textContent = from_here
    ? "The same text in a terminal:"
    : "The same text in a terminal, from the folder that holds the run:";
  $("same").hidden = false;
  if (isList) await markNew(body.model, drawn, signal);
}

async function markNew(model, drawn, signal) {
  try {
    const { seen } = await ask("page/seen", { model, items: drawn.map(({ text }) => text) }, signal);
    [...$("output").firstChild.children].forEach((item, place) => {
      const word = seen[place] ? "seen" : "new";
      item.append(make("span", { class: `tag ${word}` }, word));
    });
    $("status").append(`, ${seen.filter((is) => !is).length} new`);
  } catch {
    if (!signal.aborted) $("status").append(". Without the run's text, new ones cannot be told from seen.");
  }
}

function setWriting(is) {
  const focused = document.activeElement;
  $("stop").disabled = !is;
  $("continue").disabled = $("copy").disabled = is || !written.length;
  $("output").setAttribute("aria-busy", is);
  $("status").textContent = is ? "Writing…" : "";
  if (focused.disabled) $(is ? "stop" : written.length && !state.run.mark ? "continue" : "go").focus();
}

on("run", () => {
  const { mark, one_line, categories } = state.run;
  newRequest();
  written = [];
  setWriting(false);
  $("output").replaceChildren(empty(mark ? "Press Write for some items." : "Press Write, and the model goes on from your text."));
  $("same").hidden = true;
  $("prompt-label").textContent = mark ? "Start each item with" : "Start with";
  $("length-field").hidden = $("continue").hidden = $("length").disabled = Boolean(mark);
  $("count-field").hidden = $("count").disabled = !mark;
  $("count").value = one_line ? 24 : 3;
  $("category-field").hidden = !categories.length;
  $("category").replaceChildren(new Option("Any", ""), ...categories.map((name) => new Option(name, name)));
});

const showTemperature = () => ($("temperature-shown").value = number("temperature").toFixed(2));
$("temperature").addEventListener("input", showTemperature);
showTemperature();

$("request").addEventListener("submit", (event) => {
  event.preventDefault();
  if (state.run) action(write)($("prompt").value.normalize(), $("category").value || null);
});
$("request").addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
$("request").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("request").requestSubmit();
});
addEventListener("keydown", (event) => event.key === "Escape" && stopping?.abort());
$("stop").addEventListener("click", () => stopping.abort());
$("continue").addEventListener("click", action(() => write(written[0].text, written[0].category)));
$("copy").addEventListener("click", () => {
  const texts = written.map(({ text }) => text);
  copy($("copy"), $("output"), texts.join(state.run.one_line ? "\n" : "\n\n"));
});
$("copy-command").addEventListener("click", () => copy($("copy-command"), $("command"), $("command").textContent));
