// The search for legal sizes near illegal ones.

import { Evaluation } from "./model.js";

const STEPS_IN_A_ROW = 256; // sizes that are tried one by one, before the steps start to double
const MAX_JUMPS = 64; // from one goal's first solution to the next goal's
const FARTHEST = 1n << 70n; // steps
const MAX_CONTROLS = 4; // of one condition that are tried; more would bury the advice
const MAX_REPAIRS = 8; // other controls that one move of a slider may change

/** The first size from `value` on, in a direction, that is within a control's range and stride. */
export function firstOnStride({ low, high, step, remainder }, value, direction) {
  if (direction > 0n && low !== null && value < low) value = low;
  if (direction < 0n && high !== null && value > high) value = high;
  const gap = ((((remainder - value) * direction) % step) + step) % step;
  return value + gap * direction;
}

const isInRange = ({ low, high }, value) =>
  (low === null || value >= low) && (high === null || value <= high);

/**
 * A number of steps after which `holds` is true, or null if none is found. It is the least one,
 * unless it is beyond `STEPS_IN_A_ROW` and the condition changes more than once on the way.
 */
function stepsUntil(holds) {
  let failing = 0n;
  while (failing < STEPS_IN_A_ROW) if (holds(++failing)) return failing;
  let passing = 2n * failing;
  for (; !holds(passing); passing *= 2n) {
    if (passing > FARTHEST) return null;
    failing = passing;
  }
  while (passing - failing > 1n) {
    const middle = (failing + passing) / 2n;
    if (holds(middle)) passing = middle;
    else failing = middle;
  }
  return passing;
}

/** The nearest value in one direction that meets all conditions on a control, the rest held fixed. */
function neighbour(model, sizes, control, direction) {
  const goals = model.goals.filter((goal) => model.conditions[goal].uses.includes(control.index));
  const at = (value) => model.conditionsAt(sizes.with(control.index, value));
  const stride = control.step * direction;
  let value = firstOnStride(control, sizes[control.index] + direction, direction);
  for (let jumps = 0; jumps < MAX_JUMPS && isInRange(control, value); jumps++) {
    const holds = at(value);
    const unmet = goals.find((goal) => holds(goal) === false);
    if (unmet === undefined) return value;
    const steps = stepsUntil((count) => {
      const tried = value + count * stride;
      return !isInRange(control, tried) || at(tried)(unmet);
    });
    if (steps === null) return null;
    value += steps * stride;
  }
  return null;
}

/** The ways to change one of the sizes in the broken condition, as `{control, direction}`. */
function movesFor({ model, broken }) {
  return model.conditions[broken.condition].uses
    .map((index) => model.controls[index])
    .filter((control) => control.kind !== "float")
    .slice(0, MAX_CONTROLS)
    .flatMap((control) => [-1n, 1n].map((direction) => ({ control, direction })));
}

/** For each move that can mend the broken condition, the nearest size, as `{control, value}`. */
export function* nearestSizes(now, moves = movesFor(now)) {
  for (const { control, direction } of moves) {
    try {
      const value = neighbour(now.model, now.sizes, control, direction);
      if (value !== null) yield { control, value };
    } catch (error) {
      if (!(error instanceof RangeError)) throw error; // The search went past what a float holds.
    }
  }
}

/** The sizes after one control has moved, with the others that it is tied to moved along. */
export function withTiedSizes(model, sizes, moved, value) {
  const asked = sizes.with(moved.index, value);
  const direction = value > sizes[moved.index] ? 1n : -1n;
  // A size that the data decide yields first, and then one that can go the same way.
  const rank = (move) => (move.control.role === "data" ? 0 : move.direction === direction ? 1 : 2);
  let now = new Evaluation(model, asked);
  for (let repairs = 0; repairs < MAX_REPAIRS && now.broken; repairs++) {
    const moves = movesFor(now).filter(
      ({ control }) => control !== moved && control.kind !== "flag",
    );
    const [change] = nearestSizes(
      now,
      moves.sort((a, b) => rank(a) - rank(b)),
    );
    if (!change) break;
    now = new Evaluation(model, now.sizes.with(change.control.index, change.value));
  }
  return now.isLegal ? now.sizes : asked;
}
