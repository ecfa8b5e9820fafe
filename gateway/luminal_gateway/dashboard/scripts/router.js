// Shows the page that the address names, and keeps the focus where a keyboard's user expects it.

import { here } from "./address.js";
import { fill, refill } from "./dom.js";
import { find } from "./sections.js";
import { page } from "./widgets/layout.js";
import { empty, failure, loading } from "./widgets/states.js";

export function route(main) {
  let leaving, shownPath;

  async function show({ quietly = false } = {}) {
    leaving?.abort();
    leaving = new AbortController();
    const { signal } = leaving;
    const { path, query } = here();
    if (path !== shownPath) fill(main, loading());
    main.ariaBusy = String(!quietly);
    const refresh = () => show();
    const refreshIn = (seconds) => later(seconds, signal, () => show({ quietly: true }));
    const content = await build(path, { query, signal, refresh, refreshIn });
    if (signal.aborted) return;
    refill(main, content);
    main.ariaBusy = "false";
    const title = main.querySelector("h1");
    document.title = `${title.textContent} · Luminal Cloud`;
    if (shownPath !== undefined && path !== shownPath) {
      title.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    shownPath = path;
  }

  addEventListener("hashchange", () => show());
  show();
}

async function build(path, visit) {
  const found = find(path);
  if (!found.page) {
    const advice = "The address is wrong, or your key's role does not reach that far.";
    return page({ title: "No such page" }, empty("There is nothing here", advice));
  }
  try {
    const { default: render } = await import(`./pages/${found.page}.js`);
    return await render(visit, ...found.parts.map(decodeURIComponent));
  } catch (error) {
    return page({ title: "This page did not load" }, failure(error, visit.refresh));
  }
}

/** Unless the reader has left by then. A tab that is hidden draws no frames, and so waits. */
function later(seconds, signal, action) {
  setTimeout(() => requestAnimationFrame(() => signal.aborted || action()), 1000 * seconds);
}
