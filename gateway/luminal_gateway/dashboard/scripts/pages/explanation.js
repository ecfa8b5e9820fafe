// The report of `luminal explain`: what the compiler chose for a version, kernel by kernel.

import { to } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { count, counted, duration, fraction } from "../format.js";
import { chart } from "../widgets/chart.js";
import { filter } from "../widgets/controls.js";
import { icon } from "../widgets/icons.js";
import { card, facts, page, stats } from "../widgets/layout.js";
import { share } from "../widgets/marks.js";
import { minor, number, table, text } from "../widgets/table.js";

const SAMPLES = 40;

const timeOf = (kernel) => kernel.ns ?? kernel.estimated_ns;
const sizesOf = ({ graph, sizes }) =>
  listed(sizes, " = ") || (graph === "encoder" ? "The encoder" : "Fixed sizes");

export default async function explanation({ query, signal }, name, version) {
  const reference = `${name}@${version}`;
  const { report, html } = await get(
    `/api/deployments/${encodeURIComponent(reference)}/explanation`,
  );
  const plan = report.plans[Number(query.plan)] ?? report.plans[0];
  const total = plan.kernels.reduce((ns, kernel) => ns + timeOf(kernel), 0);
  const plans = report.plans.map((each, index) => [String(index), sizesOf(each)]);
  return page(
    {
      title: `Explain ${reference}`,
      lead: `What the compiler chose for ${report.device}.`,
      trail: [
        ["Models", to(["models"])],
        [name, to(["models", name])],
      ],
      actions: [
        plans.length > 1 && filter("plan", "Sizes", plans, query.plan),
        download(html, reference, signal),
      ],
    },
    headlines(report, plan, total),
    plan.history.length > 1 && searchCard(plan.history, total),
    card(
      { title: "Kernels", lead: "The slowest first. Open one for its rules and schedule." },
      kernels(plan, total),
    ),
  );
}

function headlines({ measured, budget, trials, search_seconds, error, fast }, plan, total) {
  const gain = plan.history.length ? `${(1 / plan.history.at(-1)[1]).toFixed(2)}×` : "None";
  const search = `${counted(trials, "schedule")} timed in ${Math.round(search_seconds)} s`;
  const formats = fast && listed(fast.formats, " × ");
  return stats(
    [measured ? "Time of a call" : "Estimated time", duration(total), sizesOf(plan)],
    ["Gain of the search", gain, budget ? search : "Deployed with no budget"],
    ["Precision", formats ? "Fast" : "Exact", formats || "The graph's own arithmetic"],
    [
      "Error",
      error === 0 ? "None" : (error?.toExponential(1) ?? "Not measured"),
      "Against the reference interpreter",
    ],
  );
}

/** `history` has the seconds of each gain, and the time then as a share of the default's. */
function searchCard(history, total) {
  const [end, final] = history.at(-1);
  const seconds = Array.from({ length: SAMPLES + 1 }, (_, index) => end * (index / SAMPLES));
  const best = (second) => (total / final) * history.findLast(([at]) => at <= second)[1];
  return card(
    { title: "Search", lead: "The best time so far" },
    chart({
      type: "line",
      label: "The best time over the search",
      axis: "Into the search",
      labels: seconds.map((second) => `${second.toFixed(1)} s`),
      series: [{ name: "Time of a call", colour: "series-1", values: seconds.map(best) }],
      format: duration,
    }),
  );
}

function kernels(plan, total) {
  const columns = [
    text("Kernel", choices),
    number("Time", (kernel) => duration(timeOf(kernel))),
    number("Share", (kernel) => share(fraction(timeOf(kernel), total))),
    minor(number("Runs", ({ launches }) => count(launches))),
    minor(number("GFLOP/s", (kernel) => fraction(kernel.flops, timeOf(kernel)).toFixed(1))),
    minor(number("GB/s", (kernel) => fraction(kernel.nbytes, timeOf(kernel)).toFixed(1))),
  ];
  return table(
    "Kernels",
    columns,
    plan.kernels.toSorted((a, b) => timeOf(b) - timeOf(a)),
  );
}

function choices({ title, rules, schedule, resources }) {
  return h(
    "details.kernel",
    h("summary", title),
    facts({
      Rules: rules.join(", ") || "None",
      Schedule: listed(schedule, " "),
      Uses: resources && `${resources.threads} threads of ${resources.registers} registers`,
      "Tensor cores": resources?.tensor_cores,
    }),
  );
}

/** The whole report, with each kernel's source. Its type keeps a browser from showing it here. */
function download(html, reference, signal) {
  const href = URL.createObjectURL(new Blob([html], { type: "application/octet-stream" }));
  signal.addEventListener("abort", () => URL.revokeObjectURL(href));
  return h("a.button", { href, download: `${reference}.html` }, icon("download"), "With sources");
}

function listed(values, between) {
  return Object.entries(values)
    .map((pair) => pair.join(between))
    .join(", ");
}
