// These functions show what the model predicted at one position, and what it looked at to do so.

import { make, muted, percent } from "./dom.js";

const STRIP_LENGTH = 48;  // the number of characters that are shown for each head

export const shade = (weight, { weights, strongest }) => `${Math.round(65 * Math.sqrt(weight / weights[strongest]))}%`;

export function alternatives(prediction, actual, endToken, onChoice) {
  const rows = prediction.alternatives.map(({ character, symbol, probability }) => make(
    "button", { class: "alternative", "aria-current": character === actual, click: () => onChoice(character) },
    make("span", { class: "symbol" }, character === endToken ? "end" : symbol),
    make("span", { class: "bar", "--weight": `${100 * probability}%` }),
    make("span", {}, percent(probability)),
  ));
  return make(
    "div", {}, make("h2", {}, actual ? "What could have come here" : "What could come next"),
    muted("Choose one to continue from there."), make("div", { class: "choices" }, ...rows),
  );
}

export function heads({ window: symbols, heads: found }, direction, onChoice) {
  const title = make("h2", {}, "What each head looked at");
  if (!found.length) return make("div", {}, title, muted("This model has no attention."));
  const symbol = (at) => make("bdi", { class: "symbol" }, symbols.at(at));
  const rows = found.map((each, number) => {
    const { layer, head, weights, strongest, distance } = each;
    const near = weights.slice(-STRIP_LENGTH).map((weight, at, { length }) =>
      make("span", { "--weight": shade(weight, each) }, symbols.at(at - length)));
    return make(
      "button", { "aria-pressed": false, click: () => onChoice(number) },
      make("div", { class: "muted" }, `Layer ${layer}, head ${head}: ${percent(weights[strongest])} on “`, symbol(strongest), `”, ${distance}`),
      make("div", { class: "strip", dir: direction, "aria-hidden": true }, make("div", {}, ...near)),
    );
  });
  const help = make("p", { class: "muted" }, "They look back from “", symbol(-1), "”, the last character read. Choose one to see it in the whole text.");
  return make("div", {}, title, help, make("div", { class: "choices" }, ...rows));
}
