// A line chart of what went in and out over the last two minutes.

import { box, html, svg } from "./dom.js";

export const SPAN_MS = 120_000;

/**
 * @param {{time: number, in: number, out: number}[]} samples Oldest first.
 * @param {(value: number) => string} format
 * @param {number} step From one of the format's units to the next.
 */
export function chart(samples, format, step) {
  const latest = samples.at(-1) ?? { time: 0, in: 0, out: 0 };
  const top = roundedUp(Math.max(1, ...samples.flatMap((it) => [it.in, it.out])) * 1.1, step);
  const x = (/** @type {number} */ time) => 100 - ((latest.time - time) / SPAN_MS) * 100;
  const ways = /** @type {const} */ (["in", "out"]);
  const lines = ways.flatMap((way) => {
    const points = samples.map((it) => `${x(it.time)},${100 - (it[way] / top) * 100}`).join(" ");
    const outline = `${x((samples[0] ?? latest).time)},100 ${points} 100,100`;
    return [
      svg("polygon", { class: way, points: outline }),
      svg("polyline", { class: way, points }),
    ];
  });
  const rules = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y }));
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => html("span", {}, text));
  const legend = ways.map((way) =>
    html("span", { className: way }, `${way} ${format(latest[way])}`),
  );
  return box(
    "chart",
    box("legend", ...legend),
    box("y", ...labels([top, top / 2, 0].map(format))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...rules, ...lines),
    box("x", ...labels(["2 min ago", "1 min ago", "now"])),
  );
}

/**
 * The next value that looks round, as its half does.
 * @param {number} value
 * @param {number} step
 */
function roundedUp(value, step) {
  const unit = step ** Math.floor(Math.log(value) / Math.log(step));
  const rounds = [2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600];
  return unit * (rounds.find((it) => it * unit >= value) ?? step);
}
