// Small pictures of a state or a proportion.

import { h } from "../dom.js";
import { percent } from "../format.js";

const TONES = {
  good: ["ok", "ready", "active", "final"],
  busy: ["compiling", "optimizing", "draft", "leader", "you"],
  warn: ["cancelled", "expired", "draining"],
  bad: ["failed", "revoked", "reached"],
};

export function badge(state, label = state === "ok" ? "OK" : state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state));
  return h("span.badge", { class: tone }, label);
}

export function gauge(label, part, { colour = "series-1", role = "meter" } = {}) {
  const filled = 100 * Math.min(part, 1);
  const attributes = { role, "aria-label": label, "aria-valuenow": Math.round(filled) };
  const style = { width: `${filled}%`, background: `var(--${colour})` };
  return h("span.gauge", attributes, h("span", { style }));
}

export function share(part) {
  return h("span.share", gauge("Share", part), percent(part));
}

/** `colour` is a name in theme.css. */
export function swatch(colour) {
  return h("span.swatch", { style: { background: `var(--${colour})` } });
}
