// For the operator: the gateways, the pools, and what each executor holds.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, counted, moment, size } from "../format.js";
import { card, page, stats } from "../widgets/layout.js";
import { badge, share } from "../widgets/marks.js";
import { empty, notice } from "../widgets/states.js";
import { broad, number, table, text } from "../widgets/table.js";

const SECONDS_UNTIL_STALE = 5;
const GATEWAYS = [
  text("Gateway", ({ id, host, leads }) => [
    host,
    leads && [" ", badge("leader")],
    h("small", h("code", id)),
  ]),
  text("Version", ({ version }) => version),
  text("Started (UTC)", ({ started_at }) => moment(started_at)),
  number("Queued", ({ queued_requests }) => count(queued_requests)),
  number("Streams", ({ streams }) => count(streams)),
];

export default async function fleet({ refreshIn }) {
  const { gateways, pools, warnings } = await get("/api/fleet");
  refreshIn(SECONDS_UNTIL_STALE);
  const total = (figure) => pools.reduce((sum, pool) => sum + figure(pool), 0);
  return page(
    { title: "Fleet", lead: "The machines behind every organisation, as they are now." },
    warnings.map((warning) => notice("warn", warning)),
    stats(
      [
        "Executors",
        count(total((pool) => pool.executors.length)),
        `In ${counted(pools.length, "pool")}`,
      ],
      ["Gateways", count(gateways.length), "That are running"],
      ["Queued requests", count(total((pool) => pool.queued_requests)), "On all gateways"],
      ["Streams", count(total((pool) => pool.streams)), "Generating now"],
    ),
    pools.map(poolCard),
    card({ title: "Gateways" }, table("Gateways", GATEWAYS, gateways)),
  );
}

function poolCard({ device, devices, executors, memory_bytes, queued_requests, streams }) {
  const columns = [
    text("Executor", ({ name, draining }) => [
      h("code", name),
      draining && [" ", badge("draining")],
    ]),
    broad(
      text("Holds", ({ held }) => (held.length ? h("ul.details", held.map(heldModel)) : "Nothing")),
    ),
    number("Busy", ({ busy }) => share(busy)),
    number("Free memory", ({ free_bytes }) => [
      size(free_bytes),
      h("small", `of ${size(memory_bytes)}`),
    ]),
  ];
  const lead = `${counted(devices, "device")}, ${count(queued_requests)} queued, ${counted(streams, "stream")}`;
  return card(
    { title: `Pool ${device}`, lead },
    executors.length
      ? table(`Executors on ${device}`, columns, executors)
      : empty("No executor is running", "One starts when a request needs this device."),
  );
}

function heldModel({ org, models }) {
  return h("li", h("span.quiet", `${org}/`), models.join(", ") || "(replaced)");
}
