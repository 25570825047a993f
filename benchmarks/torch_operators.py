"""The ATen adapters against torch's own table of sample inputs, which needs `expecttest`.

    python -m benchmarks.torch_operators [--count N] [--backward | --autocast] [NAME ...]

The calls are those that the samples and the error inputs make, and variants of them with other
dtypes and sizes. Each is run eagerly, and inferred with constant sizes and with a dim for every
axis. With `--backward`, the calls are those of autograd's two passes. With `--autocast`, they run
under autocast on the CPU, in mixed precisions.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import pickle
import random
import signal
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tests.oracles.aten_calls import Call, backward, hollow, judge, record, run, under_autocast
from tests.oracles.aten_variants import is_about_types, other_dtypes, other_sizes

DTYPES = (torch.float32, torch.int32, torch.bool, torch.bfloat16, torch.complex64)
MAX_SAMPLES = 40
VARIED_CALLS = 2  # for each overload
SECONDS_FOR_A_CALL = 20
FAULTS = ("wrong", "refused", "accepted")
# Torch runs some calls of these that the rules refuse. docs/torch.md gives the reasons.
REFUSED_ON_PURPOSE = """
    native_batch_norm _native_batch_norm_legit _batch_norm_with_update scaled_dot_product_attention
    gradient repeat_interleave pixel_unshuffle gather scatter_add tensordot conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d
