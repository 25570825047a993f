// Finding tensors by name, operator, dtype, dim or shape.

import { plainText, shapeFormula, shapeNow } from "./format.js";

export const PEAK_QUERY = "is:peak"; // the word that asks for the tensors at the memory's peak

// Spaces around punctuation do not matter, so "[batch, past + seq" is one word.
const compact = (text) => text.toLowerCase().replace(/\s*([,+\-*/%])\s*/g, "$1");

/** Whether a word is in a shape's text, other than inside a longer name or number. */
function hasWhole(text, word) {
  const joins = (a = "", b = "") => /^\w\w$/.test(a + b);
  for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
    if (!joins(text[at - 1], word[0]) && !joins(word.at(-1), text[at + word.length])) return true;
  }
  return false;
}

export class Search {
  #names;
  #formulas;

  constructor(model) {
    this.model = model;
  }

  /** The tensors that match every word of a query. `atPeak` lists those at the memory's peak. */
  find(query, now, atPeak) {
    const { model } = this;
    const { names, types } = model.tensors;
    this.#names ??= names.map((name, t) => compact(`${name} ${model.operatorOf(t)}`));
    this.#formulas ??= model.types.map((type) => compact(plainText(shapeFormula(model, type))));
    const values = model.types.map((type) => compact(plainText(shapeNow(now, type))));
    const words = compact(query).split(/\s+/).filter(Boolean);
    let found = words.includes(PEAK_QUERY) ? atPeak() : [...names.keys()];
    for (const word of words.filter((word) => word !== PEAK_QUERY)) {
      const shape = /^\d+([x×]\d+)+$/.test(word) ? word.replace(/[x×]/g, ",") : word;
      const typeMatches = model.types.map(
        ({ dtype }, type) =>
          dtype.startsWith(word) ||
          hasWhole(this.#formulas[type], shape) ||
          hasWhole(values[type], shape),
      );
      found = found.filter((t) => typeMatches[types[t]] || this.#names[t].includes(word));
    }
    return found.filter((tensor) => model.typeOf(tensor).sides.length > 0);
  }
}
