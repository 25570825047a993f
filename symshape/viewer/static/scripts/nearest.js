// The search for legal sizes near illegal ones.

import { Evaluation } from "./model.js";

const MAX_TESTS = 2048; // stretches of sizes that one search may test
const LONGEST_STRETCH = 1n << 140n; // steps; no field takes a size that is so far away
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
 * The nearest value in one direction that meets all conditions on a control, the rest held fixed.
 * It passes only over stretches that are proven illegal, and gives null if it runs out of tests.
 */
function neighbour(model, sizes, control, direction) {
  const stride = control.step * direction;
  let value = firstOnStride(control, sizes[control.index] + direction, direction);
  let steps = 1n;
  for (let tests = 0; tests < MAX_TESTS && steps < LONGEST_STRETCH; tests++) {
    if (!isInRange(control, value)) break;
    const last = value + (steps - 1n) * stride;
    const [low, high] = direction > 0n ? [value, last] : [last, value];
    if (model.excludes(sizes, control, low, high)) [value, steps] = [last + stride, 2n * steps];
    else if (steps === 1n) return value;
    else steps /= 2n;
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
