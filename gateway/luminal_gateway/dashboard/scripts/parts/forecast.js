// The month's running total, and where its present pace leads.

import { sum } from "../money.js";
import { chart, IN_DOLLARS } from "../widgets/chart.js";
import { card } from "../widgets/layout.js";

/** A cap further above the forecast than this would flatten the rest of the chart. */
const CAP_IN_SIGHT = 4n;

export function forecastCard({ points, labels, forecast }, caps) {
  const today = points.findLastIndex(({ start }) => new Date(start) <= new Date());
  const charges = points.map((point) => point.charge_nanousd);
  const spent = charges.map((_, day) => (day > today ? null : sum(charges.slice(0, day + 1))));
  const ahead = spent.map((total, day) => (day === today ? total : null));
  const series = [
    { name: "Spent", colour: "series-1", values: spent },
    {
      name: "Forecast",
      colour: "series-6",
      values: ahead.with(-1, forecast.forecast_nanousd),
      dashed: true,
    },
    ...caps
      .filter(({ key_id, period }) => key_id === null && period === "month")
      .filter(({ limit_nanousd }) => limit_nanousd <= CAP_IN_SIGHT * forecast.forecast_nanousd)
      .map(({ set_by, limit_nanousd }) => ({
        name: set_by === "operator" ? "Operator's cap" : "Cap",
        colour: "bad",
        values: points.map(() => limit_nanousd),
        dashed: true,
      })),
  ];
  return card(
    { title: "This month", lead: "The running total, and its end at the recent pace" },
    chart({ type: "line", label: "The month's running total", labels, series, ...IN_DOLLARS }),
  );
}
