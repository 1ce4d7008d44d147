// The exported page: it loads the model into a worker, and shows what that writes.
// Text enters the document only as text nodes, so nothing that is written can become markup.

const $ = (id) => document.getElementById(id);
const facts = JSON.parse($("facts").textContent);
const tokenizer = new Tokenizer(facts);
const { isList } = tokenizer;
const worker = new Worker(URL.createObjectURL(new Blob([$("worker").textContent], { type: "text/javascript" })));

let current = null; // the request that is being written
let samples = []; // each with its `text`, and the `box` and the text `node` that show it

// Calls one of the worker's actions, and returns its result.
function ask(action, argument) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ action, argument }, [port2]);
  return new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => {
      port1.close();
      if ("error" in data) reject(new Error(`This browser could not run the model. ${data.error}`));
      else resolve(data.result);
    };
  });
}

async function load() {
  const [embedded, downloaded] = await Promise.all([readEmbeddedFiles(), downloadRuntime()]);
  $("stage").textContent = "Starting the model…";
  await ask("load", { facts, embedded, downloaded });
  show("ready");
}

// The pieces of the files follow this script, so on a website they are still arriving.
async function readEmbeddedFiles() {
  const pieces = () => document.querySelectorAll("[data-file]");
  const observer = new MutationObserver(() => ($("progress").value = pieces().length / facts.pieces));
  observer.observe(document.body, { childList: true });
  await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  observer.disconnect();
  if (pieces().length < facts.pieces) {
    throw new Error("A part of this page is missing. Reload it, or get the file again.");
  }
  $("progress").removeAttribute("value");
  $("stage").textContent = "Downloading the runtime…";
  const files = {};
  for (const piece of pieces()) {
    (files[piece.dataset.file] ??= []).push(piece.textContent);
    piece.remove();
  }
  return files;
}

async function downloadRuntime() {
  const files = Object.entries(facts.downloads).map(async ([name, { url, integrity }]) => {
    try {
      return [name, await (await fetch(url, { integrity })).arrayBuffer()];
    } catch {
      // A browser does not tell a failed download from a file with the wrong hash.
      throw new Error(
        `This page needs ONNX Runtime Web from ${new URL(url).host}. It could not be downloaded, ` +
        "or it was not the expected file. Check your connection, and reload the page.\n" +
        "A page that is exported with --offline needs no connection.");
    }
  });
  return Object.fromEntries(await Promise.all(files));
}

function readRequest() {
  let prompt = $("prompt").value.normalize("NFC");
  if (isList) prompt = prompt.trimStart();
  if (isList && prompt.includes(tokenizer.endToken)) throw new Error("Type only the start of one item.");
  const unknown = [...new Set(prompt)].filter((character) => !tokenizer.canWrite(character));
  if (unknown.length) {
    const named = unknown.slice(0, 12).map((character) => JSON.stringify(character)).join(", ");
    throw new Error(`This model has never seen ${named}. Try a beginning without that.`);
  }
  return {
    prompt,
    category: $("category").value === "" ? null : Number($("category").value),
    temperature: $("temperature").valueAsNumber,
    length: $("length").valueAsNumber,
    count: $("count").valueAsNumber,
  };
}

async function write() {
  const request = readRequest();
  current = request;
  samples = [];
  $("output").replaceChildren();
  $("error").hidden = true;
  showStatus("Writing…");
  await loaded;
  // After each wait, Stop or another Write may have ended this request.
  if (current === request) await ask("start", request);
  while (current === request) {
    const { events, done } = await ask("more");
    if (current !== request) return;
    showEvents(events, request);
    if (done) finish("");
    if (done && isList && samples.length < request.count) {
      throw new Error("The model could not finish enough items. Try another temperature or start.");
    }
  }
}

function finish(status) {
  current = null;
  if (isList && samples.at(-1)?.isWhole === false) samples.pop().box.remove();
  const stopHadFocus = document.activeElement === $("stop");
  showStatus(status);
  if (stopHadFocus) $("go").focus();
}

function showEvents(events, request) {
  const output = $("output");
  const wasAtEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 4;
  for (const { kind, text, category } of events) {
    if (kind === "begin") samples.push(newSample(request, category));
    if (kind === "text") samples.at(-1).text += text;
    if (kind === "text") samples.at(-1).node.appendData(text);
    if (kind === "end") samples.at(-1).isWhole = true;
    if (kind === "drop") samples.pop().box.remove();
  }
  const longest = Math.max(...samples.map((each) => each.text.length), 6);
  output.style.setProperty("--item", `calc(${longest}ch + 1.6rem)`);
  show("output");
  if (wasAtEnd && !facts.hasOneLineItems) output.scrollTop = output.scrollHeight;
}

function newSample(request, category) {
  const box = document.createElement("div");
  box.dir = "auto";
  const node = document.createTextNode("");
  box.append(span("given", request.prompt), node);
  if (category !== undefined && request.category === null) box.append(span("tag", category));
  $("output").append(box);
  return { text: request.prompt, isWhole: false, box, node };
}

function span(className, textContent) {
  return Object.assign(document.createElement("span"), { className, textContent });
}

function show(part) {
  for (const id of ["loading", "ready", "output"]) $(id).hidden = id !== part;
}

function showStatus(status) {
  $("status").textContent = status;
  $("stop").disabled = current === null;
  $("copy").disabled = current !== null || samples.length === 0;
}

function showError(error) {
  finish("");
  $("error").textContent = error.message;
  $("error").hidden = false;
}

async function copy() {
  const text = samples.map((each) => each.text).join(facts.hasOneLineItems ? "\n" : "\n\n");
  try {
    await navigator.clipboard.writeText(text);
    showStatus("Copied.");
  } catch { // A site without HTTPS may not use the clipboard.
    getSelection().selectAllChildren($("output"));
    showStatus("The text is selected. Copy it with the keyboard or the menu.");
  }
}

function setUpForm() {
  for (const [id, isUsed] of [["category", facts.categories.length], ["count", isList], ["length", !isList]]) {
    $(`${id}-field`).hidden = $(id).disabled = !isUsed;
  }
  $("category").append(...facts.categories.map(({ name }, index) => new Option(name, index)));
  $("output").classList.toggle("list", isList);
  $("output").classList.toggle("short", facts.hasOneLineItems);
  if (facts.hasOneLineItems) $("prompt").rows = 1;
  else $("count").defaultValue = 3;

  const showTemperature = () => ($("temperature-shown").value = $("temperature").valueAsNumber.toFixed(2));
  showTemperature();
  $("temperature").addEventListener("input", showTemperature);
  addEventListener("pageshow", showTemperature); // Going back to the page restores the slider.

  $("request").addEventListener("submit", (event) => {
    event.preventDefault();
    write().catch(showError);
  });
  $("stop").addEventListener("click", () => finish("Stopped."));
  $("copy").addEventListener("click", copy);
  addEventListener("keydown", (event) => {
    const endsStart = facts.hasOneLineItems && event.target === $("prompt");
    if (event.key === "Enter" && !event.isComposing && (event.ctrlKey || event.metaKey || endsStart)) {
      event.preventDefault();
      $("request").requestSubmit();
    }
    if (event.key === "Escape" && current) finish("Stopped.");
  });
}

setUpForm();
const loaded = load();
loaded.catch((error) => {
  show("output");
  showError(error);
});
