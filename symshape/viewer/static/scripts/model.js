// The graph, and its values at some sizes. Nothing here touches the page.
//
// `contents.py` generates the data, and also the module "formulas.js", which is no file here.
// A tensor, a node, a type and a formula are each known by their position in a list:
//
//   controls    The variables that can be set. *Sizes* are an array with a value for each of them:
//               a BigInt, a Number for a float, or null for one that is left open.
//   values      The text of each result of `computeValues`, and the variables that it `uses`.
//   conditions  The same for `computeConditions`.
//   types       A dtype, its bits, the `sides` of a shape, and the sizes that a small tensor holds.
//   tensors     Columns of names, types and producing nodes; and the graph's inputs and outputs.
//   nodes       Columns of operators, labels and input tensors; and the engine's notes on some.
//   checks      The conditions under which the formulas hold. Only the first to fail has a meaning.
//   summary     The same conditions, minimized for reading. Each lists the checks behind it.
//   goals       The conditions that a search for legal sizes must meet: the results of `boundGoals`.

import { boundGoals, computeConditions, computeValues } from "./formulas.js";

// If a check of these kinds fails, the model may still run, but the formulas do not apply.
export const PREMISES = ["case", "limit", "guard"];

export class Model {
  constructor(data) {
    Object.assign(this, data);
    this.definitions = new Map(data.definitions);
    this.notes = new Map(data.nodes.notes);
    this.controls = data.controls.map((control, index) => {
      const integers = ["low", "high", "step", "remainder"].map((key) => [
        key,
        control[key] == null ? null : BigInt(control[key]),
      ]);
      return { ...control, ...Object.fromEntries(integers), index };
    });
    this.start = this.controls.map((control) => parseValue(control, control.start ?? "") ?? null);
    this.made = data.nodes.operators.map(() => []); // the tensors that each node makes
    this.readers = data.tensors.names.map(() => []); // the nodes that read each tensor
    data.tensors.nodes.forEach((node, tensor) => this.made[node]?.push(tensor));
    data.nodes.inputs.forEach((inputs, node) => inputs.forEach((t) => this.readers[t].push(node)));
    this.inputSet = new Set(data.tensors.inputs);
  }

  typeOf(tensor) {
    return this.types[this.tensors.types[tensor]];
  }

  /** The operator that makes a tensor, or else what kind of tensor it is. */
  operatorOf(tensor) {
    const node = this.tensors.nodes[tensor];
    if (node !== null) return this.nodes.operators[node];
    return this.inputSet.has(tensor) ? "input" : "constant";
  }

  varies(formula) {
    return formula === null || this.values[formula].uses.length > 0;
  }

  /** The truth of each condition at some sizes. It is null if it uses a size that is open. */
  conditionsAt(sizes) {
    const truths = computeConditions(this.#parameters(sizes));
    return (index) => (isOpen(this.conditions[index], sizes) ? null : truths[index]);
  }

  /** Whether it is certain that no size of a control from `low` to `high` meets its conditions. */
  excludes(sizes, control, low, high) {
    const intervals = this.#parameters(sizes).map((value) => [value, value]);
    return boundGoals(intervals.with(control.index, [low, high])).some(([, mayHold], index) => {
      const goal = this.conditions[this.goals[index]];
      return !mayHold && goal.uses.includes(control.index) && !isOpen(goal, sizes);
    });
  }

  valuesAt(sizes) {
    const results = computeValues(this.#parameters(sizes));
    return results.map((result, index) => (isOpen(this.values[index], sizes) ? null : result));
  }

  // An open variable is passed as 0, and the results that use it are thrown away.
  #parameters(sizes) {
    return this.isFloat.map((isFloat, index) => sizes[index] ?? (isFloat ? 0 : 0n));
  }
}

const isOpen = (formula, sizes) => formula.uses.some((variable) => sizes[variable] == null);

/** The value that some text gives a control: null to leave it open, undefined if it is no value. */
export function parseValue(control, text) {
  const word = text.trim().toLowerCase();
  if (word === "") return control.role === "data" ? null : undefined;
  if (control.kind === "flag") {
    return ["1", "true"].includes(word) ? 1n : ["0", "false"].includes(word) ? 0n : undefined;
  }
  if (control.kind === "float") return Number.isFinite(Number(word)) ? Number(word) : undefined;
  if (/^[-+]?\d{1,40}$/.test(word)) return BigInt(word);
  const isExponential = /^[-+]?\d+(\.\d*)?e\d+$/.test(word) && Number.isSafeInteger(Number(word));
  return isExponential ? BigInt(Number(word)) : undefined;
}

/**
 * The graph at some sizes. If they are not legal, it has no values, and one of these says why:
 * `broken` is a check that fails, `isUndecided` tells that one depends on how a power is rounded,
 * and `problem` is a sentence about any other cause.
 */
export class Evaluation {
  broken = null;
  isUndecided = false;
  problem = "";
  holds = () => null;
  #values = null;

