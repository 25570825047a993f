"""Exactness and speed of `from_torch` on architectures from transformers and diffusers.

    python -m benchmarks.torch_export [--cache FOLDER] [--joint] [NAME ...]

Each is exported with dynamic sizes, and read before and after `run_decompositions()` with the
`meta` fallback off. Every node's shape and dtype is compared with eager execution at four sizes.
Each time is the best of a few runs, all of which start from new symbols. With `--joint`, the
graph is that of a training step: the forward pass to a loss, and the backward pass.
"""

from __future__ import annotations

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.export.experimental import _export_forward_backward
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.utils._pytree import tree_leaves

import symshape as ss
from benchmarks.timing import seconds
from benchmarks.torch_models import CASES, Case
from tests.oracles.eager_torch import arguments, score


def programs(name: str, case: Case, cache: Path | None) -> Iterator[tuple[str, Any]]:
    """The program as exported, and in Core ATen."""
    program = None
    for label in (name, f"{name}-core"):
        path = cache and cache / f"{label}.pt2"
        if path and path.exists():
            program = torch.export.load(path)
        else:
            if program is None:
                inputs = case.inputs(*case.sizes[0])
                program = torch.export.export(case.module, inputs, dynamic_shapes=(case.dynamic,))
            else:
                program = program.run_decompositions()
            if path:
                torch.export.save(program, path)
        yield label, program


class Loss(torch.nn.Module):
    """A model's first result, read as the logits of a classifier."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        logits = tree_leaves(self.model(*inputs))[0].flatten(0, -2)
        return torch.nn.functional.cross_entropy(logits, logits.new_zeros(logits.shape[0]).long())


def joint_program(name: str, case: Case) -> Iterator[tuple[str, Any]]:
    module, inputs = Loss(case.module), case.inputs(*case.sizes[0])
    module(*inputs).backward()
    for parameter in module.parameters():  # Export refuses one that the loss does not depend on.
        parameter.requires_grad_(parameter.grad is not None)
    program = torch.export.export(module, inputs, dynamic_shapes=(case.dynamic,))
    yield f"{name}-joint", _export_forward_backward(program)


def propagate(program: Any, inputs: tuple[Any, ...]) -> float:
    """The seconds that FakeTensor takes over the graph, with the same axes dynamic."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    placeholders = program.graph.find_nodes(op="placeholder")
    fakes = []
    for node, real in zip(placeholders, arguments(program, inputs), strict=True):
        sizes = node.meta["val"].shape
        kinds = [DimDynamic.STATIC if isinstance(n, int) else DimDynamic.DYNAMIC for n in sizes]
        fakes.append(mode.from_tensor(real, symbolic_context=StatelessSymbolicContext(kinds)))
    with mode, torch.no_grad(), torch._dispatch.python.enable_python_dispatcher():
        return seconds(lambda: torch.fx.Interpreter(program.graph_module).run(*fakes))


def breaks_a_guard(program: Any, inputs: tuple[Any, ...]) -> bool:
    try:
        program.module()(*inputs)
    except AssertionError as error:
        return "Guard failed" in str(error)
    return False


def measure(label: str, program: Any, case: Case, runs: int) -> Counter[str]:
    engine = ss.from_torch(program, use_meta=False)
    counts: Counter[str] = Counter()
    for sizes in case.sizes:
        inputs = case.inputs(*sizes)
        try:
            found, misses = score(engine, program, inputs)
        except ss.ShapeError:
            if not breaks_a_guard(program, inputs):
                raise
            print(f"    at {sizes}, the program refuses to run too: one of its guards is broken")
            continue
        counts += found
    for line in [*engine.diagnostics[:3], *misses[:3]]:
        print(f"    {line}")
    ours = min(seconds(lambda: ss.from_torch(program, use_meta=False)) for _ in range(runs))
    theirs = min(propagate(program, case.inputs(*case.sizes[0])) for _ in range(runs))
    counts.update({"ours": ours, "theirs": theirs})
    report(label, counts)
    return counts


def report(label: str, counts: Counter[str]) -> None:
    dims = counts["exact"] + counts["unknown"] + counts["wrong"]
    print(
        f"{label:22}{dims:8}{counts['exact'] / dims:9.2%}{counts['wrong']:7}"
        f"{counts['unknown dtype'] + counts['wrong dtype']:11}{1e3 * counts['ours']:9.1f}"
        f"{1e3 * counts['theirs']:15.0f}{counts['theirs'] / counts['ours']:7.0f}",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--cache", type=Path, help="a folder that keeps the exported programs")
    parser.add_argument("--joint", action="store_true", help="export training steps")
    parser.add_argument("--runs", type=int, default=3, help="how often each is timed")
    args = parser.parse_args()
    if unknown := set(args.names) - CASES.keys():
        parser.error(f"no architecture is named {', '.join(sorted(unknown))}")
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    print(f"{'':22}    dims    exact  wrong  bad dtype  ours ms  FakeTensor ms  ratio")
    total: Counter[str] = Counter()
    for name in args.names or CASES:
        torch.manual_seed(0)
        case = CASES[name]()
        made = joint_program(name, case) if args.joint else programs(name, case, args.cache)
        for label, program in made:
            total += measure(label, program, case, args.runs)
    report("all", total)
    return 1 if total["wrong"] or total["wrong dtype"] else 0


if __name__ == "__main__":
    sys.exit(main())
