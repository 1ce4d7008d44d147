// These actions have the model write, and put its text in the state as it comes.

import { requestOfForm } from "./form.js";
import { fetchEvents } from "./server.js";
import { changeDraft, currentDraft, currentRun, replaceDraft, state, update } from "./state.js";

// Only this many characters of a long text are sent to be continued. No model's window is longer.
const LONGEST_CONTEXT = 10_000;
const MOST_STOPS_PASSED = 10;

export const writeFromForm = () => write(requestOfForm(currentRun()));

/** Writes on from a text. `changes` replace options of the form, and `place` is kept for Look. */
export function continueText({ text, category }, changes = {}, place = {}) {
  const characters = [...text];
  const prompt = characters.splice(-LONGEST_CONTEXT).join("");
  const request = { ...requestOfForm(currentRun()), prompt, category, num_samples: 1, ...changes };
  return write(request, { earlier: characters.join(""), place, passesStops: !currentRun().is_list });
}

export function stopWriting() {
  if (!state.attempt?.running) return;
  state.attempt.controller.abort();
  changeAttempt({ running: false });
}

const changeAttempt = (changes) => update({ attempt: { ...state.attempt, ...changes } });

async function write(request, { earlier = "", place = {}, passesStops = false } = {}) {
  stopWriting();
  const controller = new AbortController();
  const filtered = Boolean(request.match) || request.new_only;
  update({ attempt: { controller, running: true, filtered, tries: 0, found: 0 }, error: null });
  try {
    await receive(request, earlier, place, controller.signal);
    // If the stop text came first, nothing was added. So it joins the text, and the model goes on.
    for (let passed = 0; passesStops && passed < MOST_STOPS_PASSED && addedNothing(earlier); passed++) {
      request = { ...request, prompt: request.prompt + request.stop[0] };
      await receive(request, earlier, place, controller.signal);
    }
    changeDraft({ finished: true });
    changeAttempt({ running: false });
  } catch (error) {
    if (!controller.signal.aborted) update({ attempt: null, error });
  }
}

function addedNothing(earlier) {
  const { samples, request } = currentDraft();
  return request.stop.length > 0 && samples[0].text === earlier + request.prompt;
}

/** Streams one request's samples into the draft. The old draft stays until the first one comes. */
async function receive(request, earlier, place, signal) {
  const { weights } = currentRun();
  let samples = [];
  for await (const { tries, sample, text } of fetchEvents("write", request, signal)) {
    if (tries !== undefined) {
      changeAttempt({ tries });
    } else if (sample) {
      samples = [...samples, { ...sample, text: earlier + sample.text }];
      const draft = { samples, request, weights, earlier, tries: state.attempt.tries };
      if (state.attempt.found) changeDraft(draft);
      else replaceDraft({ ...draft, ...place });
      changeAttempt({ found: samples.length });
    } else {
      samples = samples.with(-1, { ...samples.at(-1), text: samples.at(-1).text + text });
      changeDraft({ samples });
    }
  }
}
