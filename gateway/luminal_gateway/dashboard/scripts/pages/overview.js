// What was spent, on what, where the month is heading, and the caps.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, duration, fraction, month, percent } from "../format.js";
import { keyring } from "../keyring.js";
import { money, sum } from "../money.js";
import { capsCard } from "../parts/caps.js";
import { forecastCard } from "../parts/forecast.js";
import { noRequests } from "../parts/next-steps.js";
import { chosenPeriod, usageOver } from "../periods.js";
import { may, org } from "../session.js";
import { chart, IN_DOLLARS } from "../widgets/chart.js";
import { segments } from "../widgets/controls.js";
import { card, page, stats } from "../widgets/layout.js";
import { gauge } from "../widgets/marks.js";

const AXES = [
  ["model", "Model"],
  ["key", "Key"],
  ["device", "Device"],
];
const COLOURS = 6;

export default async function overview({ query, refresh }) {
  const period = chosenPeriod(query);
  const [axis] = AXES.find(([name]) => name === query.by) ?? AXES[0];
  const monthly = usageOver("month");
  const [usage, thisMonth, caps, ring] = await Promise.all([
    period.name === "month" ? monthly : usageOver(period.name),
    monthly,
    get("/api/caps"),
    keyring(),
  ]);
  const { total, forecast } = usage;
  const failed = total.failed_requests;
  const spenders = spendersBy(axis, usage, ring);
  const lead = `What ${may("deploy") ? org() : "this key"} has spent. Only execution is charged.`;
  const limits = capsCard(caps, ring, refresh);
  return page(
    { title: "Overview", lead, actions: period.picker },
    stats(
      ["Spend", money(total.charge_nanousd), period.title],
      ["Forecast", money(forecast.forecast_nanousd), `For ${month(forecast.month)}`],
      [
        "Requests",
        count(total.requests),
        failed ? `And ${count(failed)} that failed` : "None failed",
      ],
      ["Execution time", duration(total.execution_ns), "Queueing and loading are free"],
    ),
    spenders.length
      ? h("div.lopsided", spendCard(axis, usage, spenders), rankingCard(axis, usage, spenders))
      : h("div.card", noRequests()),
    forecast.forecast_nanousd ? h("div.lopsided", forecastCard(thisMonth, caps), limits) : limits,
  );
}

/** The largest first. Those that the colours do not reach are added up as the last. */
function spendersBy(axis, usage, ring) {
  const all = usage.spend[axis].map(({ name, charge_nanousd, points }) => ({
    name: axis === "key" ? ring.nameOf(name) : name,
    href: to(["receipts"], { [axis]: name, start: usage.start, end: usage.end }),
    total: charge_nanousd,
    values: points.map(BigInt),
  }));
  if (all.length > COLOURS) {
    const rest = all.splice(COLOURS - 1);
    all.push({
      name: `${rest.length} others`,
      total: sum(rest.map(({ total }) => total)),
      values: usage.points.map((_, index) => sum(rest.map(({ values }) => values[index]))),
    });
  }
  return all.map((spender, index) => ({ ...spender, colour: `series-${index + 1}` }));
}

function spendCard(axis, { step, labels }, series) {
  const actions = segments("by", "Split by", AXES, axis);
  return card(
    { title: "Spend over time", lead: `By the ${step}, in UTC`, actions },
    chart({ type: "bar", label: `Spend by ${axis}`, labels, series, ...IN_DOLLARS }),
  );
}

function rankingCard(axis, usage, spenders) {
  function entry({ name, href, total, colour }) {
    const part = fraction(total, usage.total.charge_nanousd);
    const title = h("span", href ? h("a", { href }, name) : name, " ", h("small", percent(part)));
    return h("li.gauged", h("div.row", title, money(total)), gauge(name, part, { colour }));
  }
  return card({ title: `By ${axis}` }, h("ol.gauges", spenders.map(entry)));
}
