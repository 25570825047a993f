"""Score `symshape.trace` against eager torch, and time it against torch's own symbolic tracers.

    python -m benchmarks.trace score [NAME...]     every submodule's shapes, at four sizes
    python -m benchmarks.trace time [NAME...]      CPU time against torch.export and FakeTensor
    python -m benchmarks.trace export [NAME...]    whether export takes `trace.dynamic_shapes()`

A name is that of a model, or of a group: zoo, architectures or more. The default is every model
for `score`, and the zoo for the others.
"""

from __future__ import annotations

import argparse
import io
import logging
import statistics
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from functools import partial
from typing import NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext
from torch.overrides import BaseTorchFunctionMode
from torch.utils._pytree import tree_leaves

import symshape as ss
from benchmarks import torch_models, torch_zoo
from benchmarks.timing import seconds

Sizes = dict[str, int]


class Model(NamedTuple):
    """`tensors(sizes)` gives a real tensor for each of `inputs`, by name or by position."""

    module: torch.nn.Module
    inputs: dict[str, str] | tuple[str, ...]
    sizes: list[Sizes]
    tensors: Callable[[Sizes], list[torch.Tensor]]

    def trace(self) -> ss.Trace:
        return ss.trace(self.module, self.inputs, example=self.sizes[0])

    def arranged(self, tensors: list[torch.Tensor]) -> tuple[tuple, dict]:
        if isinstance(self.inputs, dict):
            return (), dict(zip(self.inputs, tensors, strict=True))
        return tuple(tensors), {}

    def dynamic_axes(self) -> list[list[bool]]:
        shapes = self.inputs.values() if isinstance(self.inputs, dict) else self.inputs
        return [[not dim.isdigit() for dim in _parts(shape)[1]] for shape in shapes]


def _parts(shape: str) -> tuple[str, list[str]]:
    dtype, _, dims = shape.removesuffix("]").partition("[")
    return dtype, dims.split(", ")


def from_entry(entry: torch_zoo.Entry) -> Model:
    def tensor(shape: str, sizes: Sizes) -> torch.Tensor:
        dtype, dims = _parts(shape)
        noise = torch.rand([sizes[dim] if dim in sizes else int(dim) for dim in dims])
        return {"float32": noise, "bool": noise < 0.6, "int64": noise.long() + 1}[dtype]

    def tensors(sizes: Sizes) -> list[torch.Tensor]:
        return [tensor(shape, sizes) for shape in entry.inputs.values()]

    return Model(entry.make().eval(), entry.inputs, entry.sizes, tensors)


def from_case(make: Callable[[], torch_models.Case]) -> Model:
    """Dynamic axes that are equal at all of the case's sizes share a name."""
    case = make()
    runs = [case.inputs(*sizes) for sizes in case.sizes]
    names: dict[tuple[int, ...], str] = {}

    def dim(index: int, axis: int) -> str:
        seen = tuple(run[index].shape[axis] for run in runs)
        is_dynamic = axis in case.dynamic[index]
        return names.setdefault(seen, f"d{len(names)}") if is_dynamic else str(seen[0])

    inputs = tuple(
        f"{str(tensor.dtype)[6:]}[{', '.join(dim(index, axis) for axis in range(tensor.dim()))}]"
        for index, tensor in enumerate(runs[0])
    )
    sizes = [{name: seen[turn] for seen, name in names.items()} for turn in range(len(runs))]
    return Model(case.module, inputs, sizes, lambda at: list(runs[sizes.index(at)]))


GROUPS = {
    "zoo": {name: partial(from_entry, entry) for name, entry in torch_zoo.ZOO.items()},
    "architectures": {name: partial(from_case, make) for name, make in torch_models.CASES.items()},
    "more": {name: partial(from_entry, entry) for name, entry in torch_zoo.MORE.items()},
}


def eager(model: Model, sizes: Sizes) -> list[tuple[str, list[tuple[tuple[int, ...], str]]]]:
    """The outputs of each call of a submodule."""
    names, calls = {module: name for name, module in model.module.named_modules()}, []

    def record(module: torch.nn.Module, _: object, output: object) -> None:
        tensors = filter(torch.is_tensor, tree_leaves(output))
        if module in names:
            calls.append((names[module], [(tuple(t.shape), str(t.dtype)[6:]) for t in tensors]))

    torch.manual_seed(0)
    args, kwargs = model.arranged(model.tensors(sizes))
    # Any function mode turns off the fused paths that skip submodules.
    with (
        torch.nn.modules.module.register_module_forward_hook(record),
        torch.no_grad(),
        BaseTorchFunctionMode(),
    ):
        model.module(*args, **kwargs)
    return calls


