// The Runs view lists the runs, with those of a sweep in groups, and shows the chosen one.

import { plot } from "./curve.js";
import { $, count, counted, make, muted, redraw } from "./dom.js";
import { answerTo } from "./server.js";
import { chooseRun, state } from "./state.js";

const COLOURS = 8;  // The style sheet has this many colours for the groups of a sweep.

const loss = (run) => (run.best_loss === null ? "no validation loss" : `loss ${run.best_loss.toFixed(3)}`);
export const bySweep = (runs) => Map.groupBy(runs, ({ sweep }) => sweep);

/** Returns what the user should know about the chosen run in every view, if anything. */
export function noticeFor(run) {
  if (!run) return "There are no runs here now. A new one will appear by itself.";
  if (run.state === "unreadable") return `The checkpoint of ${run.name} cannot be read. The server's terminal says why.`;
  if (run.state !== "training" && run.state !== "stopped") return "";
  const total = run.steps === null ? `, after ${count(Math.round(run.seconds))} s of its time budget` : ` of ${count(run.steps)}`;
  const weights = run.best_loss === null
    ? "It has no validation loss so far, and its text may be noise."
    : `This is its best checkpoint so far: step ${count(run.best_step)}, ${loss(run)}.`;
  return `${run.state === "training" ? "Still training" : "Stopped unfinished"}, at step ${count(run.step)}${total}. ${weights}`;
}

function groupsOf(sweep) {
  const members = bySweep(state.runs).get(sweep);
  const version = members.map((run) => run.version + run.state).join();
  return answerTo("sweep", { models: members.map(({ name }) => name) }, version, `sweep ${sweep}`).value?.groups;
}

export function drawRuns(run) {
  drawList();
  const details = answerTo("run", { model: run.name }, run.version + run.state).value;
  const groups = run.sweep === null ? null : groupsOf(run.sweep);
  const width = $("run-detail").clientWidth;
  redraw($("run-detail"), [details, groups, width], () => {
    if (!details || details.state === "unreadable") return [];
    const cards = [runCard(details, width), settingsCard(details)];
    return groups?.length ? [sweepCard(run.sweep, groups, width), ...cards] : cards;
  });
}

function drawList() {
  const sections = [...bySweep(state.runs)].map(([sweep, runs]) => ({ sweep, runs, groups: sweep === null ? [] : groupsOf(sweep) ?? [] }));
  // The buttons are made again only when the runs or their groups change, so that they keep the focus.
  const layout = sections.map(({ sweep, runs, groups }) =>
    [sweep, runs.map(({ name }) => name), groups.map((group) => [groupTitle(group), group.runs.map(({ name }) => name)])]);
  redraw($("run-list"), [JSON.stringify(layout)], () => sections.flatMap(listSection));
  const runs = new Map(state.runs.map((run) => [run.name, run]));
  for (const button of $("run-list").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === state.runName);
    button.lastChild.textContent = summaryOf(runs.get(button.value));
  }
}

function summaryOf(run) {
  if (run.state === "unreadable") return "cannot be read";
  return loss(run) + ({ training: ", training", stopped: ", unfinished" }[run.state] ?? "");
}

function groupTitle({ label, best_loss, spread, comparable }) {
  const margin = spread === null ? "" : ` ± ${spread.toFixed(3)}`;
  return `${label}: loss ${best_loss.toFixed(3)}${margin}${comparable ? "" : ", on another validation text"}`;
}

function listSection({ sweep, runs, groups }) {
  const button = (name, title) => make("button", { value: name, title: name, click: () => chooseRun(name) }, make("strong", {}, title), muted(""));
  const grouped = new Set(groups.flatMap((group) => group.runs.map(({ name }) => name)));
  const others = runs.filter(({ name }) => !grouped.has(name)).map(({ name }) => button(name, name));
  if (sweep === null) return others;
  const boxes = groups.map((group) => make(
    "div", { class: "group", role: "group", "aria-label": group.label }, muted(groupTitle(group)),
    ...group.runs.map(({ name, settings }) => button(name, `seed ${settings["train.seed"]}`)),
  ));
  return [make("h2", {}, `Sweep ${sweep}`), ...boxes, ...others];
}

function sweepCard(sweep, groups, width) {
  const colour = (number) => `series-${number % COLOURS}`;
  const series = groups.flatMap(({ runs }, number) => runs.flatMap((run) => [
    { points: run.train_losses, style: `${colour(number)} faint` },
    { points: run.val_losses, style: colour(number), dots: true },
  ]));
  const key = groups.map((group, number) =>
    make("li", {}, make("span", { class: colour(number) }, "● "), `${groupTitle(group)} (${counted(group.runs.length, "run")})`));
  return make(
    "div", { class: "card sweep" }, make("h2", {}, `Sweep ${sweep}`),
    muted("Loss by step. Dots are validation losses, and faint lines training losses."),
    plot(series, width), make("ul", { class: "muted" }, ...key),
  );
}

function runCard(run, width) {
  const best = run.best_loss === null ? "" : `Best validation ${loss(run)} nats per character, at step ${count(run.best_step)}. `;
  const card = make(
    "div", { class: "card" }, make("h2", {}, run.name),
    muted(`${best}${run.size}; ${count(run.characters)} distinct characters; ${count(Math.round(run.seconds))} s of training.`),
  );
  if (run.train_losses.length < 2) {
    card.append(muted(run.state === "checkpoint" ? "A checkpoint by itself has no loss curve." : "There is no loss curve yet."));
    return card;
  }
  card.append(
    plot([{ points: run.train_losses, style: "training" }, { points: run.val_losses, style: "validation", dots: true }], width),
    make("p", { class: "muted" }, "Loss by step: ", make("span", { class: "training" }, "— training "), make("span", { class: "validation" }, " ● validation")),
  );
  return card;
}

function settingsCard({ settings }) {
  const sections = Map.groupBy(Object.entries(settings), ([key]) => key.split(".")[0]);
  const lists = ["model", "train", "optim", "data"].map((name) => {
    const rows = sections.get(name).flatMap(([key, value]) => [make("dt", {}, key.split(".")[1]), make("dd", {}, `${value}`)]);
    return make("div", {}, make("h2", {}, name), make("dl", {}, ...rows));
  });
  return make("div", { class: "card settings" }, ...lists);
}
