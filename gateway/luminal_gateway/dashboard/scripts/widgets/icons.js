// Line drawings on a grid of 24 by 24.

const SVG = "http://www.w3.org/2000/svg";
const PATHS = {
  audit: "M12 3l8 3v6c0 4.5-3.2 7.8-8 9-4.8-1.2-8-4.5-8-9V6zM9 12l2 2 4-4",
  billing: "M3 7a2 2 0 012-2h14a2 2 0 012 2v10a2 2 0 01-2 2H5a2 2 0 01-2-2zM3 10h18M7 15h3",
  check: "M5 12.5l4.5 4.5L19 7.5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  fleet: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  keys: "M11 12.5a4.5 4.5 0 10.5.5L20 4.5M16.5 8l3 3",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
  menu: "M4 7h16M4 12h16M4 17h16",
  models: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  overview: "M4 4h7v9H4zM4 17h7v3H4zM15 4h5v4h-5zM15 12h5v8h-5z",
  playground: "M4 5h16v11h-9l-4 4v-4H4z",
  plus: "M12 5v14M5 12h14",
  print: "M7 8V4h10v4M7 17H4V8h16v9h-3M7 13h10v7H7z",
  receipts: "M6 3h12v18l-3-2-3 2-3-2-3 2zM9.5 8h5M9.5 12h5",
  remove: "M7 7l10 10M17 7L7 17",
  theme: "M12 4a8 8 0 100 16 8 8 0 000-16v16M12 9h7M12 15h7M12 12h8",
  traffic: "M3 12h4l3-7 4 14 3-7h4",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("class", "icon");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
