"""`Run`: one pass through the traced code."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Mapping

import torch
from attrs import frozen
from torch import nn

from symshape.algebra import ShapeError, Variable
from symshape.api.builder import GraphBuilder, collector_paused
from symshape.engine.ir.types import Value
from symshape.frontends.torch.schemas import dtype_of
from symshape.frontends.tracing.namespaces import disguising, namespaces_of, shadowed
from symshape.frontends.tracing.patches import ONE_AT_A_TIME
from symshape.frontends.tracing.path import Path
from symshape.frontends.tracing.running import internals
from symshape.frontends.tracing.running.functions import Functions
from symshape.frontends.tracing.running.modules import Modules
from symshape.frontends.tracing.running.numbers import SYMBOLIC_NUMBERS, Ratio, Size, taking_sizes
from symshape.frontends.tracing.running.operators import Recorder
from symshape.frontends.tracing.running.state import as_if_exporting, with_torch_unchanged
from symshape.frontends.tracing.running.strides import CONTIGUOUS
from symshape.frontends.tracing.running.tensors import Memory, Operand, Symbolic
from symshape.frontends.tracing.sites import Site, enter
from symshape.frontends.tracing.structures import Arguments, Traced, code_of, map_result

_CACHE_ARGUMENTS = ("past_key_values", "cache")
_OUTPUT_KINDS = (torch.Tensor, *SYMBOLIC_NUMBERS)
_DISGUISES = disguising({Size: int, Ratio: float, torch.SymBool: bool, Symbolic: torch.Tensor})


@frozen
class Visit:
    """One call of a submodule: the names of its output tensors, and the nodes that it added."""

    name: str
    module: nn.Module
    depth: int
    outputs: tuple[str, ...]
    nodes: range


@frozen
class Output:
    """Stands in the result for the tensor of this name, or for a formula."""

    value: Value


def declare(builder: GraphBuilder, arguments: Arguments) -> None:
    """An input for each shape. A real tensor stands for its own shape and dtype."""

    def leaf(name: str, entry: object) -> None:
        if isinstance(entry, torch.Tensor):
            builder.input(name, tuple(entry.shape), dtype_of(entry.dtype))
        elif isinstance(entry, str):
            builder.input(name, entry)
            if builder.values[name].dims is None:
                raise ShapeError(f"torch needs the rank of {name!r}, which {entry!r} leaves open")

    arguments.map(leaf)


def call(function: Traced, arguments: Arguments, tensor: Callable[[str], torch.Tensor]) -> object:
    """Call the code with `tensor(name)` for each input that was declared."""
    inputs = arguments.map(
        lambda name, entry: tensor(name) if isinstance(entry, str | torch.Tensor) else entry
    )
    config = getattr(getattr(function, "__self__", function), "config", None)
    if hasattr(config, "get_text_config"):  # It is a model of transformers.
        for name in filter(inputs.__contains__, _CACHE_ARGUMENTS):
            inputs[name] = _as_cache(inputs[name], config)
    args, kwargs = arguments.arranged(inputs)
    return enter(function, *args, **kwargs)


def _as_cache(layers: object, config: object) -> object:
    """The object in which transformers wants the keys and values, given a pair for each layer."""
    if not isinstance(layers, list | tuple):
        return layers
    transformers = importlib.import_module("transformers")
    if getattr(config, "is_encoder_decoder", False):
        return transformers.EncoderDecoderCache(layers)
    return transformers.DynamicCache(layers, config=config)


class Run:
    """Holds what one pass found. The builder must already hold the inputs."""

    def __init__(
        self, builder: GraphBuilder, fixed: Mapping[str, int], liked: Mapping[str, int]
    ) -> None:
        self.path = Path(builder, fixed, liked)
        self.visits: list[Visit] = []
        self.result: object = None
        self.fixed_by_torch: Collection[Variable] = ()
        self._starts: list[int] = []

    def through(self, function: Traced, arguments: Arguments, hashing: Collection[Site]) -> None:
        path = self.path
        with ONE_AT_A_TIME, collector_paused(), internals.uncompiled():
            modules = Modules(function)
            modules.snapshot.keep([arguments.inputs, arguments.options])
            recorder = Recorder(path, modules.device, hashing)
            self._tensors = recorder.tensors
            self._tensors.weight_names = modules.weight_names
            functions = Functions(recorder)
            namespaces = namespaces_of([*code_of(function), *modules.code()])
            try:
                with (
                    modules.watched(self._entered, self._left),
                    as_if_exporting(self._asked),
                    with_torch_unchanged(path.refuse),
                    shadowed(namespaces, _DISGUISES),
                ):
                    with torch.no_grad(), taking_sizes(), recorder.intercepting(), functions:
                        result = call(function, arguments, self._input)
                    # Now, since the result may be an object that is about to be put back.
                    self.result = map_result(result, _OUTPUT_KINDS, self._output)
            except Exception as error:
                # Torch's parser, or the code itself, may have put another error in its place.
                if path.failure is None or path.failure is error:
                    raise
            finally:
                path.is_over = True
                torch.clear_autocast_cache()  # It may hold symbolic casts of the weights.
        if path.failure is not None:
            raise path.failure
        self.fixed_by_torch = functions.fixed_by_torch

    def _asked(self) -> None:
        self.path.note(
            "torch.compiler says that it is compiling and exporting, as it would in an export; "
            "trace.verify() shows whether that matters"
        )

    def _input(self, name: str) -> torch.Tensor:
        declared = self.path.builder.values[name]
        return self._tensors.symbolic(Operand(name, declared, CONTIGUOUS, Memory(), 0))

    def _output(self, value: object) -> Output:
        if not isinstance(value, torch.Tensor):
            return Output(internals.formula_of(value))
        name = self._tensors.operand(value).name
        self.path.builder.output(name)
        return Output(name)

    def _entered(self, name: str) -> None:
        self.path.modules.append(name)
        self._starts.append(self.path.builder.step_count)

    def _left(self, name: str, module: nn.Module, output: object) -> None:
        self.path.modules.pop()
        nodes = range(self._starts.pop(), self.path.builder.step_count)
        outputs = tuple([self._tensors.operand(tensor).name for tensor in tensors_in(output)])
        self.visits.append(Visit(name, module, len(self._starts), outputs, nodes))


def tensors_in(output: object) -> list[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        return [output]
    return [leaf for leaf in internals.tree_leaves(output) if isinstance(leaf, torch.Tensor)]
