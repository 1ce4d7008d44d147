// These functions send requests to the server, and drop the answers that are no longer wanted.

import { update } from "./state.js";

export class ServerGone extends Error {
  message = "The server does not answer.";
}

/** Returns the error that the server describes. Every second one of its `parts` names an option. */
const refusal = ({ message, parts }) => Object.assign(new Error(message), { parts });

async function orGone(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error.name === "AbortError" ? error : new ServerGone();
  }
}

async function send(endpoint, body, signal) {
  const response = await orGone(fetch(`page/${endpoint}`, { method: "POST", body: JSON.stringify(body), signal }));
  if (!response.ok) throw refusal((await orGone(response.json())).error);
  return response;
}

export const fetchJson = async (endpoint, body, signal) => orGone((await send(endpoint, body, signal)).json());

/** Yields the events of a streamed response as they come. */
export async function* fetchEvents(endpoint, body, signal) {
  const response = await send(endpoint, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await orGone(reader.read());
    if (done) throw new ServerGone();
    const lines = (unfinished + value).split("\n\n");
    unfinished = lines.pop();
    for (const line of lines) {
      signal.throwIfAborted();
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw refusal(event.error);
      yield event;
    }
  }
}

const questions = new Map();  // the latest question of each kind, with its answer

/**
 * Returns the server's answer as { value } or { error }, or {} while it is on its way.
 *
 * A view calls this as it draws, with a body that it takes from the state. A new question cancels
 * the last of its `kind`, so no view ever gets an answer that belongs to an older state. A new
 * `version` of a run's files asks the same question again, and keeps the answer until then.
 */
export function answerTo(endpoint, body, version, kind = endpoint) {
  const key = JSON.stringify(body);
  const last = questions.get(kind);
  if (last?.key === key && last.version === version) return last.answer;
  last?.controller.abort();
  const question = { key, version, controller: new AbortController(), answer: last?.key === key ? last.answer : {} };
  questions.set(kind, question);
  const settle = (answer) => {
    if (questions.get(kind) !== question) return;
    question.answer = answer;
    update();
  };
  fetchJson(endpoint, body, question.controller.signal).then((value) => settle({ value }), (error) => settle({ error }));
  return question.answer;
}

/** Forgets the questions that found no server, so that they are asked again. */
export function forgetUnanswered() {
  for (const [kind, { answer }] of questions) {
    if (answer.error instanceof ServerGone) questions.delete(kind);
  }
}
