// The sections of the menu, who is offered each, and the pages in it.
//
// A page is the module of that name in pages/, whose default export gives its element. That takes
// `{ query, signal, refresh, refreshIn }`, and then the parts of the path that stand for a `*`.

import { isAtHome, may } from "./session.js";

const SECTIONS = [
  { name: "overview", title: "Overview", pages: { "": "overview" } },
  { name: "traffic", title: "Traffic", pages: { "": "traffic" } },
  { name: "receipts", title: "Receipts", pages: { "": "receipts", "*": "receipt" } },
  { name: "billing", title: "Billing", role: "admin", pages: { "": "billing", "*": "invoice" } },
  {
    name: "models",
    title: "Models",
    private: true,
    pages: { "": "models", "*": "model", "*/*": "explanation" },
  },
  { name: "playground", title: "Playground", private: true, pages: { "": "playground" } },
  { name: "keys", title: "API keys", role: "admin", pages: { "": "keys" } },
  { name: "audit", title: "Audit log", role: "admin", pages: { "": "audit" } },
  { name: "fleet", title: "Fleet", role: "operator", pages: { "": "fleet" } },
];

/** Not even the operator may read or run another organisation's models. */
export function sections() {
  return SECTIONS.filter(
    (section) => may(section.role ?? "inference") && (isAtHome() || !section.private),
  );
}

/** What a path such as "models/chat/2" leads to. `page` is undefined if nothing does. */
export function find(path) {
  const [name, ...parts] = (path || "overview").split("/");
  const section = sections().find((section) => section.name === name);
  return { name, parts, page: section?.pages[parts.map(() => "*").join("/")] };
}
