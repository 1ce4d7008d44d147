// The Runs view lists the runs, shows one's loss curve and settings, and follows its training.

import { curve } from "./curve.js";
import { $, action, count, make, muted } from "./dom.js";
import { fetchJson, latestOnly } from "./server.js";
import { emit, state } from "./state.js";

const POLL = 2000;  // milliseconds
const newChoice = latestOnly();
const known = new Map();  // descriptions, by name
const buttons = new Map();

const loss = (run) => (run.best_loss === null ? "no validation loss" : `loss ${run.best_loss.toFixed(3)}`);
const progress = (run) => `step ${count(run.step)} of ${count(run.steps)}`;

export async function loadRuns() {
  const names = (await fetchJson("v1/models")).data.map(({ id }) => id);
  $("model").replaceChildren(...names.map((name) => new Option(name, name)));
  for (const name of names) {
    buttons.set(name, make("button", { click: action(() => choose(name)) }, make("strong", {}, name), muted("")));
  }
  $("run-list").replaceChildren(...buttons.values());
  follow();
  await choose(names[0]);
}

async function describe(model, signal) {
  const run = await fetchJson("page/run", { model }, signal);
  const unfinished = { training: ", training", stopped: ", unfinished" }[run.state] ?? "";
  buttons.get(model).lastChild.textContent = loss(run) + unfinished;
  known.set(model, run);
  return run;
}

async function choose(name) {
  try {
    state.run = await describe(name, newChoice());
  } finally {
    $("model").value = state.run?.name;
  }
  state.passage = { text: "", category: null };
  buttons.forEach((button, each) => button.setAttribute("aria-pressed", each === name));
  document.title = `${name} · gpt`;
  showNotice();
  emit("run");
  fetchJson("page/load", { model: name }).catch(() => {});  // Loading now saves the first click from waiting.
}

async function follow() {
  setTimeout(follow, POLL);
  const old = state.run;
  if (document.hidden || !old || old.state === "checkpoint") return;
  const run = await describe(old.name).catch(() => old);
  if (state.run !== old || (run.step === old.step && run.state === old.state && run.best_step === old.best_step)) return;
  state.run = run;
  if (run.best_step !== old.best_step) emit("weights");
  showNotice();
  if (!$("runs").hidden) showDetail();
}

function showNotice() {
  const run = state.run;
  const weights = run.best_loss === null
    ? "It has no validation loss so far, and its text may be noise."
    : `This is its best checkpoint so far: step ${count(run.best_step)}, ${loss(run)}.`;
  $("notice").textContent = `${run.state === "training" ? "Still training" : "Unfinished"}, at ${progress(run)}. ${weights}`;
  $("notice").hidden = !["training", "stopped"].includes(run.state);
}

export async function showRuns() {
  if (state.run) showDetail();
  for (const [name, button] of buttons) {
    if (known.get(name)?.state === "finished") continue;
    await describe(name).catch(() => (button.lastChild.textContent = "cannot be read"));
  }
}

function showDetail() {
  const run = state.run;
  const best = run.best_loss === null ? "" : `Best validation ${loss(run)} nats per character, at step ${count(run.best_step)}. `;
  const card = make(
    "div", { class: "card" }, make("h2", {}, run.name),
    muted(`${best}${run.size}; ${count(run.characters)} distinct characters; ${count(Math.round(run.seconds))} s of training.`),
  );
  const sections = Map.groupBy(Object.entries(run.settings), ([key]) => key.split(".")[0]);
  const lists = ["model", "train", "optim", "data"].map((name) => {
    const rows = sections.get(name).flatMap(([key, value]) => [make("dt", {}, key.split(".")[1]), make("dd", {}, `${value}`)]);
    return make("div", {}, make("h2", {}, name), make("dl", {}, ...rows));
  });
  $("run-detail").replaceChildren(card, make("div", { class: "card settings" }, ...lists));
  card.append(...curve(run, card.firstChild.clientWidth));
}

$("model").addEventListener("change", action(() => choose($("model").value)));
addEventListener("resize", () => state.run && !$("runs").hidden && showDetail());
