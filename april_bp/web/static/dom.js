// Builds elements. A string always becomes a text node, so no user's text is ever markup.

/** el("a.small", {href, onclick}, "text", child): the attributes may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replace the children. What is false, null or empty is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child));
  return element;
}

/** Fill an element only if `key` has changed, which keeps the focus and selections inside it. */
export function refill(element, key, children) {
  const text = JSON.stringify(key);
  if (element.filledFor !== text) fill(element, children());
  element.filledFor = text;
}

export const button = (selector, label, onclick, attributes) =>
  el(`button${selector}`, { type: "button", onclick, ...attributes }, label);

/** `options` are [value, label] pairs. */
export function select(options, value, attributes = {}) {
  const element = el(
    "select",
    attributes,
    options.map(([key, label]) => new Option(label, key)),
  );
  element.value = value;
  return element;
}

export function link(page, parameters = {}) {
  const query = new URLSearchParams(parameters).toString();
  return `#/${page}${query && "?"}${query}`;
}
