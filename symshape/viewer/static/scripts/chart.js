// The chart of live memory over the steps, with the totals and the tensors at the peak.

import { button, byId, element, refill } from "./dom.js";
import { bytesText, clippedName, countText, flopsText, plural } from "./format.js";

const COLUMNS = 400; // Each shows the most that is live at any of its steps.
const LARGEST = 4; // tensors listed at the peak
const MEANING = "The graph’s own need, in its order, without a runtime’s fusion or workspace.";

/** The outline of the area under the chart, in a square of side 1. */
function areaPath({ live, peak }) {
  const columns = Math.min(COLUMNS, live.length);
  const highest = new Float64Array(columns);
  for (let step = 0; step < live.length; step++) {
    const column = Math.floor((step * columns) / live.length);
    highest[column] = Math.max(highest[column], Number(live[step]));
  }
  const edges = Array.from(highest, (bytes, column) => {
    const height = bytes / Number(peak) || 0;
    return `V${(1 - height).toFixed(3)}H${((column + 1) / columns).toFixed(4)}`;
  });
  return `M0 1${edges.join("")}V1Z`;
}

export class MemoryChart {
  #box = byId("chart");
  #memory = null;
  #largest = []; // a row for each of the largest tensors at the peak
  #step = null; // the step that the pointer or the keyboard is on

  /** `buffers` is null without a memory plan. `actions` has `choose(tensor)` and `listPeak()`. */
  constructor(model, buffers, actions) {
    this.model = model;
    this.buffers = buffers;
    this.actions = actions;
    byId("memory").classList.toggle("absent", !buffers);
    if (!buffers) {
      refill(byId("memory-note"), "This model has no memory plan.");
      return;
    }
    this.steps = buffers.stepCount;
    for (let count = 0; count < LARGEST; count++) {
      const row = { name: clippedName(""), size: element("span.bytes") };
      row.element = button(".tensor", () => actions.choose(row.tensor), row.name, row.size);
      byId("at-peak").append(row.element);
      this.#largest.push(row);
    }
    byId("list-peak").addEventListener("click", actions.listPeak);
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
    if (!this.buffers) return;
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
    const plan = this.buffers;
    if (!plan) return;
    const buffer = tensor === null ? -1 : plan.tensors.indexOf(tensor);
    const [start, stop] = buffer < 0 ? [0, 0] : [plan.starts[buffer], plan.stops[buffer]];
    byId("lifetime").setAttribute("x", start / this.steps);
    byId("lifetime").setAttribute("width", (stop - start) / this.steps);
  }

  #showTotals(now) {
    const { flops } = this.model;
    const { weights, unknownWeights } = this.buffers;
    const { peak = null, isBound, uncounted } = this.#memory ?? {};
    const show = (id, amount, format, isAtMost, isPartial) => {
      const known = amount !== null && `${isAtMost ? "≤ " : ""}${format(amount)}`;
      refill(byId(id), known ? `${known}${isPartial ? " + ?" : ""}` : now.isLegal ? "?" : "–");
      byId(id).title = known ? countText(amount) : "";
    };
    const exactFlops = now.value(flops?.total);
    show("peak", peak, bytesText, isBound, uncounted);
    show("weights", BigInt(weights), bytesText, false, unknownWeights);
    show(
      "flops",
      exactFlops ?? now.value(flops?.bound),
      flopsText,
      exactFlops === null,
      flops?.unknown,
    );
    const notes = [
      MEANING,
      isBound && "Open sizes count at their upper bounds.",
      uncounted > 0 && `It leaves out ${plural(uncounted, "tensor")} of unknown size.`,
      flops?.unknown > 0 && `The FLOPs leave out ${plural(flops.unknown, "node")}.`,
    ];
    refill(byId("memory-note"), notes.filter(Boolean).join(" "));
  }

  #showLargest() {
    const tensors = this.#memory?.atPeak() ?? [];
    byId("at-peak").hidden = tensors.length === 0;
    byId("list-peak").hidden = tensors.length <= LARGEST;
    refill(byId("list-peak"), `List all ${countText(tensors.length)}`);
    this.#largest.forEach((row, rank) => {
      row.element.hidden = rank >= tensors.length;
      if (row.element.hidden) return;
      row.tensor = tensors[rank].tensor;
      refill(row.name.firstChild, this.model.tensors.names[row.tensor]);
      refill(row.size, bytesText(tensors[rank].bytes));
    });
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
      refill(byId("readout"), "Memory is shown only at legal sizes.");
      return;
    }
    const shown = this.#step ?? memory.peakStep;
    const tensor = this.buffers.tensorAt(shown);
    const place = `step ${countText(shown + 1)} of ${countText(this.steps)}`;
    const name = tensor === null ? "" : `, with ${this.model.tensors.names[tensor]}`;
    const amount = `${memory.isBound ? "≤ " : ""}${bytesText(memory.live[shown])}`;
    const text = `${amount}${memory.uncounted > 0 ? " + ?" : ""} live at ${place}${name}`;
    byId("cursor").style.left = this.#position(shown);
    [this.#box.ariaValueNow, this.#box.ariaValueText] = [shown + 1, text];
    refill(byId("readout"), text);
  }

  #chooseAtStep() {
    const tensor = this.buffers.tensorAt(this.#step ?? this.#memory?.peakStep);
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
