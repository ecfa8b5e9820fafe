// The stretches of time that a page of usage can show.

import { get } from "./api.js";
import { day, hour } from "./format.js";
import { segments } from "./widgets/controls.js";

const PERIODS = [
  ["day", "24 hours"],
  ["week", "7 days"],
  ["month", "This month"],
  ["previous", "Last month"],
];

export function chosenPeriod(query) {
  const [name, title] = PERIODS.find(([name]) => name === query.period) ?? PERIODS[2];
  return { name, title, picker: segments("period", "Period", PERIODS, name) };
}

/** Usage over the period, with a label for each of its points. */
export async function usageOver(name, filters) {
  const series = await get("/api/usage/series", { ...bounds(name), ...filters });
  const label = series.step === "hour" ? hour : day;
  return { ...series, labels: series.points.map(({ start }) => label(start)) };
}

function bounds(name) {
  const now = new Date();
  const [y, m, d, h] = [
    now.getUTCFullYear(),
    now.getUTCMonth(),
    now.getUTCDate(),
    now.getUTCHours(),
  ];
  const at = (...parts) => new Date(Date.UTC(...parts)).toISOString();
  return {
    day: { start: at(y, m, d, h - 23), end: at(y, m, d, h + 1), step: "hour" },
    week: { start: at(y, m, d - 6), end: at(y, m, d + 1), step: "day" },
    month: { step: "day" },
    previous: { start: at(y, m - 1), end: at(y, m), step: "day" },
  }[name];
}
