"""`TorchTracer`: runs a torch module or function, on symbolic tensors or on real ones."""

from __future__ import annotations

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import CodeType
from typing import NoReturn

import numpy as np
import torch
from torch import nn
from torch.distributions import constraints
from torch.fx.node import Argument
from torch.overrides import TorchFunctionMode

from symshape.algebra import Facts, ShapeError
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder, collector_paused
from symshape.engine.ir import Node, Retention, as_tensor_type
from symshape.frontends.torch.schemas import dtype_of
from symshape.frontends.tracing.introspection.patches import PATCH_LOCK, Function, Patch, patched
from symshape.frontends.tracing.introspection.sites import (
    Site,
    current_site,
    enter,
    is_installed,
    is_library_code,
    package_of,
)
from symshape.frontends.tracing.recording import Invocation, OutputRef, Recording
from symshape.frontends.tracing.structures import (
    Arguments,
    IntegerArgument,
    Traceable,
    code_of,
    map_nested,
    map_result,
)
from symshape.frontends.tracing.torch import exporting, internals
from symshape.frontends.tracing.torch.intercepting.builtins import Builtins
from symshape.frontends.tracing.torch.intercepting.devices import MissingGpu
from symshape.frontends.tracing.torch.intercepting.functions import TAKES_GRADIENTS, FunctionMode
from symshape.frontends.tracing.torch.intercepting.operators import Recorder
from symshape.frontends.tracing.torch.internals import Args, Kwargs, tensors_in
from symshape.frontends.tracing.torch.joins import JoinedTensors, cond_by, merged_cond, plain_cond
from symshape.frontends.tracing.torch.modules import Given, ModuleTracker
from symshape.frontends.tracing.torch.restoring import (
    own_random_state,
    training_undone,
    weights_restored,
)
from symshape.frontends.tracing.torch.training.autograd import AutogradMode
from symshape.frontends.tracing.torch.transformers import needless_masks_skipped, with_caches
from symshape.frontends.tracing.torch.values.arrays import arrays_of_sizes
from symshape.frontends.tracing.torch.values.numbers import (
    SYMBOLIC_NUMBERS,
    UnhashableError,
    math_on_sizes,
)
from symshape.frontends.tracing.torch.values.tensors import (
    GraphTensor,
    Memory,
    SymbolicTensor,
    TensorTable,
)
from symshape.frontends.tracing.tracer import ArraySpec, EagerRun, Fill, RetryError

_DECLARED = (str, torch.Tensor, IntegerArgument)
_OUTPUT_KINDS = (torch.Tensor, *SYMBOLIC_NUMBERS)
_ATTENTION = "aten::scaled_dot_product_attention"
_EXPORTING_NOTE = (
    "torch.compiler reports that it is compiling and exporting, as it does during an export; "
    "trace.verify() shows whether that matters"
)
_AUTOCAST_NOTE = "there is no GPU, so autocast for one is off, and the dtypes ignore it"


