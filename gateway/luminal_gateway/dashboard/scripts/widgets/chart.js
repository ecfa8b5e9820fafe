// A chart with its legend, and the same figures as a table for whoever prefers or needs one.

import { fill, h } from "../dom.js";
import { dollars, money } from "../money.js";
import { swatch } from "./marks.js";
import { plot } from "./plot.js";
import { number, table, text } from "./table.js";

/** How a chart of nano-dollars writes its values. Only the ticks of its axis are floats. */
export const IN_DOLLARS = {
  format: dollars,
  cell: money,
  tick: (height) => dollars(BigInt(Math.round(height))),
};

/**
 * `type` is "bar", which stacks, or "line". Each of the `series` has a name, a colour, and a value
 * or null for each of the `labels`. `format` writes a value, unless a `cell` or a `tick` does.
 */
export function chart(figure) {
  const picture = plot(figure);
  const view = h("div.chart-view", picture);
  const toggle = h("button.bare", { onclick: flip }, "Show table");

  function flip() {
    const wantsTable = picture.isConnected;
    fill(view, wantsTable ? tabulate(figure) : picture);
    fill(toggle, wantsTable ? "Show chart" : "Show table");
  }

  const legend = figure.series.map(({ name, colour }) => h("li", swatch(colour), name));
  return [view, h("div.chart-footer", h("ul.legend", legend), toggle)];
}

function tabulate({ label, axis = "Time (UTC)", labels, series, format, cell = format }) {
  const column = ({ name, values }) =>
    number(name, (index) => (values[index] === null ? "–" : cell(values[index])));
  const columns = [text(axis, (index) => labels[index]), ...series.map(column)];
  return table(label, columns, [...labels.keys()], { grid: true });
}