def score(model: Model) -> Counter[str]:
    truths, tally = [eager(model, sizes) for sizes in model.sizes], Counter(models=1)
    names = {name for name, _ in model.module.named_modules()}
    try:
        first = model.trace()
        traces = [first.at(**sizes) for sizes in model.sizes]
    except Exception as error:
        print(f"  {type(error).__name__}: {error}")
        return tally + Counter(failed=1)
    for trace, sizes, truth in zip(traces, model.sizes, truths, strict=True):
        shapes, calls = trace.engine.compile()(**sizes), [c for c in trace.calls if c.name in names]
        tally["retraced"] += trace is not first
        tally["diagnostics"] += len(trace.engine.diagnostics)
        if [(c.name, len(c.outputs)) for c in calls] != [(name, len(o)) for name, o in truth]:
            tally["wrong"] += 1
            continue
        said = [tensor for call in calls for tensor in call.outputs]
        seen = [output for _, outputs in truth for output in outputs]
        for tensor, (shape, dtype) in zip(said, seen, strict=True):
            tally["wrong"] += len(shapes[tensor.name]) != len(shape) or str(tensor.dtype) != dtype
            for ours, real in zip(shapes[tensor.name], shape, strict=False):
                tally["exact" if ours == real else "open" if ours is None else "wrong"] += 1
    tally["changed"] += eager(model, model.sizes[0]) != truths[0]
    return +tally


def export(model: Model, dynamic_shapes: object = None) -> torch.export.ExportedProgram:
    args, kwargs = model.arranged(model.tensors(model.sizes[0]))
    if dynamic_shapes is None:
        auto = torch.export.Dim.AUTO
        axes = [{i: auto for i, on in enumerate(flags) if on} for flags in model.dynamic_axes()]
        dynamic_shapes = torch.export.ShapesCollection()
        for tensor, dims in zip((*args, *kwargs.values()), axes, strict=True):
            dynamic_shapes[tensor] = dims
    with redirect_stderr(io.StringIO()):  # Where it fails, it prints the graph so far.
        return torch.export.export(model.module, args, kwargs, dynamic_shapes=dynamic_shapes)


def fake(model: Model) -> None:
    """One pass on FakeTensors with a ShapeEnv: torch's way to symbolic shapes, with no graph."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)

    def faked(tensor: torch.Tensor, flags: list[bool]) -> torch.Tensor:
        kinds = [DimDynamic.DYNAMIC if on else DimDynamic.STATIC for on in flags]
        return mode.from_tensor(tensor, symbolic_context=StatelessSymbolicContext(kinds))

    tensors = map(faked, model.tensors(model.sizes[0]), model.dynamic_axes())
    args, kwargs = model.arranged(list(tensors))
    with mode, torch.no_grad(), enable_python_dispatcher():
        model.module(*args, **kwargs)


def seconds_or_none(work: Callable[[], object]) -> float | None:
    """None if the work fails."""
    with suppress(Exception):
        return seconds(work)
    return None


def run_score(models: dict[str, Callable[[], Model]]) -> None:
    total: Counter[str] = Counter()
    for name, make in models.items():
        total += (tally := score(make()))
        print(f"{name:16} {dict(tally)}", flush=True)
    print(f"{'all':16} {dict(total)}")


def run_time(models: dict[str, Callable[[], Model]]) -> None:
    """Each tool runs once on each model, after a run on the first that pays for its imports."""
    tools = {"trace": Model.trace, "torch.export": export, "FakeTensor": fake}
    first = next(iter(models.values()))()
    for tool in tools.values():
        seconds_or_none(partial(tool, first))
    ratios: dict[str, list[float]] = {"torch.export": [], "FakeTensor": []}
    for name, make in models.items():
        model = make()
        times = {label: seconds_or_none(partial(tool, model)) for label, tool in tools.items()}
        shown = (f"{label} {'fails' if s is None else f'{s:.3f} s'}" for label, s in times.items())
        print(f"{name:16} {', '.join(shown)}", flush=True)
        for label, found in ratios.items():
            if times[label] and times["trace"]:
                found.append(times[label] / times["trace"])
    for label, found in ratios.items():
        print(f"{statistics.geometric_mean(found):.0f}x {label}, over {len(found)} models")


def run_export(models: dict[str, Callable[[], Model]]) -> None:
    tally: Counter[str] = Counter()
    for name, make in models.items():
        model = make()
        shapes = model.trace().dynamic_shapes()
        try:
            export(model, shapes)
            verdict = "accepted"
        except Exception as error:
            verdict = (
                "does not export" if seconds_or_none(partial(export, model)) is None else "refused"
            )
            print(f"  {type(error).__name__}: {str(error)[:600]}")
        tally[verdict] += 1
        print(f"{name:16} {verdict}: {shapes}", flush=True)
    print(dict(tally))


def main() -> None:
    tasks = {"score": run_score, "time": run_time, "export": run_export}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    every = {name: make for group in GROUPS.values() for name, make in group.items()}
    models = {}
    for name in args.names or (GROUPS if args.task == "score" else ["zoo"]):
        if name not in GROUPS | every:
            parser.error(f"no model or group is named {name!r}")
        models |= GROUPS.get(name) or {name: every[name]}
    tasks[args.task](models)


if __name__ == "__main__":
    main()
