// Making elements. Strings become text nodes, so a name from the model is never read as markup.

export const byId = (id) => document.getElementById(id);

/**
 * `element("p.note", {title: "…"}, "text", child)`. An attribute such as `onclick` adds a
 * listener. Attributes and children that are null or false are left out.
 */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length > 0) made.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) made.setAttribute(name, value);
  }
  fill(made, ...children);
  return made;
}

const flattened = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Replace an element's children. Arrays among them are flattened. */
export function fill(parent, ...children) {
  parent.replaceChildren(...flattened(children));
}

/**
 * As `fill`, for strings and for elements that hold only a string. If the children are like the
 * last ones, only their text is changed, which spares the browser much work while a slider moves.
 */
export function refill(parent, ...children) {
  const parts = flattened(children);
  const nodes = [...parent.childNodes];
  const fits = (node, i) => node.nodeName === (parts[i].nodeName ?? "#text");
  if (nodes.length !== parts.length || !nodes.every(fits)) return fill(parent, parts);
  nodes.forEach((node, i) => {
    const [text, wanted] = [node.firstChild ?? node, parts[i].textContent ?? parts[i]];
    if (text.textContent !== wanted) text.textContent = wanted;
  });
}

export function button(selector, onclick, ...children) {
  return element(`button${selector}`, { type: "button", onclick }, ...children);
}
