// Who changed what, and who tried to.

import { h } from "../dom.js";
import { counted, moment } from "../format.js";
import { money } from "../money.js";
import { org } from "../session.js";
import { page } from "../widgets/layout.js";
import { badge } from "../widgets/marks.js";
import { paged } from "../widgets/paging.js";
import { empty } from "../widgets/states.js";
import { broad, table, text } from "../widgets/table.js";

const COLUMNS = [
  text("Action", (entry) => [
    h("span.sentence", entry.action.replaceAll("_", " ")),
    [" ", outcome(entry)],
    h("small", h("code", shown(entry.subject ?? entry.path))),
  ]),
  text("By", ({ actor }) => [actor.key_name ?? h("code", actor.key_id), h("small", actor.role)]),
  text("Time (UTC)", ({ created_at }) => moment(created_at)),
  broad(text("Details", details)),
];

export default async function audit({ query }) {
  const { rows, pager } = await paged("/api/audit", query);
  const nothing = empty("Nothing has changed yet", "Deploys, keys and caps will be listed here.");
  return page(
    { title: "Audit log", lead: "Every change, and every attempt that was refused." },
    h("div.card", rows.length ? table("Audit log", COLUMNS, rows) : nothing),
    pager,
  );
}

function outcome({ status }) {
  if (status === null) return badge("unfinished");
  return status >= 400 && badge("failed", `${status < 500 ? "refused" : "failed"}, ${status}`);
}

function details(entry) {
  const elsewhere = entry.org && entry.org !== org() && { org: entry.org };
  const given = Object.entries({ ...entry.details, ...elsewhere }).filter(isTelling);
  const items = given.map(([name, value]) => {
    const label = name.replace(/_?nanousd/, "").replaceAll("_", " ") || "amount";
    return h("li", h("span.quiet", label, " "), shown(value));
  });
  return items.length > 0 && h("ul.details", items);
}

/** A null is a field that was left out, except for a cap's limit, which it removes. */
function isTelling([name, value]) {
  return value !== null || name === "limit_nanousd";
}

/** In brief. `luminal audit --json` has each value whole. */
function shown(value) {
  if (typeof value === "bigint") return money(value);
  if (value === null) return "none";
  if (typeof value?.[0] === "object") return counted(value.length, "item");
  if (typeof value === "object") return JSON.stringify(value);
  return String(value).replace(/([0-9a-f]{12})[0-9a-f]{52}/, "$1…");
}
