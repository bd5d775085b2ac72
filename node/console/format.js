// Numbers, sizes and times as people read them.

import { html } from "./dom.js";

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number | null | undefined} value */
export function count(value) {
  return typeof value === "number" ? WHOLE.format(value) : UNKNOWN;
}

/** @param {number} value */
export function rate(value) {
  return `${BRIEF.format(value)}/s`;
}

/** @param {number | null} value */
export function bytes(value) {
  if (value === null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${(value / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${units[power]}`;
}

/**
 * In whole units of the largest kind that fits.
 * @param {number} seconds
 */
export function duration(seconds) {
  const units = Object.entries({ d: 86400, h: 3600, min: 60 });
  const [unit, size] = units.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** @param {number | null} time Milliseconds since the Unix epoch, or 0 for never. */
export function since(time, suffix = " ago") {
  if (time === null) return UNKNOWN;
  if (time === 0) return "never";
  const seconds = Math.max(Date.now() - time, 0) / 1000;
  return html("time", { title: new Date(time).toString() }, duration(seconds) + suffix);
}

/** @param {number} time Milliseconds since the Unix epoch. */
export function dateAndTime(time) {
  return html("time", {}, new Date(time).toLocaleString());
}
