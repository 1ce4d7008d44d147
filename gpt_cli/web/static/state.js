// The page has one state. Events change it through `update`, and then the page is drawn from it.

const SAVED = ["view", "runName", "fields", "drafts", "history"];  // These outlast a reload.
const UNDO_STEPS = 20;

/** A draft is the text that one run has on show, and the user's place in it. */
const EMPTY_DRAFT = {
  samples: [],  // each with its text and category
  request: null,  // what the samples were written from
  earlier: "",  // the start of a text so long that only its end was the prompt
  weights: null,  // the version of the checkpoint that wrote them
  tries: 0,
  finished: false,  // whether the request came to its end
  passage: null,  // the text and category that Look shows, if not those of the first sample
  chosen: null,  // the position that is chosen in Look
  rank: null,  // its place in the order of surprise, if the user has stepped to it
};

export const state = {
  view: "write",
  runs: null,  // the server's summary of each run, once it has come
  runName: null,
  fields: {},  // the values that the user has given to the form's fields, by name
  drafts: [],  // pairs of a run's name and its draft
  history: [],  // the chosen run's earlier drafts, for Undo
  attempt: null,  // the latest request to write: { controller, running, filtered, tries, found }
  head: null,  // the number of the attention head that Look shows in the text
  error: null,  // why the latest action failed
  serverGone: false,
};

let draw = () => {};

export function update(changes = {}) {
  Object.assign(state, changes);
  draw();
}

/** Restores the state from before a reload, and from now on calls `drawPage` after each change. */
export function start(drawPage) {
  draw = drawPage;
  try {
    Object.assign(state, JSON.parse(sessionStorage.getItem("state")));
    addEventListener("pagehide", () => {
      sessionStorage.setItem("state", JSON.stringify(Object.fromEntries(SAVED.map((key) => [key, state[key]]))));
    });
  } catch {
    // The browser's settings forbid storage, so a reload starts afresh.
  }
  draw();
}

export const currentRun = () => state.runs?.find(({ name }) => name === state.runName);
export const currentDraft = () => new Map(state.drafts).get(state.runName) ?? EMPTY_DRAFT;
export const isWriting = () => Boolean(state.attempt?.running);

const withDraft = (draft) => [...new Map(state.drafts).set(state.runName, draft)];

export function changeDraft(changes) {
  update({ drafts: withDraft({ ...currentDraft(), ...changes }) });
}

/** Puts a new draft in the place of the current one, which Undo can bring back. */
export function replaceDraft(draft) {
  const old = currentDraft();
  const history = old === EMPTY_DRAFT ? state.history : [...state.history, old].slice(-UNDO_STEPS);
  update({ drafts: withDraft({ ...EMPTY_DRAFT, ...draft }), history, head: null });
}

export function undo() {
  const drafts = withDraft(state.history.at(-1));
  update({ drafts, history: state.history.slice(0, -1), attempt: null, head: null, error: null });
}

export function chooseRun(runName) {
  if (runName === state.runName) return;
  state.attempt?.controller.abort();
  // These fields have a meaning only for the run that they were set for.
  const { category, num_samples, ...fields } = state.fields;
  update({ runName, fields, history: [], attempt: null, head: null, error: null });
}
