// This module plots the losses of a run against the step.

import { count, make, muted } from "./dom.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [260, 40, 32, 10, 24];

/** Returns about `wanted` round numbers from low to high. */
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

export function curve({ train_losses: train, val_losses: val, steps, state }, width) {
  if (train.length < 2) {
    return [muted(state === "checkpoint" ? "A checkpoint by itself has no loss curve." : "There is no loss curve yet.")];
  }
  // The steep drop at the start would flatten the rest of the curve, so it is cut off.
  const losses = [...train.slice(Math.floor(train.length / 25)), ...val].map(([, loss]) => loss);
  const margin = 0.04 * (Math.max(...losses) - Math.min(...losses)) + 0.005;
  const [low, high] = [Math.min(...losses) - margin, Math.max(...losses) + margin];
  const last = Math.min(steps, 2 * train.at(-1)[0]);
  const x = (step) => LEFT + ((width - LEFT - RIGHT) * step) / last;
  const y = (loss) => TOP + ((HEIGHT - TOP - BOTTOM) * (high - loss)) / (high - low);
  const line = (points) => make("polyline", { points: points.map(([step, loss]) => `${x(step)},${y(loss)}`).join(" ") });

  const drawing = make(
    "svg", { class: "curve", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Loss against the step" },
    ...ticks(low, high, 6).flatMap((loss) => [
      make("line", { x1: LEFT, x2: width - RIGHT, y1: y(loss), y2: y(loss) }),
      make("text", { x: LEFT - 6, y: y(loss) + 4, "text-anchor": "end" }, loss.toFixed(high - low < 0.05 ? 3 : 2)),
    ]),
    ...ticks(0, last, width / 90).map((step) => make("text", { x: x(step), y: HEIGHT - 4, "text-anchor": "middle" }, count(step))),
    make("g", { class: "training" }, line(train)),
    make("g", { class: "validation" }, line(val), ...val.map(([step, loss]) => make("circle", { cx: x(step), cy: y(loss), r: 3.5 }))),
  );
  const key = make("p", { class: "muted" }, "Loss by step: ", make("span", { class: "training" }, "— training "), make("span", { class: "validation" }, " ● validation"));
  return [drawing, key];
}
