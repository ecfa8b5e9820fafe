// The parts of a page.

import { h } from "../dom.js";

/** `trail` is the way back: pairs of a title and an address. */
export function page({ title, lead, actions, trail }, ...content) {
  const links = trail?.map(([name, href]) => h("a", { href }, name));
  const heading = h(
    "div",
    links && h("nav.trail", { "aria-label": "Breadcrumb" }, links),
    h("h1", { id: "title", tabindex: -1 }, title),
    lead && h("p", lead),
  );
  return h("div.page", h("header", heading, actions && h("div.row", actions)), content);
}

export function card({ title, lead, actions }, ...content) {
  const heading = h("div", h("h2", title), lead && h("p", lead));
  const header = h("header", heading, actions && h("div.row", actions));
  return h("section.card", { "aria-label": title }, header, content);
}

/** A row of headline figures, each `[label, figure, note]`. */
export function stats(...figures) {
  const stat = ([label, figure, note]) =>
    h("div.card", h("dt", label), h("dd.figure", figure), h("dd", h("small", note)));
  return h("dl.stats", figures.map(stat));
}

/** Labels and their values. One with no value is left out. */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

export function brand() {
  const logo = h("img", { src: "/dashboard/icon.svg", alt: "", width: 26, height: 26 });
  return h("div.brand", logo, "Luminal Cloud");
}
