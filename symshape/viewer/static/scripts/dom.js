// Making elements. Strings become text nodes, so a name from the model is never read as markup.

export const byId = (id) => document.getElementById(id);

/**
 * `element("p.note", {title: "…"}, "text", child)`. An attribute such as `onclick` adds a
 * listener. Attributes and children that are null or false are left out.
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) made.setAttribute(name, value);
  }
  fill(made, ...children);
  return made;
}

/** Replace an element's children. Arrays among them are flattened. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function button(selector, onclick, ...children) {
  return element(`button${selector}`, { type: "button", onclick }, ...children);
}
