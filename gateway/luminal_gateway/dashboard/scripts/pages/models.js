// Each model's live version, or its newest.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { moment, size } from "../format.js";
import { noModels } from "../parts/next-steps.js";
import { devices, price, secondsUntilStale, state } from "../parts/versions.js";
import { page } from "../widgets/layout.js";
import { notice } from "../widgets/states.js";
import { minor, number, table, text } from "../widgets/table.js";

const COLUMNS = [
  text("Model", ({ name, graph }) => [
    h("a", { href: to(["models", name]) }, name),
    h("small", `${graph.task}, ${size(graph.size)}`),
  ]),
  text("State", state),
  text("Version", ({ version, canary }) => [
    version,
    canary && h("small", `${canary.percent}% go to ${canary.version}`),
  ]),
  text("Devices", devices),
  minor(text("Deployed (UTC)", ({ created_at }) => moment(created_at))),
  number("Measured price", price),
];

export default async function models({ refreshIn }) {
  const [versions, status] = await Promise.all([get("/api/deployments"), get("/api/status")]);
  refreshIn(secondsUntilStale(versions));
  return page(
    { title: "Models", lead: "Deploying, compiling and idling are free." },
    status.quarantined.map(({ model, device, reason }) =>
      notice("warn", `${model} is quarantined on ${device}: ${reason}`),
    ),
    h("div.card", versions.length ? table("Models", COLUMNS, versions) : noModels("No models yet")),
  );
}
