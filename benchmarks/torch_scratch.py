"""Planned memory against torch's allocator, on torch's own table of sample inputs.

    python -m benchmarks.torch_scratch [--count N] [NAME ...]

The samples are enlarged where the operator allows it. Each runs on contiguous and on permuted
inputs, in several dtypes, and with its backward pass if it has one.
"""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import symshape as ss
from tests.oracles.eager_memory import allocated_bytes

MAX_SAMPLES = 100
DTYPES = {torch.float32: 1, torch.bfloat16: 0.5, torch.int32: 0.25}  # and their share of samples


def enlarged(x: Any) -> Any:
    factor = 8 if x.dim() < 3 else 3 if x.dim() < 5 else 2
    return x.repeat([1 if size == 1 else factor for size in x.shape]) if x.dim() else x


def compare(operator: Any, arguments: Any, is_permuted: bool, grad: bool) -> tuple[str, str]:
    """A verdict, and what was compared."""
    leaves, structure = tree_flatten(arguments)
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def reordered(x: Any) -> Any:
        return x.permute([*range(x.dim())][::-1]) if is_permuted else x

    def run(*tensors: Any) -> Any:
        given = list(leaves)
        for place, x in zip(places, tensors, strict=True):
            is_trained = grad and x.is_floating_point()
            given[place] = reordered(x.detach().requires_grad_() if is_trained else x)
        args, kwargs = tree_unflatten(given, structure)
        results = [x for x in tree_leaves(operator(*args, **kwargs)) if torch.is_tensor(x)]
        return results[0].sum().backward() if grad else results

    for scale in (enlarged, torch.clone):
        try:
            inputs = [reordered(scale(leaves[i])).contiguous() for i in places]
            engine = ss.trace(run, tuple(inputs), grad=grad).engine
        except Exception:
            continue
        usage = ss.plan_memory(engine, mode="torch").usage()
        if usage.unknown:
            return "unknown", ""
        with suppress(RuntimeError, IndexError):  # Torch refuses the enlarged elements.
            taken = allocated_bytes(run, *inputs)
            shapes = [(*reordered(x).shape, x.dtype) for x in inputs]
            shown = f"{shapes}, {is_permuted=}, {grad=}: {usage.total} bytes for {taken}"
            return "covered" if taken <= usage.total else "too low", shown
    return "not traced", ""


def samples_of(info: Any, count: int) -> Iterator[Any]:
    for dtype, share in DTYPES.items():
        if info.supports_dtype(dtype, "cpu"):
            samples = list(itertools.islice(info.sample_inputs("cpu", dtype), MAX_SAMPLES))
            samples = [s for s in samples if getattr(s.input, "ndim", 2) > 1] or samples
            yield from random.Random(0).sample(samples, min(round(count * share), len(samples)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="as torch names them")
    parser.add_argument("--count", type=int, default=4, help="samples of each operator")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts: Counter[str] = Counter()
    names: dict[str, set[str]] = defaultdict(set)
    for info in (info for info in op_db if info.name in args.names or not args.names):
        for index, sample in enumerate(samples_of(info, args.count)):
            arguments = (sample.input, *sample.args), sample.kwargs
            for grad in {False, info.supports_autograd}:
                verdict, shown = compare(info.op, arguments, bool((index + grad) % 2), grad)
                verdicts[verdict] += 1
                if verdict == "too low":
                    print(f"too low: {info.name} on {shown}".replace("torch.", ""), flush=True)
                names[verdict].add(info.name)
    print("unknown for some inputs:", *sorted(names["unknown"]))
    print(dict(verdicts))
    return 1 if verdicts["too low"] else 0


if __name__ == "__main__":
    sys.exit(main())
