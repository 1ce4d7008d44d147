
// The worker runs the model away from the page's main thread. It answers each message once, and
// works only briefly for each, so the page stops it simply by not asking for more.

const MILLISECONDS_PER_ANSWER = 40;
const ATTEMPTS_PER_ITEM = 20;

let sampler;

const actions = {
  async load({ facts, embedded, downloaded }) {
    const read = (name) => downloaded[name] ?? unpack(embedded[name]);
    const [model, script, wasm] = await Promise.all(["model", facts.script, facts.wasm].map(read));
    const ort = await import(URL.createObjectURL(new Blob([script], { type: "text/javascript" })));
    ort.env.wasm.wasmBinary = wasm;
    ort.env.wasm.numThreads = 1; // More would need headers that a plain file cannot have.
    // A memory pattern is planned for each new length of the cache, which costs more than it saves.
    const session = await ort.InferenceSession.create(model, { enableMemPattern: false });
    sampler = new Sampler(ort, session, facts);
  },

  start(request) {
    this.events = sampler.tokenizer.isList ? writeItems(request) : writeText(request);
  },

  async more() {
    const source = this.events;
    const events = [];
    const deadline = performance.now() + MILLISECONDS_PER_ANSWER;
    while (performance.now() < deadline) {
      const { value, done } = await source.next();
      if (done) return { events, done };
      events.push(value);
    }
    return { events, done: false };
  },
};

onmessage = async ({ data: { action, argument }, ports: [reply] }) => {
  try {
    reply.postMessage({ result: await actions[action](argument) });
  } catch (error) {
    reply.postMessage({ error: String(error.message ?? error) });
  }
};

async function* writeText({ prompt, category, temperature, length }) {
  const chosen = sampler.chooseCategory(category);
  yield { kind: "begin", category: chosen?.name };
  let written = 0;
  for await (const text of sampler.characters(prompt, chosen, temperature)) {
    yield { kind: "text", text };
    if (text) written += 1;
    if (written === length) break;
  }
  yield { kind: "end" };
}

// An item that is blank, or that never ends, is dropped, and another is tried.
async function* writeItems({ prompt, category, temperature, count }) {
  const { longestItem } = sampler.facts;
  let found = 0;
  for (let failures = 0; found < count && failures < ATTEMPTS_PER_ITEM; ) {
    const chosen = sampler.chooseCategory(category);
    yield { kind: "begin", category: chosen?.name };
    let item = prompt;
    for await (const text of sampler.characters(prompt, chosen, temperature)) {
      if (text === sampler.tokenizer.endToken || item.length > longestItem) break;
      item += text;
      yield { kind: "text", text };
    }
    const isWhole = item.trim() !== "" && item.length <= longestItem;
    yield { kind: isWhole ? "end" : "drop" };
    found += isWhole ? 1 : 0;
    failures = isWhole ? 0 : failures + 1;
  }
}

// Returns the bytes of a file that the page holds as pieces of base64, compressed with gzip.
function unpack(pieces) {
  const parts = pieces.map((piece) => {
    const binary = atob(piece);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
    return bytes;
  });
  const stream = new Blob(parts).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).arrayBuffer();
}
