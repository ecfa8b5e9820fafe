// Counts, durations, sizes and times as text. Times are in UTC, as the bills are.

import { h } from "./dom.js";

const DURATIONS = [
  [3600e9, "h"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
];
const SIZES = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
];
const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };

export const count = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const duration = (ns) => scaled(ns, DURATIONS, ns ? "ns" : "s");
export const size = (bytes) => scaled(bytes, SIZES, "B");

/** For pictures and percentages only: the result is a float. */
export function fraction(part, whole) {
  return whole ? Number(part) / Number(whole) : 0;
}

export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  const maximumFractionDigits = share < 0.1 ? 1 : 0;
  return share.toLocaleString("en-US", { style: "percent", maximumFractionDigits });
}

export const day = inUtc(DAY);
export const date = inUtc({ ...DAY, year: "numeric" });
export const month = inUtc({ month: "long", year: "numeric" });
export const hour = inUtc(CLOCK);
export const dayAndHour = inUtc({ ...DAY, ...CLOCK });
const second = inUtc({ ...DAY, ...CLOCK, second: "2-digit" });

export function moment(time) {
  return h("time", { datetime: time, title: time }, second(time));
}

function scaled(value, units, least) {
  const [scale, unit] = units.find(([scale]) => value >= scale) ?? [1, least];
  const figure = (value / scale).toLocaleString("en-US", { maximumSignificantDigits: 3 });
  return `${figure}\u00a0${unit}`;
}

function inUtc(parts) {
  const format = new Intl.DateTimeFormat("en-US", { ...parts, timeZone: "UTC" });
  return (time) => format.format(new Date(time));
}
