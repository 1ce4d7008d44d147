// The three views share this state, and tell each other of changes through events.

export const state = {
  run: null,  // the server's description of the chosen run
  passage: { text: "", category: null },  // what Look shows
};

const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, listener) => events.addEventListener(name, (event) => listener(event.detail));
