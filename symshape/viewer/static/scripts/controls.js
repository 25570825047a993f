// The sliders, number fields and switches.

import { button, byId, element, fill } from "./dom.js";
import { PREMISES, parseValue } from "./model.js";
import { firstOnStride } from "./nearest.js";

const SECTIONS = [
  ["dim", "Dims", ""],
  ["value", "Flags and scalar inputs", ""],
  ["data", "Decided by the data", "Set one to suppose its value. An open one shows as “?”."],
];
const SHORT_SLIDER = 64n; // for a size that starts small, such as a batch
const LONG_SLIDER = 2048n;
const LONGEST_SLIDER = 1n << 50n; // A slider's position is a float.

/** One variable's row. A slider stays on the sizes' stride; the field takes any number. */
class ControlRow {
  #reach; // how far the slider goes, unless the model sets a lower limit

  constructor(control, start, actions) {
    const { name, kind, role } = control;
    const id = `control-${control.index}`;
    const set = (value) => actions.set(control, value);
    this.control = control;
    this.#reach = start !== null && start < 8 ? SHORT_SLIDER : LONG_SLIDER;
    if (kind === "flag") {
      const onchange = () => set(this.field.checked ? 1n : 0n);
      this.field = element("input", { id, type: "checkbox", role: "switch", onchange });
    } else {
      const oninput = () =>
        set(this.field.validity.badInput ? undefined : parseValue(control, this.field.value));
      const step = kind === "float" ? "any" : "1";
      const placeholder = role === "data" && "open";
      this.field = element("input", { id, type: "number", step, placeholder, oninput });
    }
    if (kind === "integer") {
      const oninput = () => actions.slide(control, BigInt(this.slider.valueAsNumber));
      const step = control.step;
      this.slider = element("input", { type: "range", step, "aria-label": name, oninput });
    }
    if (role === "data") {
      const reopen = () => {
        set(null);
        this.field.focus();
      };
      this.reopener = button(".reopen", reopen, "×");
      this.reopener.ariaLabel = this.reopener.title = `Leave ${name} open`;
    }
    const label = element("label", { for: id, title: name }, name);
    this.element = element("div.control", {}, label, this.reopener, this.field, this.slider);
  }

  show(now, isAtFault) {
    const { control, field } = this;
    const value = now.sizes[control.index];
    this.element.classList.toggle("open", value === null);
    field.ariaInvalid = isAtFault || value === undefined;
    if (this.reopener) this.reopener.hidden = value === null;
    if (control.kind === "flag") {
      field.checked = value === 1n;
      field.indeterminate = value === null;
    } else if (value !== undefined) {
      // Text that already means this value may be half typed, so it stays.
      const typed = field.validity.badInput ? undefined : parseValue(control, field.value);
      if (typed !== value) field.value = `${value ?? ""}`;
      if (this.slider) this.#showSlider(value, now.value(control.ceiling));
    }
  }

  #showSlider(value, ceiling) {
    const { control, slider } = this;
    const low = firstOnStride(control, control.low ?? 0n, 1n);
    while (this.#reach < LONGEST_SLIDER && (this.#reach < value || this.#reach < 8n * low)) {
      this.#reach *= 2n;
    }
    const limits = [ceiling ?? this.#reach, control.high ?? LONGEST_SLIDER, LONGEST_SLIDER];
    const high = limits.reduce((a, b) => (a < b ? a : b));
    for (const [name, number] of Object.entries({ min: low, max: high, value: value ?? low })) {
      if (slider[name] !== `${number}`) slider[name] = `${number}`;
    }
    const share = (slider.valueAsNumber - Number(low)) / Number(high - low);
    slider.style.setProperty("--filled", `${100 * (share || 0)}%`);
    slider.ariaValueText = `${value ?? "open"}`;
  }
}

export class Controls {
  /** `actions` has `set(control, value)`, and `slide(control, value, movesTied)`. */
  constructor(model, actions) {
    const movesTied = element("input", { id: "moves-tied", type: "checkbox", checked: "" });
    const slide = (control, value) =>
      actions.slide(control, value, movesTied.checked && control.role !== "data");
    this.rows = model.controls.map(
      (control) => new ControlRow(control, model.start[control.index], { ...actions, slide }),
    );
    const hasTies = model.summary.some((c) => model.conditions[c.condition].uses.length > 1);
    const option = element("label.option", {}, movesTied, "Sliders move tied sizes along");
    const sections = SECTIONS.map(([role, title, hint]) => {
      const rows = this.rows.filter((row) => row.control.role === role).map((row) => row.element);
      if (rows.length === 0) return null;
      const footer = role === "dim" && hasTies && option;
      return [element("h2", {}, title), hint && element("p.hint", {}, hint), rows, footer];
    });
    const none = [element("h2", {}, "Dims"), element("p.hint", {}, "Every size is fixed.")];
    fill(byId("controls"), this.rows.length > 0 ? sections : none);
  }

  show(now) {
    const atFault = now.broken ? now.model.conditions[now.broken.condition].uses : [];
    byId("sizes").classList.toggle("outside", PREMISES.includes(now.broken?.kind));
    for (const row of this.rows) row.show(now, atFault.includes(row.control.index));
  }
}
