// The frame around every page: the menu, the organisation, and who is signed in.

import { here, queryString, to } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { find, sections } from "./sections.js";
import { may, me, org, signOut } from "./session.js";
import { switchTheme } from "./theme.js";
import { field, iconButton, select } from "./widgets/controls.js";
import { ask } from "./widgets/forms.js";
import { icon } from "./widgets/icons.js";
import { brand } from "./widgets/layout.js";
import { notice } from "./widgets/states.js";

export async function shell(main) {
  const menu = h("div.menu", await organisation(), navigation(), account());
  const sidebar = h("header.sidebar", h("div", h("div.masthead", brand(), menuButton()), menu));
  const skip = h(
    "button.skip",
    { onclick: () => main.querySelector("h1")?.focus() },
    "Skip to page",
  );
  return h("div.shell", skip, sidebar, main);
}

/** Only a phone shows it. */
function menuButton() {
  const button = iconButton("menu", "Menu", () => {
    button.ariaExpanded = String(button.ariaExpanded === "false");
  });
  const close = () => (button.ariaExpanded = "false");
  addEventListener("hashchange", close);
  close();
  return button;
}

function navigation() {
  const links = new Map(
    sections().map(({ name, title }) => [name, h("a", { href: to([name]) }, icon(name), title)]),
  );
  function markCurrent() {
    const current = find(here().path).name;
    for (const [name, link] of links) link.ariaCurrent = name === current ? "page" : null;
  }
  addEventListener("hashchange", markCurrent);
  markCurrent();
  return h("nav", { "aria-label": "Sections" }, [...links.values()]);
}

async function organisation() {
  if (!may("operator")) {
    return h("div.organisation", h("small", "Organisation"), h("strong", me.org));
  }
  const options = (await get("/api/orgs")).map(({ name }) => [name, name]);
  function onchange({ target }) {
    const query = queryString({ org: target.value === me.org ? null : target.value });
    location.assign(location.pathname + query);
  }
  return field("Organisation", select({ name: "org", onchange }, options, org()));
}

function account() {
  const name = me.name ?? me.id;
  const leave = () => signOut().catch(stillSignedIn);
  return h(
    "div.account",
    h("div", h("strong", { title: name }, name), h("small", me.role)),
    iconButton("theme", "Switch between light and dark", switchTheme),
    iconButton("leave", "Sign out", leave),
  );
}

function stillSignedIn(error) {
  const options = { title: "You are still signed in", action: "Close", cancellable: false };
  ask(options, notice("bad", error.message));
}
