// Light or dark: the system's choice, until the reader makes another.

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const system = () => (systemIsDark.matches ? "dark" : "light");
const current = () => localStorage.getItem("theme") ?? system();

export function followTheme() {
  systemIsDark.addEventListener("change", apply);
  apply();
}

export function switchTheme() {
  const next = current() === "dark" ? "light" : "dark";
  if (next === system()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", next);
  apply();
}

/** The present value of a colour of theme.css. A canvas cannot look it up for itself. */
export function colour(name) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function apply() {
  document.documentElement.dataset.theme = current();
  dispatchEvent(new Event("themechange"));
}
