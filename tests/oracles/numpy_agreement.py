"""Count the random indices and chains of calls on which symshape and NumPy disagree.

Each case is built once on symbolic dims, then updated at several sizes, with 0 and 1 among them.
The shape and dtype of every line, and whether the case raises, must be as in NumPy.

    python -m tests.oracles.numpy_agreement --count 100000
"""

from __future__ import annotations

import argparse
import functools
import operator
import random
import traceback
import warnings
from collections import Counter
from typing import Any

import numpy as np

import symshape as ss
from tests.oracles.numpy_cases import Writer

KINDS = ("indices", "chains")
UPDATES = 4
UNKNOWN_RANK_SHARE = 0.05
MAX_RANK = 5
DATA_DEPENDENT = ("nonzero", "flatnonzero", "argwhere", "unique")
REFUSALS = (ValueError, IndexError, TypeError, ArithmeticError, DeprecationWarning)

compiled = functools.lru_cache(4096)(lambda line: compile(line, "<case>", "eval"))


def setitem(x: Any, index: Any, value: Any) -> Any:
    x = x.astype("f4")  # One bool takes any array of one element, for its truth.
    # NumPy refuses some scalars for their value, where it would cast an array.
    x[index] = value if hasattr(value, "shape") else 1
    return x


class Run:
    """Evaluates lines one after the other, and keeps each array in the order of its making."""

    def __init__(self, sizes: dict[str, Any], xp: Any) -> None:
        self.arrays: list[Any] = []
        self.names = sizes | {"np": np, "xp": xp, "operator": operator, "setitem": setitem}
        self.names |= {"T": self.tensor, "I": self.indices, "M": self.mask, "W": self.regular}
        self.names["masked"] = self.masked

    def step(self, line: str) -> None:
        self.names["x"] = x = self.wrap(eval(compiled(line), self.names))
        self.arrays.append(x)

    def mask(self, shape: Any) -> Any:
        return self.masked(self.tensor(shape, "?"))

    def masked(self, mask: Any) -> Any:
        self.arrays.append(np.flatnonzero(mask))  # An update needs to be told its size.
        return mask


class Concrete(Run):
    wrap = staticmethod(np.asarray)

    def __init__(self, sizes: dict[str, int], seed: int) -> None:
        super().__init__(sizes, np)
        self.seed = seed

    def tensor(self, shape: Any, dtype: str) -> Any:
        self.seed += 1
        counts = np.arange(self.seed, self.seed + np.prod(shape, dtype=int))
        return (counts % 3).astype(dtype).reshape(shape)

    def indices(self, shape: Any) -> Any:
        return np.zeros(shape, "i8")

    def regular(self, x: Any) -> Any:
        return np.broadcast_to(np.eye(*x.shape[-2:]) if x.ndim > 1 else 1, x.shape).astype(x.dtype)


class Symbolic(Run):
    def __init__(self) -> None:
        self.engine = ss.SymbolEngine()
        sizes = {name: self.engine.dim(name) for name in "nmk"}
        super().__init__(sizes, self.engine.tensor("seed", ()).__array_namespace__())

    def wrap(self, x: Any) -> Any:
        return x if isinstance(x, ss.Tensor) else self.names["xp"].asarray(x)

    def tensor(self, shape: Any, dtype: str) -> Any:
        return self.names["xp"].empty(shape, dtype)

    def indices(self, shape: Any) -> Any:
        return self.tensor(shape, "i8")

    def regular(self, x: Any) -> Any:
        return np.empty_like(x)

    def outcome(self, inputs: dict[str, Any], truths: list[Any]) -> list[Any]:
        """The shapes and dtypes after an update that takes data-dependent sizes from `truths`."""
        self.engine.update(inputs)
        found = []
        for tensor, truth in zip(self.arrays, truths, strict=False):
            shape = tensor.shape.to_value()
            # A data-dependent size may be unknown, or learned from what a later line needs.
            if shape is ss.ANY or ss.ANY in shape or tensor.name.startswith(DATA_DEPENDENT):
                self.engine.update({tensor.name: truth.shape})
                shape = truth.shape
            found.append((shape, truth.dtype if tensor.dtype is None else tensor.dtype))
        return found


