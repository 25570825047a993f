// The sizes and the chosen tensor in the URL's fragment, as in `#dim.seq=7&tensor=logits`.

import { valueText } from "./format.js";
import { parseValue } from "./model.js";

const DIM_PREFIX = "dim.";
const WRITE_DELAY = 150; // milliseconds; browsers limit how often a page may change its URL

/** What the fragment says. `ignored` lists its entries that mean nothing for this model. */
export function readLink(model) {
  const state = { sizes: [...model.start], tensor: null, ignored: [] };
  for (const [key, text] of new URLSearchParams(location.hash.slice(1))) {
    const control = model.controls.find(({ name }) => DIM_PREFIX + name === key);
    const value = control && parseValue(control, text);
    const tensor = key === "tensor" ? model.tensors.names.indexOf(text) : -1;
    if (value !== undefined) state.sizes[control.index] = value;
    else if (tensor >= 0) state.tensor = tensor;
    else state.ignored.push(`${key}=${text}`);
  }
  return state;
}

let pendingWrite;

export function writeLink(model, sizes, tensor) {
  clearTimeout(pendingWrite);
  if (location.protocol === "about:") return; // A page in a notebook has no URL of its own.
  pendingWrite = setTimeout(() => {
    const entries = new URLSearchParams();
    for (const control of model.controls) {
      const value = sizes[control.index];
      if (value != null) entries.set(DIM_PREFIX + control.name, valueText(control, value));
      else if (model.start[control.index] !== null) entries.set(DIM_PREFIX + control.name, "");
    }
    if (tensor !== null) entries.set("tensor", model.tensors.names[tensor]);
    history.replaceState(null, "", `#${entries}`);
  }, WRITE_DELAY);
}

/** Call `listener` when the user goes to another fragment. */
export function onLinkChange(listener) {
  addEventListener("hashchange", () => {
    clearTimeout(pendingWrite);
    listener();
  });
}
