// Who changed what, and who tried to.

import { h } from "../dom.js";
import { moment } from "../format.js";
import { money } from "../money.js";
import { page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { paged } from "../widgets/paging.js";
import { empty } from "../widgets/states.js";
import { table, text } from "../widgets/table.js";

const COLUMNS = [
  text("Action", ({ action, subject, path }) => [
    h("div.sentence", action.replaceAll("_", " ")),
    h("small", h("code", subject ?? path)),
  ]),
  text("By", ({ actor }) => [actor.key_name ?? h("code", actor.key_id), h("small", actor.role)]),
  text("Time (UTC)", ({ created_at }) => moment(created_at)),
  text("Outcome", outcome),
  text("Details", details),
];

export default async function audit({ query }) {
  const { rows, pager } = await paged("/api/audit", query);
  const nothing = empty("Nothing has changed yet", "Deploys, keys and caps will all be listed here.");
  return page(
    { title: "Audit log", lead: "Every change, and every attempt that was refused." },
    h("div.card", rows.length ? table("Audit log", COLUMNS, rows) : nothing),
    pager,
  );
}

function outcome({ status }) {
  if (status === null) return badge("unfinished");
  if (status < 400) return badge("ok", "done");
  return badge("failed", `${status < 500 ? "refused" : "failed"}, ${status}`);
}

function details({ details }) {
  const given = Object.entries(details).filter(([, value]) => value !== null);
  const item = ([name, value]) => h("li", h("span.quiet", name.replace("_nanousd", ""), " "), shown(value));
  return given.length > 0 && h("ul.details", given.map(item));
}

function shown(value) {
  if (typeof value === "bigint") return money(value);
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