def build(kind: str, rng: random.Random) -> tuple[list[str], Symbolic, Exception | None]:
    """Write a case and build it, up to the line that is refused if one is."""
    writer = Writer(rng, rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4]))
    lines = [f"T({writer.shape(writer.ndim)}, {writer.dtype()})"]
    run = Symbolic()
    run.step(lines[0])
    for _ in range(1 if kind == "indices" else rng.randint(2, 5)):
        rank = run.names["x"].ndim
        if not isinstance(rank, int) or rank > MAX_RANK:
            break
        writer = Writer(rng, rank)
        if kind == "chains":
            lines.append(writer.call())
        elif rng.random() < 0.8:
            lines.append(f"x[{writer.index()}]")
        else:
            lines.append(f"setitem(x, np.s_[{writer.index()}], T({writer.short()}, 'f4'))")
        kept = len(run.arrays)
        try:
            run.step(lines[-1])
        except REFUSALS as error:
            if kind == "indices" or rng.random() < 0.4:
                return lines, run, error
            del lines[-1], run.arrays[kept:]  # A refused line leaves the engine as it was.
    return lines, run, None


def without_rank(lines: list[str], dtype: Any) -> Symbolic | None:
    """The case on an input of unknown rank, unless its Python code needs that rank."""
    run = Symbolic()
    run.arrays.append(run.names.setdefault("x", run.engine.tensor("x", None, dtype)))
    try:
        for line in lines[1:]:
            run.step(line)
    except ss.UndecidedError:
        return None
    return run


def disagreement(kind: str, seed: int, tally: Counter[str]) -> str | None:
    """Run one case; describe how it differs from NumPy, if it does."""
    rng = random.Random(f"{kind} {seed}")
    lines, run, refusal = build(kind, rng)
    if refusal is None and rng.random() < UNKNOWN_RANK_SHARE:
        run = without_rank(lines, run.arrays[0].dtype) or run
    has_input = "x" in run.engine.tensors
    tally.update({"cases": 1, "refused at build": bool(refusal), "of unknown rank": has_input})
    tally["with an undetermined dtype"] += any(x.dtype is None for x in run.arrays)
    for update in range(UPDATES):
        choices = (0, 1, 1, 2) if update == 0 else (1, 2, 3, 4) if update == 1 else range(5)
        sizes = {name: rng.choice(choices) for name in "nmk"}
        truth = Concrete(sizes, seed)
        expected: Any
        try:
            for line in lines:
                truth.step(line)
            expected = [(array.shape, array.dtype) for array in truth.arrays]
        except REFUSALS as error:
            expected = error
        inputs = sizes | ({"x": truth.arrays[0].shape} if has_input else {})
        try:
            found = refusal or run.outcome(inputs, truth.arrays)
        except (ss.ShapeError, TypeError) as error:
            found = error
        raises = isinstance(expected, Exception)
        tally["updates that raise" if raises else "updates that run"] += 1
        if not (isinstance(found, Exception) if raises else found == expected):
            code = "; ".join(f"x = {line}" for line in lines)
            return f"{kind} {seed}: {code}\n  at {inputs}\n  NumPy: {expected!r}\n  ours: {found!r}"
    return None


def disagreements(kind: str, seeds: range, tally: Counter[str]) -> Any:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        # NumPy 1 only warns of these, and NumPy 2 refuses them.
        for message in ("Out of bound index", "Conversion of an array with ndim > 0"):
            warnings.filterwarnings("error", message, DeprecationWarning)
        for seed in seeds:
            try:
                found = disagreement(kind, seed, tally)
            except Exception as error:  # A crash counts too, and the run goes on.
                found = (
                    f"{kind} {seed}: crashed\n{traceback.format_exception(error)[-2]}  {error!r}"
                )
            if found:
                yield found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000, help="cases of each kind")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--kind", choices=KINDS, help="only this kind")
    args = parser.parse_args()
    total = 0
    for kind in [args.kind] if args.kind else KINDS:
        tally = Counter({"disagreements": 0})
        for found in disagreements(kind, range(args.first, args.first + args.count), tally):
            tally["disagreements"] += 1
            print(found, flush=True)
        print(f"{kind}: {', '.join(f'{n} {what}' for what, n in tally.items())}", flush=True)
        total += tally["disagreements"]
    return int(total > 0)


if __name__ == "__main__":
    raise SystemExit(main())
