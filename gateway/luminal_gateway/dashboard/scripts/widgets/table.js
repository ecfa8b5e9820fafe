// A table from its columns. Each has a title, and a function from a row to its cell.

import { h } from "../dom.js";

export const text = (title, cell) => ({ title, cell, classes: [] });
export const number = (title, cell) => ({ title, cell, classes: ["number"] });
export const actions = (cell) => ({ cell, classes: ["number"] });

const marked = (name) => (column) => ({ ...column, classes: [...column.classes, name] });

/** A phone leaves out a minor column, and gives a broad one a line of its own. */
export const minor = marked("minor");
export const broad = marked("broad");

/** `footer` has rows of ready cells. With `grid`, it stays a grid on a phone, and scrolls. */
export function table(label, columns, rows, { footer = [], grid = false } = {}) {
  const heading = ({ title, classes }) =>
    h("th", { scope: "col", class: classes.join(" ") }, title ?? h("span.unseen", "Actions"));
  const line = ([first, ...others]) =>
    h(
      "tr",
      h("th", { scope: "row" }, first),
      columns.slice(1).map(({ title, classes }, index) => {
        return h("td", { class: classes.join(" "), "data-label": title }, others[index]);
      }),
    );
  const body = rows.map((row) => line(columns.map(({ cell }) => cell(row))));
  return h(
    "div.table",
    grid ? { class: "grid", tabindex: 0 } : { class: "records" },
    h(
      "table",
      { "aria-label": label },
      h("thead", h("tr", columns.map(heading))),
      h("tbody", body),
      h("tfoot", footer.map(line)),
    ),
  );
}