"""


def dense_calls(
    info: Any, sample: Any, whole: bool, wrap: Callable[..., Any] = partial
) -> list[Call]:
    """The calls that a sample makes, with their data. The last one may have raised."""
    calls: list[Call] = []
    with suppress(Exception):
        function = wrap(partial(info.op, sample.input, *sample.args, **sample.kwargs))
        record(function, whole, calls, with_data=True)
    return [call for call in calls if all(map(is_plain, tree_leaves(call.arguments)))]


def is_plain(argument: object) -> bool:
    if isinstance(argument, torch.Tensor):
        return argument.layout == torch.strided and argument.device.type == "cpu"
    return not isinstance(argument, torch.Generator)


def some_samples(info: Any, dtype: torch.dtype, count: int, **options: bool) -> list[Any]:
    if not info.supports_dtype(dtype, "cpu"):
        return []
    samples = list(itertools.islice(info.sample_inputs("cpu", dtype, **options), MAX_SAMPLES))
    return random.Random(0).sample(samples, min(count, len(samples)))


def sample_calls(infos: list[Any], count: int, whole: bool) -> Iterator[Call]:
    """The calls of `count` samples in float32, and of one in each other dtype."""
    for info, dtype in itertools.product(infos, DTYPES):
        for sample in some_samples(info, dtype, count if dtype == torch.float32 else 1):
            yield from dense_calls(info, sample, whole)


def error_calls(infos: list[Any]) -> Iterator[Call]:
    for info in (info for info in infos if info.error_inputs_func):
        for error in info.error_inputs("cpu"):
            yield from dense_calls(info, error.sample_input, whole=True)[-1:]


def most_telling(calls: Iterable[Call]) -> Iterator[Call]:
    """For each overload, the calls that have the most tensors and axes, and no empty tensor."""

    def interest(call: Call) -> tuple[bool, bool, int, int]:
        tensors = [x for x in tree_leaves(call.arguments) if torch.is_tensor(x)]
        is_single = any(x.dtype == torch.float32 for x in tensors)
        axes = sum(min(x.ndim, 3) for x in tensors)
        return all(x.numel() for x in tensors), is_single, len(tensors), axes

    by_overload = defaultdict(dict[str, Call])
    for call in calls:
        if not call.error:
            by_overload[call.target][str(call)] = call
    for found in by_overload.values():
        yield from sorted(found.values(), key=interest, reverse=True)[:VARIED_CALLS]


def run_apart(trials: list[tuple[Any, Any]]) -> Iterator[Call]:
    """Run calls in a child process. One that crashes torch or hangs is left out."""

    def work(start: int, pipe: Any) -> None:
        for target, arguments in trials[start:]:
            signal.alarm(SECONDS_FOR_A_CALL)
            pipe.send_bytes(pickle.dumps(run(target, arguments)._replace(target=None)))

    done, context = 0, multiprocessing.get_context("fork")
    while done < len(trials):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=work, args=(done, writer))
        child.start()
        writer.close()
        with suppress(EOFError):
            while True:
                yield pickle.loads(reader.recv_bytes())._replace(target=trials[done][0])
                done += 1
        child.join()
        done += 1


def forward_groups(infos: list[Any], count: int) -> dict[str, Iterable[Call]]:
    whole = list(sample_calls(infos, count, whole=True))
    varied = list(most_telling(whole))

    def variants(vary: Callable[[Any], Iterable[Any]]) -> Iterator[Call]:
        return run_apart(
            [(call.target, other) for call in varied for other in vary(call.arguments)]
        )

    return {
        "samples": itertools.chain(whole, sample_calls(infos, count, whole=False)),
        "error inputs": error_calls(infos),
        "other dtypes": variants(other_dtypes),
        "other sizes": variants(other_sizes),
    }


def backward_groups(infos: list[Any], count: int) -> dict[str, Iterable[Call]]:
    calls = (
        call
        for info in infos
        if info.supports_autograd
        for sample in some_samples(info, torch.float32, count, requires_grad=True)
        for call in dense_calls(info, sample, False, lambda forward: partial(backward, forward))
    )
    return {"backward": calls}


def autocast_groups(infos: list[Any], count: int) -> dict[str, Iterable[Call]]:
    calls = (call for call in sample_calls(infos, count, whole=True) if not call.error)
    return {"autocast": (other for call in calls for other in under_autocast(call, "cpu"))}


def eager_results(args: argparse.Namespace) -> dict[str, list[Call]]:
    """The distinct calls of each group, from the cache if there is one."""
    if args.cache and args.cache.exists():
        return {
            group: [call._replace(target=attrgetter(call.target)(torch.ops)) for call in calls]
            for group, calls in pickle.loads(args.cache.read_bytes()).items()
        }
    from torch.testing._internal.common_methods_invocations import op_db  # It takes seconds.

    infos = [info for info in op_db if not args.names or info.name in args.names]
    groups = {
        group: [*{str(call): hollow(call) for call in calls}.values()]
        for group, calls in (args.groups or forward_groups)(infos, args.count).items()
    }
    if args.cache:
        named = {
            g: [c._replace(target=str(c.target)) for c in calls] for g, calls in groups.items()
        }
        args.cache.write_bytes(pickle.dumps(named))
    return groups


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="as torch names them")
    parser.add_argument("--count", type=int, default=4, help="samples of each operator")
    parser.add_argument("--cache", type=Path, help="a file that keeps the eager results")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--backward", dest="groups", action="store_const", const=backward_groups)
    modes.add_argument("--autocast", dest="groups", action="store_const", const=autocast_groups)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    faults, without_rule, totals = Counter[tuple[str, Any]](), set(), {}
    for group, calls in eager_results(args).items():
        totals[group] = verdicts = Counter[str]()
        for call in filter(is_about_types, calls):
            verdict, reason = judge(call, symbolic=False)
            if verdict not in FAULTS and group != "other dtypes":
                verdict, reason = judge(call, symbolic=True)
            verdicts[verdict] += 1
            if verdict == "no rule":
                without_rule.add(call.target._schema.name.removeprefix("aten::"))
            elif verdict in FAULTS:
                faults[verdict, call.target] += 1
                if faults[verdict, call.target] <= 2:
                    print(f"{verdict}: {call}: {reason!r}"[:420], flush=True)
    print("no rule:", *sorted(without_rule))
    for group, verdicts in totals.items():
        print(f"{group}: {dict(verdicts.most_common())}")
    excused = {("refused", name) for name in REFUSED_ON_PURPOSE.split()}
    found = {(verdict, target.overloadpacket.__name__) for verdict, target in faults}
    return int(any(verdict != "accepted" for verdict, _ in found - excused))


if __name__ == "__main__":
    sys.exit(main())
