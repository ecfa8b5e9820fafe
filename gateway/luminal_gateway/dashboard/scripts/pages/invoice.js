// One invoice: its lines, each with a way to its receipts, and how they come to the amount due.

import { to } from "../address.js";
import { get, url } from "../api.js";
import { h } from "../dom.js";
import { counted, date, duration, month } from "../format.js";
import { cents, money } from "../money.js";
import { noRequests } from "../parts/next-steps.js";
import { icon } from "../widgets/icons.js";
import { card, page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { number, table, text } from "../widgets/table.js";

const ADJUSTMENTS = [
  text("Reason", ({ reason, created_at }) => [reason, h("small", date(created_at))]),
  text("Kind", ({ request_id }) =>
    request_id ? h("a", { href: to(["receipts", request_id]) }, "Correction") : "Credit",
  ),
  number("Amount", ({ amount_nanousd }) => money(amount_nanousd)),
];

export default async function invoicePage(_, which) {
  const path = `/api/invoices/${encodeURIComponent(which)}`;
  const invoice = await get(path);
  const { lines, adjustments, finalized_at } = invoice;
  const standing = finalized_at
    ? `Final since ${date(finalized_at)}.`
    : "It grows until the month ends.";
  return page(
    {
      title: month(invoice.month),
      lead: [badge(invoice.status), ` The invoice of ${invoice.org}. ${standing}`],
      trail: [["Billing", to(["billing"])]],
      actions: [
        h(
          "a.button",
          { href: url(path, { format: "html" }), target: "_blank" },
          icon("print"),
          "Print",
        ),
        h(
          "a.button",
          { href: url(path, { format: "csv" }), download: true },
          icon("download"),
          "CSV",
        ),
      ],
    },
    card(
      { title: "Usage", lead: "A line for each model and price" },
      lines.length ? table("Usage", lineColumns(invoice), lines) : noRequests(),
    ),
    adjustments.length > 0 &&
      card({ title: "Credits and corrections" }, table("Adjustments", ADJUSTMENTS, adjustments)),
    card({ title: "Summary" }, summary(invoice)),
  );
}

function lineColumns(invoice) {
  const late = ({ used_in }) =>
    used_in !== invoice.month && h("small", `Late, from ${month(used_in)}`);
  const waived = ({ waived_nanousd }) =>
    waived_nanousd > 0n && h("small", money(waived_nanousd), " waived");
  return [
    text("Model", (line) => [line.model, late(line)]),
    text("Device", ({ device }) => device),
    number("Receipts", receiptsLink),
    number("Execution", ({ execution_ns }) => duration(execution_ns)),
    number("Price a second", ({ nanousd_per_second }) => money(nanousd_per_second)),
    number("Charge", (line) => [money(line.charge_nanousd), waived(line)]),
  ];
}

function receiptsLink({ receipts, requests, failed_requests, model }) {
  const { org: _, ...filters } = Object.fromEntries(new URL(receipts, location).searchParams);
  const all = counted(requests + failed_requests, "receipt");
  return h("a", { href: to(["receipts"], filters), "aria-label": `${all} of ${model}` }, all);
}

function summary(invoice) {
  const line = (title, amount) => h("li", h("div", title), money(amount));
  const note =
    invoice.total_nanousd < 0n
      ? "The credit that is left goes on the next invoice"
      : "The total, rounded once, to the nearest cent";
  return h(
    "ol.reckoning",
    line("Usage", invoice.usage_nanousd),
    invoice.adjustments.length > 0 && line("Credits and corrections", invoice.adjustments_nanousd),
    invoice.brought_forward_nanousd !== 0n &&
      line("Brought forward", invoice.brought_forward_nanousd),
    line("Total", invoice.total_nanousd),
    h("li.total", h("div", h("strong", "Due"), h("small", note)), cents(invoice.due_cents)),
  );
}
