// These functions send requests to the server.

const NO_ANSWER = "The server does not answer. Is gpt serve still running?";

async function explainFailure(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(NO_ANSWER);
  }
}

async function send(path, body, signal) {
  const options = body && { method: "POST", body: JSON.stringify(body), signal };
  const response = await explainFailure(fetch(path, options));
  if (!response.ok) throw new Error((await explainFailure(response.json())).error.message);
  return response;
}

export const fetchJson = async (path, body, signal) => explainFailure((await send(path, body, signal)).json());

/** Yields the chunks of a completion as they come. */
export async function* complete(body, signal) {
  const response = await send("v1/completions", { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await explainFailure(reader.read());
    if (done) throw new Error(NO_ANSWER);
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      signal.throwIfAborted();
      if (event === "data: [DONE]") return;
      const { error, choices } = JSON.parse(event.slice("data: ".length));
      if (error) throw new Error(error.message);
      yield* choices;
    }
  }
}

/** Returns a function that aborts the previous request, and gives the signal for a new one. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