class TorchTracer:
    """The `Tracer` for torch. Each run uses the autocast regions in which the tracer was made."""

    def __init__(self, function: Traceable, arguments: Arguments, grad: bool = False) -> None:
        self.function, self.arguments, self._grad = function, arguments, grad
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        self._autocast = {device: torch.get_autocast_dtype(device) for device in devices}
        self._hashing_sites: set[Site] = set()  # lines where einops must be allowed to hash a size
        self._identity_sites: set[Site] = set()  # lines where `contiguous` needs a guard
        self._builtins = Builtins()

    def declare_inputs(self, builder: GraphBuilder) -> None:
        """A real tensor among the arguments stands for its own shape and dtype."""

        def declare(name: str, entry: object) -> None:
            if isinstance(entry, torch.Tensor):
                builder.input(name, tuple(entry.shape), dtype_of(entry.dtype))
            elif isinstance(entry, IntegerArgument):
                entry.formula(builder)
            elif isinstance(entry, str):
                builder.input(name, entry)
                if as_tensor_type(builder.values[name]).dims is None:
                    raise ShapeError(
                        f"torch needs the rank of {name!r}, which {entry!r} leaves open"
                    )

        self.arguments.map(declare)

    def record(self, recording: Recording) -> None:
        path, known_sites = recording.path, len(self._identity_sites)

        def has_learned() -> bool:
            return self._builtins.has_learned or len(self._identity_sites) > known_sites

        with self._autocast_regions(), PATCH_LOCK, collector_paused(), internals.uncompiled():
            try:
                self._run_symbolically(recording)
            except Exception as error:
                # Torch's argument parser or the traced code may have replaced our own error.
                if path.failure is None and not has_learned():
                    if isinstance(error, UnhashableError):
                        self._hashing_sites.add(error.site)
                    raise
            finally:
                path.is_over = True
                torch.clear_autocast_cache()  # It may hold symbolic casts of the weights.
        if has_learned():
            raise RetryError
        if path.failure is not None:
            raise path.failure

    def _run_symbolically(self, recording: Recording) -> None:
        modules = self._track_modules()
        recorder = Recorder(
            recording, modules.device, self._hashing_sites, self._identity_sites, self._grad
        )
        tensors = recorder.tensors
        function_mode = AutogradMode(recorder, modules) if self._grad else FunctionMode(recorder)
        tensors.weight_names = modules.weight_names
        recording.arrays = None if self._grad else JoinedTensors(recorder)
        recorder.numbers.on_fixing = self._builtins.note_fixing

        def make_input(name: str, entry: object) -> object:
            if isinstance(entry, IntegerArgument):
                return recorder.numbers.box(entry.formula(recording.builder))
            return tensors.symbolic(GraphTensor(name, recording.type_of(name), Memory(), 0))

        def refer(value: object) -> OutputRef:
            if isinstance(value, torch.Tensor):
                return OutputRef(tensors.operand(value).name)
            return OutputRef(internals.formula_of(value))

        def on_return(name: str, module: nn.Module, output: object, given: Given | None) -> None:
            if recording.invocations is not None and name and given and _is_annotated(module):
                values = map_result((*given, output), _OUTPUT_KINDS, refer)
                invocation = Invocation(name, module.forward, values, current_site())
                recording.invocations.append(invocation)
            outputs = tuple([tensors.operand(tensor).name for tensor in tensors_in(output)])
            recording.leave_module(
                type(module).__name__, partial(_parameter_sizes, module), outputs
            )

        def mark_output(value: object) -> OutputRef:
            output = refer(value)
            if isinstance(output.value, str):
                recording.builder.output(output.value)
            return output

        fused: list[int] = []  # the number of nodes whenever a layer would run its own kernel
        code = [*code_of(self.function), *modules.code()]
        requests: list[bool] = []  # for autocast on a GPU
        patches = [
            *_as_if_exporting(lambda: recording.path.note(_EXPORTING_NOTE), not self._grad),
            *needless_masks_skipped(),
            *_global_state_protected(recording.path.refuse),
            *_as_if_fused(lambda: fused.append(recording.builder.step_count)),
            *cond_by(partial(merged_cond, recording)),
            *math_on_sizes(),
            *arrays_of_sizes(),
            _DEFINITENESS_ASSUMED,
            _gpu_autocast_watched(lambda: requests.append(True)),
            *(() if self._grad else [_transforms_refused(recording.path.refuse)]),
        ]
        with (
            modules.watched(recording.enter_module, on_return),
            patched(patches),
            self._builtins.replaced(code, recording.path.covers_all_sizes),
        ):
            with (
                recording.path.noting_draws(),
                _observed(recorder, function_mode),
                closing(recording.twins),
            ):
                result = self._call(make_input)
                _note_retention(tensors, modules, function_mode, fused)
            recording.builder.output()  # If the result has no tensor, the graph has no output.
            # The result may be part of a module's state, so copy it before that is restored.
            recording.result = map_result(result, _OUTPUT_KINDS, mark_output)
        if requests and function_mode.gpu.is_used:
            recording.path.note(_AUTOCAST_NOTE)
        recording.static_dims = function_mode.static_dims

    def run_eagerly(self, inputs: Mapping[str, ArraySpec], fill: Fill) -> EagerRun:
        """A module with weights on `meta` runs there, without any data."""
        calls: list[tuple[str, Sequence[ArraySpec]]] = []
        outputs: list[torch.Tensor] = []
        watcher = _DataErrorWatcher()

        def on_return(name: str, module: nn.Module, output: object, given: Given | None) -> None:
            calls.append((name, [*map(_spec_of, tensors_in(output))]))

        def make_input(name: str, entry: object) -> torch.Tensor:
            dtype, shape = inputs[name]
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
            if not is_meta:
                tensor.copy_(torch.from_numpy(np.asarray(fill(name, inputs[name]))))
            return tensor

        try:
            with PATCH_LOCK, internals.uncompiled():
                modules = self._track_modules()
                is_meta = modules.has_meta_weights()
                device = torch.device("meta") if is_meta else modules.device
                watcher.gpu = MissingGpu(device)
                with (
                    own_random_state(modules.device),
                    weights_restored(modules.weights),
                    modules.watched(lambda name: None, on_return),
                    self._autocast_regions(),
                    training_undone() if self._grad else torch.no_grad(),
                    patched(_as_if_exporting(lambda: None) if is_meta else ()),
                    patched([*_as_if_fused(), *cond_by(plain_cond)]),
                    watcher,
                ):
                    map_result(self._call(make_input), (torch.Tensor,), outputs.append)
        except Exception as error:
            return EagerRun(error=error, is_data_error=error is watcher.data_error)
        return EagerRun(calls, [*map(_spec_of, outputs)])

    def has_weight_data(self) -> bool:
        return not ModuleTracker(self.function).has_meta_weights()

    def dynamic_shapes(
        self, recording: Recording, facts: Facts
    ) -> dict[str, object] | tuple[object, ...]:
        return exporting.dynamic_shapes(self.function, self.arguments, recording, facts)

    def _track_modules(self) -> ModuleTracker:
        """A tracker that restores the arguments too, since the code may change a cache in them."""
        modules = ModuleTracker(self.function)
        modules.snapshot.keep([self.arguments.inputs, self.arguments.options])
        return modules

    def _autocast_regions(self) -> ExitStack:
        stack = ExitStack()
        for device, dtype in self._autocast.items():
            stack.enter_context(torch.autocast(device, dtype))
        return stack

    def _call(self, make_input: Callable[[str, object], object]) -> object:
        """Call the function, with `make_input(name, entry)` in place of each declared input."""
        inputs = self.arguments.map(
            lambda name, entry: make_input(name, entry) if isinstance(entry, _DECLARED) else entry
        )
        args, kwargs = self.arguments.as_call(with_caches(self.function, inputs))
        return enter(self.function, *args, **kwargs)