  constructor(model, sizes) {
    this.model = model;
    this.sizes = sizes;
    const unset = model.controls.find((control) => sizes[control.index] === undefined);
    if (unset) {
      this.problem = `${unset.name} needs a ${unset.kind === "float" ? "" : "whole "}number`;
      return;
    }
    try {
      this.holds = model.conditionsAt(sizes);
      const unmet = model.checks.find(
        ({ condition }) => !this.holds(condition) && !isOpen(model.conditions[condition], sizes),
      );
      if (!unmet) this.#values = model.valuesAt(sizes);
      else if (this.#fails(unmet)) this.broken = this.#readable(unmet);
      else this.isUndecided = true;
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      this.problem = `These sizes leave a formula without a value: ${error.message}`;
    }
  }

  get isLegal() {
    return this.#values !== null;
  }

  /** A formula's value, or null if it is not known. */
  value(formula) {
    return this.#values?.[formula] ?? null;
  }

  /** The side of a type that holds now: undefined if the tensor does not exist, null if unknown. */
  sideOf({ sides }) {
    const possible = sides.filter((side) => this.value(side.condition) !== false);
    if (possible.length !== 1) return possible.length === 0 ? undefined : null;
    // In a branch that the data may not take, a size is negative where the branch cannot run.
    return possible[0].dims?.some((dim) => this.value(dim) < 0n) ? null : possible[0];
  }

  /** The bytes of a tensor of this type, or null if they are not known exactly. */
  bytesOf(type) {
    if (!this.isLegal || type.bits === null) return null;
    const side = this.sideOf(type);
    if (side === undefined) return 0n;
    const sizes = side?.dims?.map((dim) => this.value(dim));
    if (!sizes || sizes.includes(null) || this.value(side.condition) === null) return null;
    return (sizes.reduce((bits, size) => bits * size, BigInt(type.bits)) + 7n) / 8n;
  }

  #fails(check) {
    return this.holds(check.condition) === false;
  }

  /** The minimized condition behind a failed check, with the cause of the first check that fails. */
  #readable(failed) {
    const { checks, summary } = this.model;
    const isPremise = (check) => PREMISES.includes(check.kind);
    // A constraint was minimized under the premises, so it says nothing where one is broken.
    const premisesHold = !checks.some((check) => isPremise(check) && this.#fails(check));
    const minimal = summary.find((check) => {
      if (!this.#fails(check)) return false;
      if (isPremise(failed)) return check.sources.some((source) => checks[source] === failed);
      return premisesHold && !isPremise(check) && ["constraint", "size"].includes(failed.kind);
    });
    if (!minimal) return failed;
    const source = minimal.sources.map((index) => checks[index]).find((c) => this.#fails(c));
    return { ...(source ?? minimal), condition: minimal.condition };
  }
}
