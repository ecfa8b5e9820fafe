// The organisation's API keys.

import { to } from "../address.js";
import { get, send } from "../api.js";
import { h } from "../dom.js";
import { date } from "../format.js";
import { stateOf } from "../keyring.js";
import { money } from "../money.js";
import { CAP_PERIODS, isUnbound } from "../parts/caps.js";
import { createKey } from "../parts/new-key.js";
import { may, me } from "../session.js";
import { segments } from "../widgets/controls.js";
import { ask } from "../widgets/forms.js";
import { icon } from "../widgets/icons.js";
import { page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { empty, notice } from "../widgets/states.js";
import { actions, number, table, text } from "../widgets/table.js";

const VIEWS = [
  ["", "Active"],
  ["all", "All"],
];

export default async function keys({ query, refresh }) {
  const [all, caps, usage] = await Promise.all([
    get("/api/keys"),
    get("/api/caps"),
    get("/api/usage"),
  ]);
  const shown = all.filter((key) => query.show === "all" || stateOf(key) === "active").toReversed();
  const onclick = async () => (await createKey()) && refresh();
  return page(
    {
      title: "API keys",
      lead: "Give each program a key of its own, with the weakest role that will do.",
      actions: [
        segments("show", "Show", VIEWS, query.show ?? ""),
        isUnbound(caps) &&
          h("button.primary", { id: "create-key", onclick }, icon("plus"), "Create key"),
      ],
    },
    h(
      "div.card",
      shown.length
        ? table("API keys", columns(caps, usage, refresh), shown)
        : empty(
            "No active keys",
            "Create one with the button above, or with `luminal keys create`.",
          ),
    ),
  );
}

function columns(caps, usage, refresh) {
  const spent = new Map(usage.groups.key.map(({ name, charge_nanousd }) => [name, charge_nanousd]));
  function limits({ id }) {
    const own = caps.filter(({ key_id }) => key_id === id);
    const limit = (cap) => h("div", money(cap.limit_nanousd), ` ${CAP_PERIODS[cap.period]}`);
    return own.length ? own.map(limit) : "–";
  }
  function revokeButton(key) {
    const onclick = async () => (await revoke(key)) && refresh();
    const attributes = { onclick, "aria-label": `Revoke ${key.name ?? key.id}` };
    return stateOf(key) === "active" && may(key.role) && h("button.bare.bad", attributes, "Revoke");
  }
  return [
    text("Key", ({ id, name }) => [
      name ?? "Unnamed",
      id === me.id && [" ", badge("you")],
      h("small", h("code", id)),
    ]),
    text("Role", ({ role, model }) => [role, model && h("small", `${model} only`)]),
    text("State", (key) => badge(stateOf(key))),
    text("Expires", ({ expires_at }) => (expires_at ? date(expires_at) : "Never")),
    number("Cap", limits),
    number("This month", ({ id }) =>
      h("a", { href: to(["receipts"], { key: id }) }, money(spent.get(id) ?? 0n)),
    ),
    actions(revokeButton),
  ];
}

function revoke({ id, name }) {
  const submit = () => send("DELETE", `/api/keys/${id}`);
  return ask(
    { title: "Revoke this key?", action: "Revoke key", tone: "bad", submit },
    h("p", h("strong", name ?? id), " stops working within seconds. This cannot be undone."),
    id === me.id && notice("warn", "You signed in with this key, and will be signed out."),
  );
}
