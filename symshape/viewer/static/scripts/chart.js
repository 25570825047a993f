// The chart of live memory over the steps, with the totals and the tensors at the peak.

import { button, byId, element, fill } from "./dom.js";
import { bytesText, clippedName, countText, flopsText, plural } from "./format.js";
import { stepCount, tensorAt } from "./memory.js";

const COLUMNS = 400; // Each shows the most that is live at any of its steps.
const LARGEST = 4; // tensors listed at the peak
const MEANING = "The graph’s own need, in its order, without a runtime’s fusion or workspace.";

/** The outline of the area under the chart, in a square of side 1. */
function areaPath({ live, peak }) {
  const columns = Math.min(COLUMNS, live.length);
  const highest = new Array(columns).fill(0n);
  live.forEach((bytes, step) => {
    const column = Math.floor((step * columns) / live.length);
    if (bytes > highest[column]) highest[column] = bytes;
  });
  const edges = highest.map((bytes, column) => {
    const height = Number(bytes) / Number(peak) || 0;
    return `V${(1 - height).toFixed(3)}H${((column + 1) / columns).toFixed(4)}`;
  });
  return `M0 1${edges.join("")}V1Z`;
}

export class MemoryChart {
  #box = byId("chart");
  #memory = null;
  #step = null; // the step that the pointer or the keyboard is on

  /** `actions` has `choose(tensor)` and `listPeak()`. */
  constructor(model, actions) {
    this.model = model;
    this.actions = actions;
    byId("memory").classList.toggle("absent", !model.memory);
    if (!model.memory) return;
    this.steps = stepCount(model.memory);
    const box = this.#box;
    [box.ariaValueMin, box.ariaValueMax] = [1, this.steps];
    const follow = ({ clientX }) => {
      const { left, width } = box.getBoundingClientRect();
      this.#point(Math.floor(((clientX - left) / width) * this.steps));
    };
    box.addEventListener("pointermove", follow);
    box.addEventListener("pointerdown", follow);
    box.addEventListener("pointerleave", () => this.#point(null));
    box.addEventListener("blur", () => this.#point(null));
    box.addEventListener("click", () => this.#chooseAtStep());
    box.addEventListener("keydown", (event) => this.#onKey(event));
  }

  /** `memory` is the `LiveMemory` at these sizes, or null if there is none. */
  show(now, memory) {
    this.#memory = memory;
    this.#showTotals(now);
    byId("area").setAttribute("d", memory ? areaPath(memory) : "");
    byId("peak-mark").hidden = !memory;
    if (memory) byId("peak-mark").style.left = this.#position(memory.peakStep);
    this.#showLargest();
    this.#point(this.#step);
  }

  /** Shade the steps at which a tensor is live. */
  mark(tensor) {
    const plan = this.model.memory;
    if (!plan) return;
    const buffer = tensor === null ? -1 : plan.tensors.indexOf(tensor);
    const [start, stop] = buffer < 0 ? [0, 0] : [plan.starts[buffer], plan.stops[buffer]];
    byId("lifetime").setAttribute("x", start / this.steps);
    byId("lifetime").setAttribute("width", (stop - start) / this.steps);
  }

  #showTotals(now) {
    const { memory: plan, flops } = this.model;
    const memory = this.#memory;
    const total = (id, title, amount, format, isBound, isPartial) => {
      const known = amount !== null && `${isBound ? "≤ " : ""}${format(amount)}`;
      const text = known ? `${known}${isPartial ? " + ?" : ""}` : now.isLegal ? "?" : "–";
      const exact = amount !== null && countText(amount);
      return element(
        "div",
        {},
        element("dt", {}, title),
        element("dd", { id, title: exact }, text),
      );
    };
    const exactFlops = flops && now.value(flops.total);
    const count = exactFlops ?? (flops && now.value(flops.bound));
    fill(
      byId("totals"),
      total(
        "peak",
        "Peak memory",
        memory?.peak ?? null,
        bytesText,
        memory?.isBound,
        memory?.uncounted,
      ),
      plan &&
        total("weights", "Weights", BigInt(plan.weights), bytesText, false, plan.unknownWeights),
      total("flops", "FLOPs", count, flopsText, exactFlops === null, flops?.unknown),
    );
    const notes = [
      plan ? MEANING : "This model has no memory plan.",
      memory?.isBound && "Open sizes count at their upper bounds.",
      memory?.uncounted > 0 &&
        `It leaves out ${plural(memory.uncounted, "tensor")} of unknown size.`,
      flops?.unknown > 0 && `The FLOPs leave out ${plural(flops.unknown, "node")}.`,
    ];
    fill(byId("memory-note"), notes.filter(Boolean).join(" "));
  }

  #showLargest() {
    const { actions, model } = this;
    const tensors = this.#memory?.atPeak() ?? [];
    const rows = tensors.slice(0, LARGEST).map(({ tensor, bytes }) => {
      const name = clippedName(model.tensors.names[tensor]);
      const size = element("span.bytes", {}, bytesText(bytes));
      return button(".tensor", () => actions.choose(tensor), name, size);
    });
    const all = button(".link", actions.listPeak, `List all ${countText(tensors.length)}`);
    const title = element("h2", {}, "At the peak", tensors.length > LARGEST && all);
    fill(byId("at-peak"), this.#memory && title, rows);
  }

  #position(step) {
    return `${(100 * (step + 0.5)) / this.steps}%`;
  }

  /** Read out a step, or with null the peak. */
  #point(step) {
    const memory = this.#memory;
    this.#step = step === null ? null : Math.max(0, Math.min(step, this.steps - 1));
    byId("cursor").hidden = this.#step === null || !memory;
    if (!memory) {
      fill(byId("readout"), this.model.memory && "Memory is shown only at legal sizes.");
      return;
    }
    const shown = this.#step ?? memory.peakStep;
    const tensor = tensorAt(this.model.memory, shown);
    const place = `step ${countText(shown + 1)} of ${countText(this.steps)}`;
    const name = tensor === null ? "" : `, with ${this.model.tensors.names[tensor]}`;
    const text = `${bytesText(memory.live[shown])} live at ${place}${name}`;
    byId("cursor").style.left = this.#position(shown);
    [this.#box.ariaValueNow, this.#box.ariaValueText] = [shown + 1, text];
    fill(byId("readout"), text);
  }

  #chooseAtStep() {
    const tensor = tensorAt(this.model.memory, this.#step ?? this.#memory?.peakStep);
    if (tensor !== null) this.actions.choose(tensor);
  }

  #onKey(event) {
    const step = this.#step ?? this.#memory?.peakStep ?? 0;
    const page = Math.ceil(this.steps / 20);
    const targets = new Map([
      ["ArrowLeft", step - 1],
      ["ArrowRight", step + 1],
      ["PageDown", step - page],
      ["PageUp", step + page],
      ["Home", 0],
      ["End", this.steps],
    ]);
    if (event.key === "Enter") this.#chooseAtStep();
    else if (targets.has(event.key)) this.#point(targets.get(event.key));
    else return;
    event.preventDefault();
  }
}
