// This module starts the page, draws the parts that all views share, and watches the server's runs.

import { $, make, redraw, setText } from "./dom.js";
import { explain } from "./form.js";
import { drawLook } from "./look.js";
import { bySweep, drawRuns, noticeFor } from "./runs.js";
import { ServerGone, answerTo, fetchJson, forgetUnanswered } from "./server.js";
import { chooseRun, currentRun, start, state, update } from "./state.js";
import { drawWrite } from "./write.js";

const POLL = 2000;  // milliseconds
const VIEWS = { write: drawWrite, look: drawLook, runs: drawRuns };
const NAMES = Object.keys(VIEWS);
const SERVER_GONE = "The server is gone. Is gpt serve still running? This page will go on when it is back.";

function draw() {
  const run = currentRun();
  const isUsable = run && run.state !== "unreadable";
  // Loading the model now saves the first click from waiting, and shows any damage to it.
  const loadError = isUsable && answerTo("load", { model: run.name }, run.weights).error;
  const error = state.error ?? loadError;
  document.title = run ? `${run.name} · gpt` : "gpt";
  showMessage($("error"), state.serverGone ? SERVER_GONE : error ? explain(error) : "");
  showMessage($("notice"), state.runs && !state.serverGone ? noticeFor(run) : "");
  drawRunMenu();
  for (const name of NAMES) {
    const isOpen = name === state.view;
    $(`tab-${name}`).setAttribute("aria-selected", isOpen);
    $(`tab-${name}`).tabIndex = isOpen ? 0 : -1;
    $(name).hidden = !isOpen || !(name === "runs" ? run : isUsable);
  }
  if (!$(state.view).hidden) VIEWS[state.view](run);
}

function showMessage(node, message) {
  setText(node, message);
  node.hidden = !message;
}

function drawRunMenu() {
  const runs = state.runs ?? [];
  redraw($("model"), runs.map(({ name }) => name), () => [...bySweep(runs)].flatMap(([sweep, members]) => {
    const options = members.map(({ name }) => new Option(name, name));
    return sweep === null ? options : [make("optgroup", { label: sweep }, ...options)];
  }));
  if ($("model").value !== state.runName) $("model").value = state.runName;
}

function receiveRuns(runs) {
  const previous = currentRun();
  forgetUnanswered();
  update({ runs, serverGone: false, error: state.serverGone ? null : state.error });
  if (currentRun() || !runs.length) return;
  chooseRun((runs.find((run) => run.state !== "unreadable") ?? runs[0]).name);
  if (previous) update({ error: new Error(`The run ${previous.name} is no longer there.`) });
}

async function watchRuns() {
  try {
    if (!document.hidden || !state.runs) receiveRuns((await fetchJson("runs", {})).runs);
  } catch (error) {
    update(error instanceof ServerGone ? { serverGone: true } : { error });
  } finally {
    setTimeout(watchRuns, POLL);
  }
}

NAMES.forEach((view, place) => {
  $(`tab-${view}`).addEventListener("click", () => update({ view, error: null }));
  $(`tab-${view}`).addEventListener("keydown", (event) => {
    const move = { ArrowLeft: NAMES.length - 1, ArrowRight: 1 }[event.key];
    if (!move) return;
    update({ view: NAMES[(place + move) % NAMES.length], error: null });
    $(`tab-${state.view}`).focus();
  });
});
$("model").addEventListener("change", () => chooseRun($("model").value));
addEventListener("resize", () => update());

start(draw);
watchRuns();
