// This module starts the page, and switches between its tabs.

import { $, action } from "./dom.js";
import { showLook } from "./look.js";
import { loadRuns, showRuns } from "./runs.js";
import { on } from "./state.js";
import "./write.js";

const VIEWS = { write: () => {}, look: showLook, runs: showRuns };
const NAMES = Object.keys(VIEWS);
let current;

function open(name) {
  current = name;
  for (const each of NAMES) {
    $(each).hidden = each !== name;
    $(`tab-${each}`).setAttribute("aria-selected", each === name);
    $(`tab-${each}`).tabIndex = each === name ? 0 : -1;
  }
  action(VIEWS[name])();
}

NAMES.forEach((name, place) => {
  $(`tab-${name}`).addEventListener("click", () => open(name));
  $(`tab-${name}`).addEventListener("keydown", (event) => {
    const move = { ArrowLeft: NAMES.length - 1, ArrowRight: 1 }[event.key];
    if (!move) return;
    open(NAMES[(place + move) % NAMES.length]);
    $(`tab-${current}`).focus();
  });
});
on("open", open);
on("run", () => open(current));

open("write");
action(loadRuns)();
