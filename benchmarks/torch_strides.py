"""The strides of traced operators against eager torch, on torch's own table of sample inputs.

    python -m benchmarks.torch_strides [--count N] [NAME ...]

Each call runs on contiguous inputs, and on inputs whose axes lie in other orders in memory.
"""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter, defaultdict
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import symshape as ss

MAX_SAMPLES = 40


def orders_of(tensors: list[Any], variant: str, rng: random.Random) -> list[list[int]]:
    """For each tensor, its axes from the outermost in memory to the innermost."""
    orders = [list(range(x.dim())) for x in tensors]
    if variant == "channels last":
        return [[0, *order[2:], 1] if len(order) > 2 else order[::-1] for order in orders]
    return [rng.sample(order, len(order)) for order in orders] if variant == "random" else orders


def compare(operator: Any, arguments: Any, variant: str, rng: random.Random) -> tuple[str, str]:
    """A verdict, and what was compared."""
    leaves, structure = tree_flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    if any(leaves[i].layout != torch.strided for i in places):
        return "not traced", ""
    orders = orders_of([leaves[i] for i in places], variant, rng)
    pairs = zip(places, orders, strict=True)
    stored = [
        leaves[i].permute(order).clone(memory_format=torch.contiguous_format) for i, order in pairs
    ]
    strides: list[Any] = []

    def run(*tensors: Any) -> None:
        given = list(leaves)
        for place, order, x in zip(places, orders, tensors, strict=True):
            given[place] = x.permute([order.index(axis) for axis in range(x.dim())])
        args, kwargs = tree_unflatten(given, structure)
        results = [x for x in tree_leaves(operator(*args, **kwargs)) if torch.is_tensor(x)]
        strides.append([(x.shape, x.stride()) for x in results])

    try:
        run(*stored)
        is_unknown = bool(ss.trace(run, tuple(stored)).engine.diagnostics)
    except Exception:
        return "not traced", ""
    real, traced = strides[0], strides[-1]
    shown = (
        f"{[tuple(leaves[i].shape) for i in places]} in the orders {orders}: {real}, not {traced}"
    )
    if not all(type(n) is int for shape, steps in traced for n in (*shape, *steps)):
        return "not traced", shown
    if is_unknown:
        return "unknown", shown
    return "exact" if real[: len(traced)] == traced else "wrong", shown


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="as torch names them")
    parser.add_argument("--count", type=int, default=3, help="samples of each operator")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts: Counter[str] = Counter()
    names: dict[str, set[str]] = defaultdict(set)
    for info in op_db:
        if (args.names and info.name not in args.names) or not info.supports_dtype(
            torch.float32, "cpu"
        ):
            continue
        rng = random.Random(0)
        samples = list(itertools.islice(info.sample_inputs("cpu", torch.float32), MAX_SAMPLES))
        samples = [s for s in samples if getattr(s.input, "ndim", 2) > 1] or samples
        for sample in rng.sample(samples, min(args.count, len(samples))):
            for variant in ("contiguous", "channels last", "random"):
                arguments = (sample.input, *sample.args), sample.kwargs
                verdict, shown = compare(info.op, arguments, variant, rng)
                verdicts[verdict] += 1
                if verdict == "wrong" and info.name not in names[verdict]:
                    print(f"wrong: {info.name} on {shown}".replace("torch.Size", "")[:330])
                names[verdict].add(info.name)
    print("unknown for some inputs:", *sorted(names["unknown"]))
    print(dict(verdicts))
    return 1 if verdicts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
