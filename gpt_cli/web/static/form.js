// The form's fields have the names of the sampling options. This module keeps them in the state.

import { $, redraw, setText } from "./dom.js";
import { state, update } from "./state.js";

const inputs = [...$("request").querySelectorAll("[name]")];
const inputNamed = (name) => inputs.find((input) => input.name === name);

function valueOf(name, run) {
  const input = inputNamed(name);
  const value = state.fields[name];
  if (name === "category") return run.categories.includes(value) ? value : "";
  if (name === "num_samples") return value ?? (run.one_line ? "24" : "3");
  return value ?? (input.type === "checkbox" ? false : input.defaultValue);
}

const labelOf = (input) => input.labels[0].querySelector(".name").textContent;

/** Returns an error's message, with the form's own label for each option that it names. */
export function explain({ message, parts = [message] }) {
  const label = (name) => (inputNamed(name) ? `“${labelOf(inputNamed(name))}”` : `The ${name}`);
  return parts.map((part, at) => (at % 2 ? label(part) : part)).join("");
}

/** Returns the request that the form describes. */
export function requestOfForm(run) {
  const value = (name) => valueOf(name, run);
  const number = (name) => (value(name) === "" ? null : Number(value(name)));
  return {
    model: run.name,
    prompt: value("prompt").normalize(),
    category: value("category") || null,
    length: run.is_list ? null : number("length"),
    num_samples: run.is_list ? number("num_samples") : 1,
    temperature: number("temperature"),
    seed: number("seed") ?? Math.floor(Math.random() * 1e6),
    top_k: number("top_k"),
    top_p: number("top_p"),
    stop: value("stop") ? [value("stop")] : [],
    match: value("match") || null,
    new_only: value("new_only"),
    known_words: value("known_words"),
  };
}

export function drawForm(run) {
  setText($("prompt-label"), run.is_list ? "Start each item with" : "Start with");
  $("length-field").hidden = $("length").disabled = run.is_list;
  $("count-field").hidden = $("count").disabled = !run.is_list;
  $("category-field").hidden = !run.categories.length;
  redraw($("category"), [run.name, ...run.categories], () => [
    new Option("Any", ""), ...run.categories.map((name) => new Option(name, name)),
  ]);
  for (const input of inputs) {
    const property = input.type === "checkbox" ? "checked" : "value";
    const value = valueOf(input.name, run);
    if (input[property] !== value) input[property] = value;
  }
  setText($("temperature-shown"), Number(valueOf("temperature", run)).toFixed(2));
  // An option applies even while it is folded away, so the fold names those that are set.
  const inUse = inputs.filter((input) => $("more").contains(input) && valueOf(input.name, run));
  setText($("in-use"), inUse.length ? `In use: ${inUse.map(labelOf).join(", ")}` : "");
}

$("request").addEventListener("input", ({ target }) => {
  update({ fields: { ...state.fields, [target.name]: target.type === "checkbox" ? target.checked : target.value } });
});
$("request").addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