@contextmanager
def _observed(recorder: Recorder, mode: FunctionMode) -> Iterator[None]:
    """Record what this thread does with torch, either through autograd or without gradients."""
    if isinstance(mode, AutogradMode):
        with mode.differentiating(), recorder.intercepting_above_autograd(), mode:
            yield
    else:
        with torch.no_grad(), recorder.intercepting(), mode:
            yield


def _note_retention(
    tensors: TensorTable, modules: ModuleTracker, mode: FunctionMode, fused: Sequence[int]
) -> None:
    """Tell the graph how long the run has held each tensor, for memory plans."""
    trained, state = [], []
    if isinstance(mode, AutogradMode):
        trained = [tensors.operand(tensor).name for tensor in mode.trained()]
        state = [tensors.operand(tensor).name for tensor in mode.optimizer_state()]
    graph, read = workspace_of(tensors.path.builder.engine).graph, {*map(id, tensors.reals())}
    until = tensors.lifetimes.last_nodes([node.label for node in graph.nodes])
    unread = sum(x.numel() * x.element_size() for x in modules.weights if id(x) not in read)
    labels = _attention_after(fused, graph.nodes) if fused else set()
    held = tensors.lifetimes.held()
    folding, uses_gpu = tensors.folding.peak, mode.gpu.is_used
    graph.retain(
        Retention(until, held, tensors.computed, trained, state, unread, labels, folding, uses_gpu)
    )


def _attention_after(starts: Sequence[int], nodes: Sequence[Node]) -> set[str]:
    """The label of the first attention node from each of these indices on."""
    attending = [i for i, node in enumerate(nodes) if node.op.name == _ATTENTION]
    found = {bisect_left(attending, start) for start in starts} - {len(attending)}
    return {nodes[attending[index]].label for index in found}


def _is_annotated(module: nn.Module) -> bool:
    """Torch's own layers have annotations, but none with a shape."""
    is_built_in = is_library_code(getattr(module.forward, "__module__", None) or "")
    return not is_built_in and bool(getattr(module.forward, "__annotations__", None))


def _parameter_sizes(module: nn.Module) -> dict[int, int]:
    """A parameter that the run itself has made from symbolic sizes is left out."""
    return {id(x): x.numel() for x in module.parameters() if type(x) is not SymbolicTensor}


