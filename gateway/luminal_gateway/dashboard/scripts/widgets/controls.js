// Buttons, filters and fields.

import { changed } from "../address.js";
import { h } from "../dom.js";
import { icon } from "./icons.js";

export function iconButton(name, label, onclick) {
  return h(
    "button.bare",
    { type: "button", "aria-label": label, title: label, onclick },
    icon(name),
  );
}

/** `options` are pairs of a value and its label. */
export function select(attributes, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", attributes, options.map(option));
}

/** A few links that set the filter `name` in the address. */
export function segments(name, label, options, chosen) {
  const link = ([value, text]) => {
    const [id, href] = [`${name}-${value}`, changed({ [name]: value, before: null })];
    return h("a", { id, href, "aria-current": value === chosen && "true" }, text);
  };
  return h("div.segments", { role: "group", "aria-label": label }, options.map(link));
}

/** The same for a longer list. */
export function filter(name, label, options, chosen) {
  const onchange = ({ target }) => location.assign(changed({ [name]: target.value, before: null }));
  return select({ id: `filter-${name}`, "aria-label": label, onchange }, options, chosen);
}

export function field(label, control, hint) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}
