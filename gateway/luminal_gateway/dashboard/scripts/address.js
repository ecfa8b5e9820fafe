// Where the reader is. The fragment holds the page and its filters, so every view has a link.

export function here() {
  const [, path, search] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return { path, query: Object.fromEntries(new URLSearchParams(search)) };
}

/** `to(["models", name], { version })`. */
export function to(segments, query = {}) {
  return `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/** This page, with some of its filters changed. */
export function changed(filters) {
  const { path, query } = here();
  return `#/${path}${queryString({ ...query, ...filters })}`;
}

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}
