// The Write view shows the text or list items, and the command that gives the same.

import { $, copy, count, counted, directionOf, empty, make, redraw, setText } from "./dom.js";
import { drawForm, explain } from "./form.js";
import { answerTo } from "./server.js";
import { changeDraft, currentDraft, currentRun, isWriting, state, undo, update } from "./state.js";
import { continueText, stopWriting, writeFromForm } from "./writing.js";

const SHORT_ITEM = 24;  // characters

const countedTries = (tries) => counted(tries, "try", "tries");
const givenText = ({ request, earlier, samples }) => (request ? earlier + request.prompt : samples[0].text);
const writtenLength = (draft) => [...draft.samples[0].text].length - [...givenText(draft)].length;

export function drawWrite(run) {
  const draft = currentDraft();
  const isSettled = draft.samples.length > 0 && !isWriting();
  const items = draft.samples.map(({ text }) => text);
  const seen = run.is_list && isSettled ? answerTo("seen", { model: run.name, items }, run.weights) : {};
  const marks = seen.value ? marksOf(items, seen.value.seen) : [];
  drawForm(run);
  drawButtons(run, isSettled);
  drawOutput(run, draft, marks);
  drawCommand(run, draft, isSettled);
  const failure = seen.error ? `. New items cannot be told from seen ones. ${explain(seen.error)}` : "";
  setText($("status"), statusOf(run, draft, marks) + failure);
}

function marksOf(items, seen) {
  return items.map((item, place) => {
    if (seen[place]) return "seen";
    return items.indexOf(item) < place ? "repeat" : "new";
  });
}

function statusOf(run, draft, marks) {
  const { running, filtered, tries, found } = state.attempt ?? {};
  const hasTried = filtered && tries > 0;
  if (running) return hasTried ? `Searching: ${found} found in ${countedTries(tries)}…` : "Writing…";
  if (found === 0) return hasTried ? `Stopped, with none found in ${countedTries(tries)}` : "Stopped before anything was finished";
  if (!draft.samples.length) return "";
  const { samples, request } = draft;
  const facts = [run.is_list ? counted(samples.length, "item") : counted(writtenLength(draft), "character")];
  if (!run.is_list && samples[0].category !== null) facts.push(`as ${samples[0].category}`);
  if (marks.length) facts.push(`${marks.filter((mark) => mark === "new").length} new`);
  if (request?.match || request?.new_only) facts.push(`found in ${countedTries(draft.tries)}`);
  return facts.join(", ");
}

function drawButtons(run, isSettled) {
  const focused = document.activeElement;
  $("stop").disabled = !isWriting();
  $("continue").hidden = run.is_list;
  $("continue").disabled = $("copy").disabled = !isSettled;
  $("undo").disabled = isWriting() || !state.history.length;
  // A button that has just been disabled would lose the keyboard's place.
  if (focused.disabled) $(isWriting() ? "stop" : isSettled && !run.is_list ? "continue" : "go").focus();
}

function drawOutput(run, draft, marks) {
  const box = $("output");
  const wasAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  box.setAttribute("aria-busy", isWriting());
  redraw(box, [draft.samples, run.is_list, marks.join()], () => {
    if (!draft.samples.length) {
      return [empty(run.is_list ? "Press Write for some items." : "Press Write, and the model goes on from your text.")];
    }
    if (run.is_list) return [itemList(run, draft.samples, marks)];
    const given = givenText(draft);
    return [make("span", { class: "given" }, given), draft.samples[0].text.slice(given.length)];
  });
  box.dir = directionOf(draft.samples[0]?.text ?? "");
  if (wasAtEnd && isWriting() && !run.is_list) box.scrollTop = box.scrollHeight;
}

function itemList(run, samples, marks) {
  const buttons = samples.map((sample, place) => make(
    "button", { type: "button", title: "Look at this one", click: () => lookAt(sample) },
    make("bdi", {}, sample.text),
    sample.category === null ? "" : make("span", { class: "tag" }, sample.category),
    marks[place] ? make("span", { class: `tag ${marks[place]}` }, marks[place]) : "",
  ));
  const isShort = run.one_line && samples.every(({ text }) => text.length <= SHORT_ITEM);
  const width = Math.max(...samples.map(({ text, category }) => text.length + (category?.length ?? 0)));
  return make("div", { class: isShort ? "items short" : "items", "--item": `${width + 10}ch` }, ...buttons);
}

function lookAt(passage) {
  changeDraft({ passage, chosen: null, rank: null });
  update({ view: "look", head: null, error: null });
  $("shaded").focus();
}

function drawCommand(run, draft, isSettled) {
  let answer = {};
  if (isSettled && draft.request && draft.weights === run.weights) {
    // What was stopped is the start of what the same seed gives. Items are sampled together.
    const wasCut = !draft.finished && !run.is_list;
    answer = answerTo("command", wasCut ? { ...draft.request, length: writtenLength(draft), stop: [] } : draft.request);
  }
  $("same").hidden = !answer.value;
  if (!answer.value) return;
  const what = draft.earlier ? "The end of this text" : "The same text";
  const where = answer.value.from_here ? "" : ", from the folder that holds the run";
  setText($("same-label"), `${what} in a terminal${where}:`);
  setText($("command"), answer.value.command);
}

$("request").addEventListener("submit", (event) => {
  event.preventDefault();
  writeFromForm();
});
$("request").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("request").requestSubmit();
});
addEventListener("keydown", (event) => event.key === "Escape" && stopWriting());
$("stop").addEventListener("click", stopWriting);
$("undo").addEventListener("click", undo);
$("continue").addEventListener("click", () => $("request").reportValidity() && continueText(currentDraft().samples[0]));
$("copy").addEventListener("click", () => {
  const texts = currentDraft().samples.map(({ text }) => text);
  copy($("copy"), $("output"), texts.join(currentRun().one_line ? "\n" : "\n\n"));
});
$("copy-command").addEventListener("click", () => copy($("copy-command"), $("command"), $("command").textContent));
