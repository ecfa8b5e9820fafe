// Making a key, and showing its secret the one time that anyone can see it.

import { send } from "../api.js";
import { h } from "../dom.js";
import { date } from "../format.js";
import { parseDollars } from "../money.js";
import { isAtHome, may, me, org } from "../session.js";
import { field, select } from "../widgets/controls.js";
import { ask } from "../widgets/forms.js";
import { copyable, notice } from "../widgets/states.js";
import { capFields } from "./caps.js";

const ROLES = [
  ["inference", "Inference: calls models"],
  ["deploy", "Deploy: also deploys, and sees all usage"],
  ["admin", "Admin: also manages keys, caps and invoices"],
  ["operator", "Operator: runs the whole platform"],
];
const LIFETIMES_IN_DAYS = [1, 7, 30, 90, 365];

/** Gives whether one was made. */
export async function createKey() {
  const issued = await ask({ title: "Create a key", action: "Create key", submit }, fields());
  if (!issued) return false;
  await ask(
    { title: "Copy your new key", action: "Done", cancellable: false },
    copyable(issued.key),
    notice("warn", "It is shown this once. The platform keeps only its hash."),
  );
  return true;
}

function fields() {
  const input = (name, placeholder) =>
    h("input", { name, placeholder, maxlength: 100, autocomplete: "off" });
  const model = input("model", "Any");
  const onchange = ({ target }) => (model.disabled = target.value !== "inference");
  const roles = ROLES.filter(([role]) => may(role) && (role !== "operator" || isAtHome()));
  return [
    field("Name", input("name", "What will use it")),
    field("Role", select({ name: "role", onchange }, roles)),
    h("div.pair", field("Model", model), field("Expires", select({ name: "expiry" }, expiries()))),
    capFields(false),
  ];
}

/** No key outlives the one that makes it. */
function expiries() {
  const latest = me.expires_at ? new Date(me.expires_at) : Infinity;
  const sooner = LIFETIMES_IN_DAYS.map((days) => [days, new Date(Date.now() + days * 86_400_000)])
    .filter(([, end]) => end < latest)
    .map(([days, end]) => [end.toISOString(), days === 1 ? "In a day" : `In ${days} days`]);
  return [["", me.expires_at ? `With yours, ${date(me.expires_at)}` : "Never"], ...sooner];
}

function submit({ name, role, model, expiry, cap, period }) {
  return send("POST", "/api/keys", {
    org: org(),
    name: name || null,
    role,
    model: model || null,
    expires_at: expiry || null,
    ...(cap && { cap_nanousd: parseDollars(cap), cap_period: period }),
  });
}
