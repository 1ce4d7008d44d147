// The Write view generates text or list items, and shows the command that gives the same.

import { $, action, copy, count, empty, make } from "./dom.js";
import { fetchJson, complete, latestOnly } from "./server.js";
import { emit, on, state } from "./state.js";

const SHORT_ITEM = 24;  // characters
const newRequest = latestOnly();
let stopper = null;  // the controller that the Stop button aborts
let written = [];  // the samples on show, each with its text and category

const number = (id) => ($(id).value === "" ? null : Number($(id).value));

function request(prompt, category) {
  return {
    model: state.run.name,
    prompt,
    category,
    max_tokens: state.run.is_list ? null : number("length"),
    n: state.run.is_list ? number("count") : 1,
    temperature: number("temperature"),
    seed: number("seed") ?? Math.floor(Math.random() * 1e6),
    top_k: number("top-k"),
    top_p: number("top-p"),
    stop: $("stop-at").value || null,
    match: $("match").value || null,
    new_only: $("new-only").checked,
    known_words: $("known-words").checked,
  };
}

/** Continues the prompt, and leaves the result for Look. */
export async function write(prompt, category, changes = {}) {
  const signal = newRequest();
  const body = { ...request(prompt, category), ...changes };
  const show = state.run.is_list ? showItem : showText;
  const controller = new AbortController();
  stopper = controller;
  const samples = [];
  setWriting(true);
  try {
    for await (const chunk of complete(body, AbortSignal.any([signal, controller.signal]))) {
      if (!samples.length) {  // The last text stays until now, in case the server refuses.
        written = samples;
        $("output").replaceChildren();
        $("same").hidden = true;
      }
      const sample = (samples[chunk.index] ??= { text: prompt, category: chunk.category ?? null });
      sample.text += chunk.text;
      show(sample, chunk, prompt);
    }
  } finally {
    if (!signal.aborted) {
      setWriting(false);
      if (samples.length) await finish(body, samples, controller.signal.aborted, signal);
    }
  }
}

function showText(sample, chunk, prompt) {
  const box = $("output");
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  if (!box.firstChild) box.append(make("span", { class: "given" }, prompt), "");
  box.lastChild.appendData(chunk.text);
  if (atEnd) box.scrollTop = box.scrollHeight;
}

function showItem(sample, chunk) {
  if (!$("output").firstChild) $("output").append(make("div", { class: "items" }));
  if (!chunk.finish_reason) return;
  const look = () => {
    state.passage = sample;
    emit("open", "look");
    $("shaded").focus();
  };
  const tag = sample.category === null ? [] : [make("span", { class: "tag" }, sample.category)];
  const list = $("output").firstChild;
  list.append(make("button", { type: "button", title: "Look at this one", click: look }, make("bdi", {}, sample.text), ...tag));
  const longest = Math.max(...written.map(({ text }) => text.length));
  list.classList.toggle("short", state.run.one_line && longest <= SHORT_ITEM);
  list.style.setProperty("--item", `${longest + 9 + (sample.category?.length ?? 0)}ch`);
}

async function finish(body, samples, stopped, signal) {
  const size = [...samples[0].text].length - [...body.prompt].length;
  const isList = state.run.is_list;
  state.passage = samples[0];
  $("status").textContent = isList ? `${samples.length} items` : `${count(size)} characters`;
  if (!isList && samples[0].category !== null) $("status").append(`, as ${samples[0].category}`);
  // Text that was stopped is the start of what the same seed gives. Items are sampled together.
  const same = stopped && !isList ? { ...body, max_tokens: size, stop: null } : body;
  const { command, from_here } = await fetchJson("page/command", same, signal);
  $("command").textContent = command;
  $("same-label").textContent = from_here
    ? "The same text in a terminal:"
    : "The same text in a terminal, from the folder that holds the run:";
  $("same").hidden = false;
  if (isList) await tagNewItems(body.model, samples, signal);
}

async function tagNewItems(model, samples, signal) {
  try {
    const { seen } = await fetchJson("page/seen", { model, items: samples.map(({ text }) => text) }, signal);
    [...$("output").firstChild.children].forEach((item, place) => {
      const word = seen[place] ? "seen" : "new";
      item.append(make("span", { class: `tag ${word}` }, word));
    });
    $("status").append(`, ${seen.filter((isSeen) => !isSeen).length} new`);
  } catch {
    if (!signal.aborted) $("status").append(". Without the run's text, new items cannot be told from seen ones.");
  }
}

function setWriting(writing) {
  const focused = document.activeElement;
  $("stop").disabled = !writing;
  $("continue").disabled = $("copy").disabled = writing || !written.length;
  $("output").setAttribute("aria-busy", writing);
  $("status").textContent = writing ? "Writing…" : "";
  if (focused.disabled) $(writing ? "stop" : written.length && !state.run.is_list ? "continue" : "go").focus();
}

on("run", () => {
  const { is_list, one_line, categories } = state.run;
  newRequest();
  written = [];
  setWriting(false);
  $("output").replaceChildren(empty(is_list ? "Press Write for some items." : "Press Write, and the model goes on from your text."));
  $("same").hidden = true;
  $("prompt-label").textContent = is_list ? "Start each item with" : "Start with";
  $("length-field").hidden = $("continue").hidden = $("length").disabled = is_list;
  $("count-field").hidden = $("count").disabled = !is_list;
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
addEventListener("keydown", (event) => event.key === "Escape" && stopper?.abort());
$("stop").addEventListener("click", () => stopper.abort());
$("continue").addEventListener("click", action(() => write(written[0].text, written[0].category)));
$("copy").addEventListener("click", () => {
  const texts = written.map(({ text }) => text);
  copy($("copy"), $("output"), texts.join(state.run.one_line ? "\n" : "\n\n"));
});
$("copy-command").addEventListener("click", () => copy($("copy-command"), $("command"), $("command").textContent));
