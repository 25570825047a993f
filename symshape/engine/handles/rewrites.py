"""Changing a graph after it was built: naming, replacing and dropping values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from attrs import evolve

from symshape.algebra import Cond, ShapeError
from symshape.engine.handles.tensor import Tensor
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.replay import Recipe
from symshape.engine.ir.rule_kernel import RuleKernel, Slot, is_on_symbols, part_of
from symshape.engine.ir.steps import Step, is_on_dims
from symshape.engine.ir.types import TensorType
from symshape.engine.messages import suggestions
from symshape.symbols import Ref
from symshape.symbols.host import host_of


def name_of(workspace: Workspace, tensor: Tensor | str) -> str:
    values = workspace.graph.values
    if isinstance(tensor, Tensor):
        host_of((tensor,), workspace)
        workspace.formula(tensor._ref)  # It may have been taken back.
        return tensor._current().name
    if not isinstance(tensor, str):
        raise TypeError(f"expected a tensor or a tensor's name, not {tensor!r}")
    if not isinstance(values.get(tensor), TensorType):
        names = [name for name, value in values.items() if isinstance(value, TensorType)]
        raise ShapeError(f"no tensor is named {tensor!r}{suggestions(tensor, names)}")
    return tensor


def named(workspace: Workspace, tensor: Tensor | str, name: str) -> Tensor:
    """Move the handle on to a name of the user's choice. The old name keeps working."""
    source, graph = name_of(workspace, tensor), workspace.graph
    if not isinstance(name, str) or not name:
        raise TypeError(f"a tensor's name is a string that is not empty, not {name!r}")
    if name in graph.values:
        raise ShapeError(f"this engine already has a value named {name!r}; choose another name")
    handle: Tensor = tensor if isinstance(tensor, Tensor) else workspace.wrap(Ref(source))
    with workspace.history.operation():
        kernel, inputs = workspace.operations.kernel_for(BUILT_IN["named"], (handle,), {})
        graph.extend([Step(kernel, inputs, [name], name)])
    if graph.outputs:
        graph.mark_outputs([name if old == source else old for old in graph.outputs], only=True)
    workspace.history.note_write(handle)
    handle._ref = Ref(name)
    workspace.tensors[name] = handle
    return handle


def replace(workspace: Workspace, old: Tensor | str, new: Tensor | str) -> None:
    """Let all that reads `old` read `new`, but for the steps from which `new` itself comes."""
    graph, before, after = workspace.graph, name_of(workspace, old), name_of(workspace, new)
    behind_new = _steps_behind(graph, [after])
    renamed = {before: after}
    steps = [
        step if index in behind_new or before not in step.inputs else _reading(step, renamed)
        for index, step in enumerate(graph.steps)
    ]
    outputs = graph.outputs and [renamed.get(name, name) for name in graph.outputs]
    first_reader = next((i for i, s in enumerate(steps) if s is not graph.steps[i]), len(steps))
    order = sorted(range(len(steps)), key=lambda i: i >= first_reader and i not in behind_new)
    _rebuild(workspace, steps=[steps[index] for index in order], outputs=outputs)


def prune(workspace: Workspace) -> None:
    """Drop the steps that no output needs. Facts stay, as long as what they speak of does."""
    graph = workspace.graph
    if graph.outputs is None:
        raise ShapeError("no output is marked, so all would go; call mark_outputs first")
    needed = _steps_behind(graph, graph.outputs)
    steps: list[Step] = []
    alive = {"", *graph.inputs, *graph.constants}
    for index, step in enumerate(graph.steps):
        if index in needed or (is_on_symbols(step.kernel) and alive.issuperset(step.inputs)):
            steps.append(step)
            alive.update(step.outputs)
        elif is_on_symbols(step.kernel) and step.kernel.name in ("assume", "guard"):
            steps += _restated(graph, step)
    _rebuild(workspace, steps=steps, outputs=graph.outputs)


def _restated(graph: Graph, step: Step) -> list[Step]:
    """A fact that was read off a dropped tensor, on its formula if that holds only dims."""
    assert isinstance(step.kernel, RuleKernel)
    (slot,) = step.kernel.args
    assert isinstance(slot, Slot)
    condition = part_of(graph.values[step.inputs[slot.index]], slot.path)
    if not isinstance(condition, Cond) or not is_on_dims(condition):
        return []
    return [step._replace(kernel=RuleKernel(step.kernel.rule, (condition,), {}), inputs=[])]


def _rebuild(workspace: Workspace, steps: list[Step], outputs: list[str] | None) -> None:
    workspace.history.rebuild(evolve(Recipe.of(workspace.graph), steps=steps, outputs=outputs))
    workspace.history.forget_operations()


def _reading(step: Step, renamed: Mapping[str, str]) -> Step:
    return step._replace(inputs=[renamed.get(name, name) for name in step.inputs])


def _steps_behind(graph: Graph, names: Iterable[str]) -> set[int]:
    found: set[int] = set()
    pending = [*names]
    while pending:
        index = graph.producer(pending.pop())
        if index is not None and index not in found:
            found.add(index)
            pending += graph.steps[index].inputs
    return found
