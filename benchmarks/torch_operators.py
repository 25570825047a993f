"""The ATen adapters against torch's own table of sample inputs, which needs `expecttest`.

    python -m benchmarks.torch_operators [--count N] [--backward | --autocast] [NAME ...]

Each call that a sample makes is inferred with constant sizes and with a dim for every axis.
With `--backward`, the calls are those of autograd's two passes. With `--autocast`, they run under
autocast on the CPU, in mixed precisions.
"""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db

from tests.oracles.aten_calls import Call, backward, compare, record, under_autocast

DTYPES = (torch.float32, torch.int32, torch.bool, torch.bfloat16, torch.complex64)
MAX_SAMPLES = 200


def calls_of(info: Any, count: int) -> Iterator[Call]:
    """The calls of `count` samples in float32, and of a few in each other dtype."""
    for dtype in (dtype for dtype in DTYPES if info.supports_dtype(dtype, "cpu")):
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), MAX_SAMPLES))
        wanted = count if dtype == torch.float32 else 2
        for sample in random.Random(0).sample(samples, min(wanted, len(samples))):
            run = partial(info.op, sample.input, *sample.args, **sample.kwargs)
            for whole in (True, False):
                # Some need a GPU, or tensors that are not dense.
                with suppress(RuntimeError, TypeError, AssertionError):
                    yield from record(run, whole)


def training_calls_of(info: Any, count: int) -> Iterator[Call]:
    """The calls of the forward and backward passes of `count` samples."""
    if not (info.supports_autograd and info.supports_dtype(torch.float32, "cpu")):
        return
    made = info.sample_inputs("cpu", torch.float32, requires_grad=True)
    samples = list(itertools.islice(made, MAX_SAMPLES))
    for sample in random.Random(0).sample(samples, min(count, len(samples))):
        run = partial(info.op, sample.input, *sample.args, **sample.kwargs)
        with suppress(RuntimeError, TypeError, AssertionError):
            yield from record(partial(backward, run), whole=False)


def autocast_calls_of(info: Any, count: int) -> Iterator[Call]:
    for call in calls_of(info, count):
        yield from under_autocast(call, "cpu")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="as torch names them")
    parser.add_argument("--count", type=int, default=12, help="samples of each operator")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--backward", dest="calls", action="store_const", const=training_calls_of)
    modes.add_argument("--autocast", dest="calls", action="store_const", const=autocast_calls_of)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    verdicts: Counter[str] = Counter()
    seen, failed, without_rule = set(), Counter[Any](), set()
    for info in (info for info in op_db if not args.names or info.name in args.names):
        for call in (args.calls or calls_of)(info, args.count):
            if str(call) in seen:
                continue
            seen.add(str(call))
            for symbolic in (False, True):
                try:
                    verdict = compare(call, symbolic)
                except Exception as error:
                    verdict = "wrong" if isinstance(error, AssertionError) else "refused"
                    failed[call.target] += 1
                    if failed[call.target] <= 2:
                        print(f"{verdict}: {call}: {error!r}"[:420], flush=True)
                verdicts[verdict] += 1
                if verdict == "no rule":
                    without_rule.add(call.target._schema.name.removeprefix("aten::"))
    print("no rule:", *sorted(without_rule))
    print(dict(verdicts))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