def _spec_of(tensor: torch.Tensor) -> ArraySpec:
    return ArraySpec(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


# Torch's global state


def _transforms_refused(refuse: Callable[[str], NoReturn]) -> Patch:
    """Refuse `torch.func.grad`, which turns gradients on by itself."""
    return internals.transforms, internals.BEGIN_GRAD, lambda _: partial(refuse, TAKES_GRADIENTS)


def _global_state_protected(refuse: Callable[[str], NoReturn]) -> list[Patch]:
    """In this thread, ignore `manual_seed` and refuse a change of the default dtype."""

    def set_default_dtype(dtype: torch.dtype) -> None:
        if dtype != torch.get_default_dtype():
            refuse("the code changes torch's default dtype; set it before tracing")

    return [
        (torch, "manual_seed", lambda original: lambda seed: torch.default_generator),
        (torch, "set_default_dtype", lambda original: set_default_dtype),
    ]


def _as_if_exporting(on_user_query: Callable[[], None], fully: bool = True) -> list[Patch]:
    """In this thread, report that an export is running, so that libraries skip checks on data.

    `on_user_query` is called whenever the user's own code asks, rather than an installed library.
    Unless `fully`, only a compiler is reported. Libraries then keep their usual kernels, on which
    the memory depends.
    """

    def answer() -> bool:
        caller = sys._getframe(2)  # Frame 1 is the wrapper that `patched` installs.
        if not (package_of(caller) == "torch" or is_installed(caller.f_code.co_filename)):
            on_user_query()
        return True

    return [
        (torch.compiler, "is_compiling", lambda original: answer),
        (torch.compiler, "is_exporting", lambda original: answer if fully else original),
    ]


# Unlike the other checks of `torch.distributions`, this one branches on the data by itself.
_DEFINITENESS_ASSUMED: Patch = (
    type(constraints.positive_definite),
    "check",
    lambda original: lambda self, matrix: torch.tensor(True),
)


def _gpu_autocast_watched(on_request: Callable[[], None]) -> Patch:
    """Call `on_request` whenever the code turns on autocast for a GPU."""

    def watch(original: Function) -> Function:
        def is_unavailable() -> object:
            on_request()
            return original()

        return is_unavailable

    return torch.cuda.amp.common, "amp_definitely_not_available", watch


def _as_if_fused(on_fused: Callable[[], None] = lambda: None) -> list[Patch]:
    """Give the transformer layers the results that their fused kernels would return.

    A function mode turns those kernels off. The layers' own code may then return a tensor that is
    not contiguous, and under autocast on a CPU an encoder layer's ends in float32. A layer asks for
    such a mode only if nothing else rules its kernel out. `on_fused` is called when it does.
    """
    encoder, attention = nn.TransformerEncoderLayer, nn.MultiheadAttention
    encoding, attending = encoder.forward.__code__, attention.forward.__code__
    fused: set[CodeType] = set()  # the running layers whose kernel would have been used

    def watch(original: Function) -> Function:
        def has_torch_function(arguments: object) -> object:
            caller = sys._getframe(2).f_code  # Frame 1 is the wrapper that `patched` installs.
            if (caller is encoding or caller is attending) and not torch.is_grad_enabled():
                on_fused()
                fused.add(caller)
            return original(arguments)

        return has_torch_function

    def encoded(original: Callable[..., torch.Tensor]) -> Function:
        def forward(*args: object, **kwargs: object) -> torch.Tensor:
            fused.clear()
            result = original(*args, **kwargs)
            if encoding not in fused:
                return result
            fused.clear()
            if result.is_cpu and torch.is_autocast_enabled("cpu") and result.dtype != torch.float64:
                result = result.to(torch.get_autocast_dtype("cpu"))
            return result.contiguous()

        return forward

    def attended(original: Callable[..., Argument]) -> Function:
        def forward(*args: object, **kwargs: object) -> tuple[torch.Tensor, object]:
            fused.discard(attending)
            result, weights = original(*args, **kwargs)
            is_packed = attending in fused and encoding not in fused
            return result.contiguous() if is_packed else result, weights

        return forward

    return [
        (torch.overrides, "has_torch_function", watch),
        (encoder, "forward", encoded),
        (attention, "forward", attended),
    ]


# Eager runs


class _DataErrorWatcher(TorchFunctionMode):
    """Remembers an error that was caused by a tensor's elements and not by its shape.

    Like any function mode, it also turns off torch's fused fast paths, which skip submodules.
    """

    gpu: MissingGpu
    data_error: Exception | None = None

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Args = (),
        kwargs: Kwargs | None = None,
    ) -> object:
        if func is internals.is_all_true:  # As in the trace, a distribution's checks on data pass.
            return torch.tensor(True)
        if self.gpu.is_needed(func, args, kwargs):
            return self.gpu.call(self._call, func, args, kwargs or {})
        return self._call(func, args, kwargs or {})

    def _call(self, func: Function, args: Args, kwargs: Kwargs) -> object:
        try:
            return func(*args, **kwargs)
        except Exception as error:
            if _succeeds_on_meta(func, args, kwargs):
                self.data_error = error
            raise


def _succeeds_on_meta(func: Callable[..., object], args: Args, kwargs: Kwargs) -> bool:
    """Whether a call works without data. False for empty tensors, which have no data anyway."""
    tensors = tensors_in((args, kwargs))
    if not tensors or not all(tensor.numel() for tensor in tensors):
        return False

    def on_meta(name: str, x: object) -> object:
        if not isinstance(x, torch.Tensor):
            return x
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    try:
        keywords = {name: map_nested(value, on_meta) for name, value in kwargs.items()}
        func(*[map_nested(value, on_meta) for value in args], **keywords)
    except Exception:
        return False
    return True
