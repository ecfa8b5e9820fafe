// The receipts that match the filters in the address, newest first.

import { changed, to } from "../address.js";
import { h } from "../dom.js";
import { dayAndHour, duration, moment, month } from "../format.js";
import { keyring } from "../keyring.js";
import { money } from "../money.js";
import { noRequests } from "../parts/next-steps.js";
import { segments } from "../widgets/controls.js";
import { icon } from "../widgets/icons.js";
import { page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { paged } from "../widgets/paging.js";
import { empty } from "../widgets/states.js";
import { minor, number, table, text } from "../widgets/table.js";

const OUTCOMES = [
  ["", "All"],
  ["true", "Failed"],
];

export default async function receipts({ query }) {
  const [{ rows, pager }, ring] = await Promise.all([paged("/api/requests", query), keyring()]);
  const chips = filterChips(query, ring);
  const nothing =
    chips.length || query.failed
      ? empty("No receipt matches", "Take a filter off to see more.")
      : noRequests();
  return page(
    {
      title: "Receipts",
      lead: "One for each request. Open one to see how its charge was worked out.",
      trail: query.invoice && invoiceTrail(query.invoice),
      actions: [finder(), segments("failed", "Outcome", OUTCOMES, query.failed ?? "")],
    },
    chips.length > 0 && h("div.row", chips),
    h("div.card", rows.length ? table("Receipts", columns(ring), rows) : nothing),
    pager,
  );
}

function invoiceTrail(invoice) {
  return [
    ["Billing", to(["billing"])],
    [month(invoice), to(["billing", invoice])],
  ];
}

function columns({ nameOf }) {
  return [
    text("Time (UTC)", ({ id, created_at }) =>
      h("a", { href: to(["receipts", id]) }, moment(created_at)),
    ),
    text("Model", ({ model, version }) => [model, h("span.quiet", `@${version}`)]),
    minor(text("Key", ({ key_id }) => nameOf(key_id))),
    text("Status", ({ status }) => badge(status)),
    minor(number("Queue", ({ queue_ns }) => duration(queue_ns))),
    minor(number("Load", ({ load_ns }) => (load_ns ? duration(load_ns) : "–"))),
    number("Execution", ({ execution_ns }) => duration(execution_ns)),
    number("Charge", ({ charge_nanousd }) => money(charge_nanousd)),
  ];
}

function filterChips(query, { nameOf }) {
  const wordings = {
    invoice: (invoice) => `Invoice of ${month(invoice)}`,
    model: (model) => `Model ${model}`,
    key: (key) => `Key ${nameOf(key)}`,
    device: (device) => `On ${device}`,
    price_version: (version) => `Price version ${version}`,
    start: (start) => `From ${dayAndHour(start)}`,
    end: (end) => `Before ${dayAndHour(end)}`,
  };
  return Object.entries(wordings)
    .filter(([name]) => query[name])
    .map(([name, word]) => {
      const [label, href] = [word(query[name]), changed({ [name]: null, before: null })];
      return h(
        "a.chip",
        { href, "aria-label": `Remove the filter: ${label}` },
        label,
        icon("remove"),
      );
    });
}

function finder() {
  const label = "Find a request by its id";
  const input = h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    required: true,
  });
  function onsubmit(event) {
    event.preventDefault();
    location.assign(to(["receipts", input.value.trim()]));
  }
  return h("form", { role: "search", onsubmit }, input);
}
