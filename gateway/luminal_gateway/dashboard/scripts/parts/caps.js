// Spending caps: how full each is, and setting or removing one.

import { send, url } from "../api.js";
import { h } from "../dom.js";
import { day, fraction } from "../format.js";
import { stateOf } from "../keyring.js";
import { money, parseDollars } from "../money.js";
import { may, me } from "../session.js";
import { field, iconButton, select } from "../widgets/controls.js";
import { ask } from "../widgets/forms.js";
import { card } from "../widgets/layout.js";
import { badge, gauge } from "../widgets/marks.js";
import { empty } from "../widgets/states.js";

export const CAP_PERIODS = { month: "a month", day: "a day", total: "in total" };
const NEARLY_FULL = 0.8;

/** A key with a cap may neither change caps nor make keys: either would be a way around it. */
export function isUnbound(caps) {
  return may("admin") && !caps.some(({ key_id }) => key_id === me.id);
}

export function capFields(required) {
  const placeholder = required ? "25.00" : "None";
  const amount = h("input", { name: "cap", inputmode: "decimal", placeholder, required });
  const period = select({ name: "period" }, Object.entries(CAP_PERIODS));
  return h("div.pair", field("Cap in dollars", amount), field("Period", period));
}

export function capsCard(caps, ring, refresh) {
  const ended = new Set(ring.keys.filter((key) => stateOf(key) !== "active").map(({ id }) => id));
  const owner = ({ key_id }) => (key_id === null ? "Organisation" : ring.nameOf(key_id));
  const mayRemove = ({ set_by }) => isUnbound(caps) && may(set_by);
  const entries = caps
    .filter(({ key_id }) => !ended.has(key_id))
    .map((cap) => {
      const remove = async () => (await removeCap(cap, owner(cap))) && refresh();
      const label = `Remove the cap of ${owner(cap)}`;
      return entry(cap, owner(cap), mayRemove(cap) && iconButton("remove", label, remove));
    });
  const onclick = async () => (await setCap(ring.keys)) && refresh();
  return card(
    {
      title: "Caps",
      actions: isUnbound(caps) && h("button", { id: "set-cap", onclick }, "Set a cap"),
    },
    entries.length
      ? h("ul.gauges", entries)
      : empty("No caps", "A cap is a hard limit: at it, requests are refused and streams stop."),
  );
}

function entry(cap, owner, remove) {
  const { limit_nanousd: limit, spent_nanousd: spent, period, resets_at, set_by } = cap;
  const isReached = spent >= limit;
  const part = isReached ? 1 : fraction(spent, limit);
  const colour = isReached ? "bad" : part >= NEARLY_FULL ? "series-3" : "series-2";
  const notes = [
    resets_at && `Resets on ${day(resets_at)}`,
    set_by === "operator" && "Set by the operator",
  ];
  return h(
    "li.gauged",
    h("div.row", h("strong", owner, " ", isReached && badge("reached")), remove),
    h("div", money(spent), h("span.quiet", " of ", money(limit), ` ${CAP_PERIODS[period]}`)),
    gauge(`The cap of ${owner}`, part, { colour }),
    h("small", notes.filter(Boolean).join(" · ")),
  );
}

function setCap(keys) {
  const others = keys.filter(
    (key) => stateOf(key) === "active" && key.id !== me.id && may(key.role),
  );
  const owners = [
    ["", "The whole organisation"],
    ...others.map(({ id, name }) => [id, name ? `${name} (${id})` : id]),
  ];
  function submit({ key, cap, period }) {
    const wanted = { key_id: key || null, limit_nanousd: parseDollars(cap), period };
    return send("POST", url("/api/caps"), wanted);
  }
  return ask(
    { title: "Set a cap", action: "Set cap", submit },
    field("Applies to", select({ name: "key" }, owners)),
    capFields(true),
  );
}

function removeCap({ key_id, period, set_by }, owner) {
  const wanted = { key_id, period, limit_nanousd: null, set_by: may("operator") ? set_by : null };
  const submit = () => send("POST", url("/api/caps"), wanted);
  return ask(
    { title: "Remove this cap?", action: "Remove cap", tone: "bad", submit },
    h("p", h("strong", owner), " can then spend past it."),
  );
}
