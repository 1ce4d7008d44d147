// This module plots losses against the step.

import { count, make } from "./dom.js";

const [HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [260, 40, 32, 10, 24];

/** Returns about `wanted` round numbers from low to high. */
function ticks(low, high, wanted) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

/** Plots each series, which has `points` of a step and a loss, a CSS `style`, and maybe `dots`. */
export function plot(series, width) {
  // The steep drop at the start would flatten the rest of the curve, so it is cut off.
  const shown = series.flatMap(({ points, dots }) => (dots ? points : points.slice(Math.floor(points.length / 25))));
  if (!shown.length) return "";
  const lowest = shown.reduce((least, [, loss]) => Math.min(least, loss), Infinity);
  const highest = shown.reduce((most, [, loss]) => Math.max(most, loss), -Infinity);
  const last = shown.reduce((most, [step]) => Math.max(most, step), 1);
  const margin = 0.04 * (highest - lowest) + 0.005;
  const [low, high] = [lowest - margin, highest + margin];
  const x = (step) => LEFT + ((width - LEFT - RIGHT) * step) / last;
  const y = (loss) => TOP + ((HEIGHT - TOP - BOTTOM) * (high - loss)) / (high - low);
  const curve = ({ points, style, dots }) => make(
    "g", { class: style },
    make("polyline", { points: points.map(([step, loss]) => `${x(step)},${y(loss)}`).join(" ") }),
    ...(dots ? points.map(([step, loss]) => make("circle", { cx: x(step), cy: y(loss), r: 3.5 })) : []),
  );
  return make(
    "svg", { class: "curve", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": "Loss against the step" },
    ...ticks(low, high, 6).flatMap((loss) => [
      make("line", { x1: LEFT, x2: width - RIGHT, y1: y(loss), y2: y(loss) }),
      make("text", { x: LEFT - 6, y: y(loss) + 4, "text-anchor": "end" }, loss.toFixed(high - low < 0.05 ? 3 : 2)),
    ]),
    ...ticks(0, last, Math.min(width / 90, last)).map((step) => make("text", { x: x(step), y: HEIGHT - 4, "text-anchor": "middle" }, count(step))),
    ...series.map(curve),
  );
}
