// One receipt, and its charge worked out again, step by step, from the figures on it.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, counted, duration, moment, month } from "../format.js";
import { keyring } from "../keyring.js";
import { money } from "../money.js";
import { may } from "../session.js";
import { card, facts, page } from "../widgets/layout.js";
import { badge, swatch } from "../widgets/marks.js";
import { notice } from "../widgets/states.js";

const SECOND = 1_000_000_000n;
const nanoseconds = (ns) => `${count(ns)} ns`;

export default async function receiptPage(_, id) {
  const [receipt, ring] = await Promise.all([
    get(`/api/requests/${encodeURIComponent(id)}`),
    keyring(),
  ]);
  const corrections = may("admin") ? await get("/api/adjustments", { request_id: receipt.id }) : [];
  return page(
    {
      title: "Receipt",
      lead: h("code", receipt.id),
      trail: [["Receipts", to(["receipts"])]],
    },
    receipt.error && notice("bad", receipt.error),
    h(
      "div.lopsided",
      h("div.stack", reckoning(receipt, corrections), receipt.batches > 0 && timeline(receipt)),
      card({ title: "Request" }, particulars(receipt, ring)),
    ),
  );
}

function reckoning(receipt, corrections) {
  const { execution_ns, nanousd_per_second, waived_nanousd, charge_nanousd } = receipt;
  const price = (BigInt(execution_ns) * nanousd_per_second + SECOND - 1n) / SECOND;
  const steps = receipt.batches
    ? [
        batchStep(receipt),
        shareStep(receipt),
        step(
          `The price of ${receipt.device}`,
          `Price version ${receipt.price_version}, which held when the request arrived`,
          [money(nanousd_per_second), " a second"],
        ),
        step("Its share at that price", "Rounded up to a billionth of a dollar", money(price)),
      ]
    : step("No time is counted", "A request that gets no answer is free", money(price));
  return card(
    { title: "How the charge was worked out" },
    h(
      "ol.reckoning",
      steps,
      waived_nanousd > 0n &&
        step("Waived", "What went past a cap is not charged", money(-waived_nanousd)),
      h("li.total", h("strong", "Charge"), money(charge_nanousd)),
      corrections.map(({ invoice, reason, charge_nanousd: corrected }) =>
        step(`Corrected on the invoice of ${month(invoice)}`, reason, money(corrected)),
      ),
    ),
    price - waived_nanousd !== charge_nanousd &&
      notice(
        "bad",
        "These figures do not add up. Run `luminal billing audit`, and tell the operator.",
      ),
  );
}

function batchStep({ batches, batch_size, batch_execution_ns }) {
  const title = batches === 1 ? "Its batch ran for" : `Its ${count(batches)} batches ran for`;
  const shared = `${batches === 1 ? batch_size : `up to ${batch_size}`} requests`;
  const why = `Measured on the device, with ${batch_size === 1 ? "this request alone" : shared}`;
  return step(title, why, nanoseconds(batch_execution_ns));
}

function shareStep({ batches, work, batch_work, input_tokens, waived_ns, execution_ns }) {
  const whole = counted(batch_work, input_tokens === null ? "row" : "token");
  const why = [
    `Split by work: ${count(work)} of ${whole}`,
    batches > 1 && ", batch by batch",
    waived_ns > 0 && `; ${duration(waived_ns)} of work done twice is free`,
  ];
  return step("Its share of that time", why, nanoseconds(execution_ns));
}

function step(title, why, figure) {
  return h("li", h("div", title, h("small", why)), h("span", figure));
}

function timeline({ queue_ns, load_ns, execution_ns, batch_execution_ns }) {
  const phases = [
    ["Queue", "series-3", queue_ns, "free"],
    ["Load", "series-2", load_ns, "free"],
    ["Execution", "series-1", execution_ns, "charged"],
    ["Rest of the batch", "series-6", batch_execution_ns - execution_ns, "free"],
  ];
  const bar = ([, colour, ns]) =>
    ns > 0 && h("span", { style: { flex: ns, background: `var(--${colour})` } });
  const key = ([name, colour, ns, cost]) =>
    h(
      "div",
      h("dt", swatch(colour), name),
      h("dd", h("strong", duration(ns)), " ", h("small", cost)),
    );
  return card(
    { title: "Where the time went" },
    h("div.timeline", phases.map(bar)),
    h("dl.phases", phases.map(key)),
  );
}

function particulars(receipt, { nameOf }) {
  const { invoice, key_id, batch_id } = receipt;
  const tokens = (number) => number !== null && count(number);
  return facts({
    Status: badge(receipt.status),
    "Time (UTC)": moment(receipt.created_at),
    Model: `${receipt.model}@${receipt.version}`,
    Device: receipt.device,
    Key: h("a", { href: to(["receipts"], { key: key_id }) }, nameOf(key_id)),
    "Input tokens": tokens(receipt.input_tokens),
    "From the cache": tokens(receipt.cached_tokens),
    "Output tokens": tokens(receipt.output_tokens),
    Invoice: may("admin")
      ? h("a", { href: to(["billing", invoice]) }, month(invoice))
      : month(invoice),
    Batch: batch_id && h("code", batch_id),
    Artifact: h("code", receipt.artifact),
  });
}
