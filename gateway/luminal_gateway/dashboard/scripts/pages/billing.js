// The invoices, and today's prices.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { date, month } from "../format.js";
import { cents, money } from "../money.js";
import { card, page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { minor, number, table, text } from "../widgets/table.js";

const INVOICES = [
  text("Month", (invoice) =>
    h("a", { href: to(["billing", invoice.month]) }, month(invoice.month)),
  ),
  text("Status", ({ status }) => badge(status)),
  number("Usage", ({ usage_nanousd }) => money(usage_nanousd)),
  number("Credits and corrections", (i) =>
    money(i.adjustments_nanousd + i.brought_forward_nanousd),
  ),
  number("Due", ({ due_cents }) => h("strong", cents(due_cents))),
];
const PRICES = [
  text("Device", ({ device }) => device),
  minor(text("Since", ({ created_at }) => date(created_at))),
  minor(number("Price version", ({ version }) => version)),
  number("A second", ({ nanousd_per_second }) => money(nanousd_per_second)),
  number("An hour", ({ nanousd_per_second }) => money(3600n * nanousd_per_second)),
];

export default async function billing() {
  const [invoices, prices] = await Promise.all([get("/api/invoices"), get("/api/prices")]);
  return page(
    { title: "Billing", lead: "Every line of an invoice leads to the receipts that it adds up." },
    card(
      { title: "Invoices", lead: "One for each month in UTC. A final one never changes." },
      table("Invoices", INVOICES, invoices),
    ),
    card(
      { title: "Prices", lead: "For execution alone. A new price never moves a past charge." },
      table("Prices", PRICES, prices),
    ),
  );
}
