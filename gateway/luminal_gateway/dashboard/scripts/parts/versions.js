// What the pages about models say of one version.

import { h } from "../dom.js";
import { money } from "../money.js";
import { badge, gauge } from "../widgets/marks.js";

const SECONDS_WHILE_COMPILING = 1;
const SECONDS_AT_REST = 10;

export const isCompiling = ({ state }) => state === "compiling" || state === "optimizing";

export function secondsUntilStale(versions) {
  return versions.some(isCompiling) ? SECONDS_WHILE_COMPILING : SECONDS_AT_REST;
}

export const devices = ({ builds }) => builds.map(({ device }) => device).join(", ");

export function state(version) {
  const { progress } = version;
  if (!progress || !isCompiling(version)) return badge(version.state);
  const bar = gauge(progress.stage, progress.fraction, { role: "progressbar" });
  return h("div.gauged", h("div", badge(version.state), " ", h("small", progress.stage)), bar);
}

/** Measured with a request alone in its batch. */
export function price({ quote }) {
  if (!quote) return "–";
  if (quote.window) {
    return [money(1000n * quote.window.charge_nanousd), h("small", "1,000 windows of sound")];
  }
  return quote.input
    ? [money(quote.alone.nanousd_per_million_tokens), h("small", "a million output tokens")]
    : [money(1000n * quote.alone.charge_nanousd), h("small", "a thousand requests")];
}
