// Lists that the API gives newest first, a page at a time.

import { changed } from "../address.js";
import { get } from "../api.js";
import { h } from "../dom.js";

const PAGE = 50;

/** The rows of the page that `query.before` names, and the links to its neighbours. */
export async function paged(path, query) {
  const found = await get(path, { ...query, limit: PAGE + 1 });
  const rows = found.slice(0, PAGE);
  const link = (title, before) =>
    h("a.button", { href: changed({ before }), onclick: toTop }, title);
  const links = [];
  if (query.before) links.push(link("Newest", null));
  if (found.length > PAGE) links.push(link("Older", rows.at(-1).id));
  return { rows, pager: links.length > 0 && h("nav.row.pager", { "aria-label": "Pages" }, links) };
}

function toTop() {
  document.getElementById("title").focus();
}
