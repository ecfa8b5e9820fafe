// One model: its endpoint, its versions with their compiles, its releases and its log.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, moment, size } from "../format.js";
import { devices, isCompiling, price, secondsUntilStale, state } from "../parts/versions.js";
import { may } from "../session.js";
import { card, facts, page } from "../widgets/layout.js";
import { copyable, notice } from "../widgets/states.js";
import { minor, number, table, text } from "../widgets/table.js";

const LOG_LINES = 30;
const RELEASES = [
  text("Release", ({ number, cause }) => `${number}. ${cause}`),
  text("Version", ({ version, canary_percent }) =>
    canary_percent === null ? version : `${version}, a canary of ${canary_percent}%`,
  ),
  number("Time (UTC)", ({ created_at }) => moment(created_at)),
];

export default async function model({ refreshIn }, name) {
  const path = `/api/deployments/${encodeURIComponent(name)}`;
  const [current, history, events] = await Promise.all([
    get(path),
    may("deploy") && get(`${path}/history`),
    may("deploy") && get(`${path}/logs`, { limit: LOG_LINES }),
  ]);
  const versions = history ? history.versions.toReversed() : [current];
  refreshIn(secondsUntilStale(versions));
  return page(
    { title: current.name, trail: [["Models", to(["models"])]], actions: shortcuts(current) },
    versions.map(news),
    card({ title: "Versions" }, table("Versions", versionColumns(), versions)),
    h(
      "div.columns",
      card({ title: "Endpoint" }, copyable(current.url), description(current)),
      history &&
        card({ title: "Releases" }, table("Releases", RELEASES, history.releases.toReversed())),
    ),
    events && card({ title: "Log", lead: "The newest first, in UTC" }, log(events)),
  );
}

function shortcuts({ name, live, graph }) {
  const link = (section, title) => h("a.button", { href: to([section], { model: name }) }, title);
  return [
    link("traffic", "Traffic"),
    link("receipts", "Receipts"),
    live && graph.task === "chat" && link("playground", "Try it"),
  ];
}

/** What is under way, and what has gone wrong with the newest version or one that serves. */
function news(version, age) {
  const { error, progress, percent } = version;
  const prefix = `Version ${version.version}: `;
  if (error && (age === 0 || percent > 0)) return notice("bad", prefix + error);
  return isCompiling(version) && progress?.detail ? notice("busy", prefix + progress.detail) : null;
}

function versionColumns() {
  const report = ({ name, version, artifact }) =>
    artifact && h("a", { href: to(["models", name, version]) }, "Explain");
  return [
    text("Version", ({ version, created_at }) => [
      `Version ${version}`,
      h("small", moment(created_at)),
    ]),
    text("State", state),
    text("Traffic", ({ percent }) => (percent ? `${percent}%` : "–")),
    text("Devices", devices),
    minor(text("Search", ({ budget }) => (budget ? `${budget} s` : "None"))),
    minor(text("Precision", ({ precision }) => precision)),
    number("Measured price", price),
    may("deploy") && number("Report", report),
  ].filter(Boolean);
}

function description({ graph, allotment }) {
  const tensors = (specs) =>
    specs.map(({ name, dtype, shape }) =>
      h("div", h("code", `${name}: ${dtype}[${shape.join(", ")}]`)),
    );
  const isTensors = graph.task === "tensor";
  return facts({
    Task: graph.task,
    Size: size(graph.size),
    Context: allotment && `${count(allotment.context)} tokens`,
    Inputs: isTensors && tensors(graph.signature.inputs),
    Outputs: isTensors && tensors(graph.signature.outputs),
    "Not batched": graph.not_batched_because,
  });
}

function log(events) {
  const line = ({ created_at, version, message }) =>
    h("li", moment(created_at), h("span.quiet", version && `@${version}`), h("span", message));
  return h("ol.log", events.toReversed().map(line));
}
