// How many requests came, how many failed or met a cold start, and where their time went.

import { to } from "../address.js";
import { h } from "../dom.js";
import { count, duration, fraction, percent } from "../format.js";
import { noRequests } from "../parts/next-steps.js";
import { chosenPeriod, usageOver } from "../periods.js";
import { chart } from "../widgets/chart.js";
import { filter, segments } from "../widgets/controls.js";
import { card, page, stats } from "../widgets/layout.js";
import { swatch } from "../widgets/marks.js";
import { empty } from "../widgets/states.js";
import { number, table, text } from "../widgets/table.js";

const RANKS = ["p50", "p95", "p99"];
const PHASES = [
  { phase: "queue", name: "Queue", colour: "series-3" },
  { phase: "load", name: "Load", colour: "series-2" },
  { phase: "execution", name: "Execution", colour: "series-1" },
];

export default async function traffic({ query }) {
  const { model } = query;
  const period = chosenPeriod(query);
  const unfiltered = usageOver(period.name);
  const [everything, usage] = await Promise.all([
    unfiltered,
    model ? usageOver(period.name, { model }) : unfiltered,
  ]);
  const names = new Set([...everything.spend.model.map(({ name }) => name), model].filter(Boolean));
  const models = [["", "All models"], ...[...names].sort().map((name) => [name, name])];
  const heading = {
    title: "Traffic",
    lead: "Requests that reached a model, and how long they took.",
    actions: [filter("model", "Model", models, model), period.picker],
  };
  const { requests, failed_requests, latency } = usage.total;
  if (requests + failed_requests === 0) return page(heading, h("div.card", noRequests()));
  const rank = RANKS.includes(query.rank) ? query.rank : "p95";
  return page(
    heading,
    headlines(usage, model),
    h("div.lopsided", requestsCard(usage), coldStartsCard(usage)),
    latency && h("div.lopsided", latencyCard(usage, rank), percentilesCard(latency)),
  );
}

function headlines({ total, start, end }, model) {
  const { requests, failed_requests: failed, cold_starts: cold, latency } = total;
  const ofAll = (some) => `${percent(fraction(some, requests + failed))} of requests`;
  const failures = to(["receipts"], { model, start, end, failed: true });
  return stats(
    ["Requests", count(requests), "Answered, wholly or in part"],
    ["Errors", count(failed), failed ? h("a", { href: failures }, ofAll(failed)) : "None failed"],
    ["Cold starts", count(cold), ofAll(cold)],
    [
      "Median latency",
      latency ? duration(latency.total.p50) : "–",
      latency && `99% within ${duration(latency.total.p99)}`,
    ],
  );
}

function requestsCard({ labels, points, step }) {
  const series = [
    { name: "Answered", colour: "series-1", values: points.map((point) => point.requests) },
    { name: "Failed", colour: "bad", values: points.map((point) => point.failed_requests) },
  ];
  return card(
    { title: "Requests", lead: `By the ${step}, in UTC` },
    chart({ type: "bar", label: "Requests", labels, series, format: count }),
  );
}

function coldStartsCard({ labels, points }) {
  const values = points.map((point) => point.cold_starts);
  const series = [{ name: "Cold starts", colour: "series-2", values }];
  return card(
    { title: "Cold starts", lead: "Requests that waited for their model to load" },
    values.some(Boolean)
      ? chart({ type: "bar", label: "Cold starts", labels, series, format: count })
      : empty("None", "Every request found its model loaded."),
  );
}

function latencyCard({ labels, points }, rank) {
  const series = PHASES.map(({ phase, name, colour }) => {
    return { name, colour, values: points.map(({ latency }) => latency?.[phase][rank] ?? null) };
  });
  const ranks = RANKS.map((name) => [name, name]);
  const actions = segments("rank", "Percentile", ranks, rank);
  return card(
    { title: "Latency", lead: "Of each phase by itself", actions },
    chart({ type: "line", label: `Latency, ${rank}`, labels, series, format: duration }),
  );
}

function percentilesCard(latency) {
  const columns = [
    text("Phase", ({ name, colour }) => [swatch(colour), name]),
    ...RANKS.map((rank) => number(rank, ({ phase }) => duration(latency[phase][rank]))),
  ];
  const footer = [["Total", ...RANKS.map((rank) => duration(latency.total[rank]))]];
  return card(
    { title: "Percentiles", lead: "Over the whole period, each within 5%" },
    table("Percentiles", columns, PHASES, { footer, grid: true }),
    h("small", "Execution is the time of a request's whole batch. It pays only for its share."),
  );
}
