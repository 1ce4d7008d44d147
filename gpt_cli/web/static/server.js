// Requests to the server.

const GONE = "The server does not answer. Is gpt serve still running?";

async function reach(promise) {
  try {
    return await promise;
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error(GONE);
  }
}

async function send(path, body, signal) {
  const options = body && { method: "POST", body: JSON.stringify(body), signal };
  const response = await reach(fetch(path, options));
  if (!response.ok) throw new Error((await reach(response.json())).error.message);
  return response;
}

export const ask = async (path, body, signal) => reach((await send(path, body, signal)).json());

/** Yields the pieces of a completion as they come. */
export async function* complete(body, signal) {
  const response = await send("v1/completions", { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reach(reader.read());
    if (done) throw new Error(GONE);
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

/** Gives signals, each of which cancels the request before it. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
