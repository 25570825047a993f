// Numbers and shapes as people read them.

import { element } from "./dom.js";

const grouping = new Intl.NumberFormat("en");
export const countText = (count) => grouping.format(count);
export const plural = (count, noun) => `${countText(count)} ${noun}${count === 1 ? "" : "s"}`;

function scaled(amount, base, units) {
  let [number, power] = [Number(amount), 0];
  for (; number >= base && power < units.length - 1; power++) number /= base;
  const decimals = power === 0 || number >= 100 ? 0 : number >= 10 ? 1 : 2;
  return `${number.toFixed(decimals)} ${units[power]}`.trim();
}

export const bytesText = (bytes) =>
  scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]);
export const flopsText = (flops) => scaled(flops, 1000, ["", "k", "M", "G", "T", "P", "E"]);

export const valueText = (control, value) => `${control.kind === "flag" ? value === 1n : value}`;

/** A name without its scopes, and without the suffix that torch gives to a node's first output. */
export const shortName = (name) =>
  name.slice(name.lastIndexOf("/") + 1).replace(/_output_0$/, "") || name;

/** A name that wraps after its slashes. */
export const wrappingName = (name) => name.split(/(?<=.\/)/).map((part) => [part, element("wbr")]);

/** A name on one line. If it is too long it loses its start, since the ends of names differ most. */
export const clippedName = (name) => element("span.tail", {}, element("bdi", {}, name));

/** A list in brackets, in which the items at positions for which `varies` is true stand out. */
function bracketed(texts, varies) {
  const items = texts.map((text, i) => [i > 0 && ", ", varies(i) ? element("b", {}, text) : text]);
  return ["[", items, "]"];
}

/** The formulas at these positions of `model.values`, as a list. Null is an unknown size. */
export function formulaList(model, dims) {
  if (dims === null) return "unknown rank";
  const texts = dims.map((dim) => (dim === null ? "?" : model.values[dim].text));
  return bracketed(texts, (i) => model.varies(dims[i]));
}

/** The values of those formulas now. */
export function valueList(now, dims) {
  const texts = dims.map((dim) => `${now.value(dim) ?? "?"}`);
  return bracketed(texts, (i) => now.model.varies(dims[i]));
}

/** A type's shape as formulas. If its rank depends on a condition, each side is given. */
export function shapeFormula(model, type) {
  if (type.sides.length === 0) {
    return type.elements.length > 0 ? formulaList(model, type.elements) : "not a tensor";
  }
  return type.sides.map(({ condition, dims }, i) => [
    formulaList(model, dims),
    i < type.sides.length - 1 && ` if ${model.values[condition].text} else `,
  ]);
}

/** A type's shape now, or the reason why it has none. */
export function shapeNow(now, type) {
  if (!now.isLegal) return "–";
  if (type.sides.length === 0) return type.elements.length > 0 ? valueList(now, type.elements) : "";
  const side = now.sideOf(type);
  if (side === undefined) return "not run";
  return side?.dims ? valueList(now, side.dims) : "?";
}

/** The text of what the functions above return. */
export const plainText = (parts) => element("span", {}, parts).textContent;
