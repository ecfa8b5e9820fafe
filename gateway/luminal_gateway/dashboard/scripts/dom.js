// The one way that elements are made. A string is only ever a text node or an attribute's value.

/** `h("a.button", { href }, "Open")`. The attributes are optional, and `onclick` is a listener. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

/** Replace an element's children. Lists are flattened, and `condition && child` works. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** Like `fill`, and the focus moves to the new element with the old one's id or link. */
export function refill(element, ...children) {
  const name = (control) => control.id || control.getAttribute("href");
  const focused = element.contains(document.activeElement) && name(document.activeElement);
  fill(element, children);
  const controls = [...element.querySelectorAll("[id], [href]")];
  controls.find((control) => name(control) === focused)?.focus({ preventScroll: true });
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}
