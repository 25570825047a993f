"""The private torch functions that tracing uses, and the private protocols that it implements."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import NoneType
from typing import Generic, Protocol, TypeAlias, TypeVar

import torch
from torch._ops import OpOverload
from torch.fx.node import Argument

from symshape.algebra import Cond, Expr, Int, Real, Scalar, Truth, text
from symshape.engine.ir import Opaque

Args: TypeAlias = Sequence[Argument]
Kwargs: TypeAlias = Mapping[str, Argument]
Formula: TypeAlias = "Scalar | Opaque"


def _private(module: str, name: str) -> Argument:
    """Look up a private name of torch, with a clear error if this version lacks it."""
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"symshape.trace needs {module}.{name}, which torch {torch.__version__} lacks; "
            "it works with torch 2.13 and 2.14, and symshape.from_torch does not need this"
        ) from error


_DispatchMode = _private("torch.utils._python_dispatch", "TorchDispatchMode")
_make_wrapper = _private("torch", "Tensor._make_wrapper_subclass")
_make_subclass = _private("torch", "Tensor._make_subclass")
_NoDispatch = _private("torch", "_C._DisableTorchDispatch")
_NoFunctions = _private("torch", "_C.DisableTorchFunction")
_fake_kernels = _private("torch._library.simple_registry", "singleton")
_decompositions = _private("torch._decomp", "decomposition_table")
_meta_kernels = _private("torch._decomp", "meta_table")
_has_kernel = _private("torch", "_C._dispatch_has_kernel_for_dispatch_key")
# This function reads a mask's data only to pick a faster kernel, which does not affect any shape.
DETECT_CAUSAL_MASK = _private("torch.nn.modules.transformer", "_detect_is_causal_mask.__code__")
# `torch.distributions` validates the data of its arguments with this. The checks only ever raise.
is_all_true = _private("torch", "_is_all_true")
pack_padded_sequence = _private("torch", "_pack_padded_sequence")
pad_packed_sequence = _private("torch", "_pad_packed_sequence")
COND_OPERATOR = "cond_op"  # what `torch.cond` calls while it is being compiled
_private("torch._higher_order_ops.cond", COND_OPERATOR)
cond_module = importlib.import_module("torch._higher_order_ops.cond")
HigherOrderOperator = _private("torch._ops", "HigherOrderOperator")
no_torch_function = _private("torch", "_C._disabled_torch_function_impl")
tree_leaves = _private("torch.utils._pytree", "tree_leaves")
_ViewReplay = _private("torch.autograd", "_force_original_view_tracking")
_KeptVersions = _private("torch.autograd.grad_mode", "_unsafe_preserve_version_counter")
# The names of a function of `torch.autograd`, and of one that each `torch.func.grad` begins with.
RUN_BACKWARD = _private("torch.autograd", "_engine_run_backward.__name__")
transforms = _private("torch._functorch", "eager_transforms")
BEGIN_GRAD = _private("torch._functorch.eager_transforms", "grad_increment_nesting.__name__")
layer_bindings = _private("torch", "_C._nn")
is_any_autocast_on = _private("torch", "_C._is_any_autocast_enabled")
is_transforming = _private("torch", "_C._are_functorch_transforms_active")
_checkpoint_checks = _private("torch.utils.checkpoint", "_allowed_determinism_checks_to_fns")
_is_wrapped = _private("torch", "_C._functorch.is_functorch_wrapped_tensor")
_get_unwrapped = _private("torch", "_C._functorch.get_unwrapped")
_BelowAutograd = _private("torch", "_C._AutoDispatchBelowADInplaceOrView")
_private("torch.fx.experimental.sym_node", "SymNode")  # Importing it gives SymInt its arithmetic.


class DispatchMode(_DispatchMode):  # type: ignore[misc, valid-type]
    """While it is active, every operator that this thread calls goes to `handle`."""

    supports_higher_order_operators = True  # so that `handle` can refuse them with a clear error

    def __init__(self, handle: Callable[[OpOverload, Args, Kwargs], object]) -> None:
        super().__init__()
        self._handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise each operator imports Dynamo in order to disable it.

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        return self._handle(func, args, kwargs or {})


class unobserved:
    """Turn off our dispatch and function modes, so that operators on real tensors run normally.

    It is entered for each weight, and a class costs less than a generator.
    """

    def __enter__(self) -> None:
        self._functions, self._dispatch = _NoFunctions(), _NoDispatch()
        self._functions.__enter__()
        self._dispatch.__enter__()

    def __exit__(self, *error: object) -> None:
        self._dispatch.__exit__(*error)
        self._functions.__exit__(*error)


@contextmanager
def below_autograd(device: str, autocast: torch.dtype | None) -> Iterator[None]:
    """Dispatch below autograd, where a composite operator arrives without being decomposed.

    That matters because the bodies of composite operators read strides. The dispatcher turns
    autocast off while it calls our mode, so `autocast` is given to turn it on again.
    """
    with _BelowAutograd(), torch.autocast(device, autocast) if autocast else nullcontext():
        yield


def replaying_views() -> AbstractContextManager[object]:
    """Make autograd repeat a view by its own operator, and not by `as_strided`."""
    replaying: AbstractContextManager[object] = _ViewReplay(True)
    return replaying


@contextmanager
def checkpoints_on_any_device() -> Iterator[None]:
    """Let a checkpoint accept a symbolic tensor in place of a weight on `meta` that it saved."""
    describe = _checkpoint_checks["default"]
    _checkpoint_checks["default"] = lambda tensor: describe(tensor) | {"device": None}
    try:
        yield
    finally:
        _checkpoint_checks["default"] = describe


def versions_preserved(tensors: Sequence[torch.Tensor]) -> AbstractContextManager[object]:
    """Restore the counts of writes, which would make autograd refuse an earlier graph."""
    kept: AbstractContextManager[object] = _KeptVersions(
        tuple(tensor for tensor in tensors if not tensor.is_inference())
    )
    return kept


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run functions under `torch.compile` eagerly, without importing Dynamo, which is slow.

    If the block imports it, as any optimizer does, Dynamo makes a table of torch's functions while
    some are replaced. That table is dropped, or every later compilation would miss them.
    """
    is_loaded = "torch._dynamo" in sys.modules
    try:
        with torch.compiler.set_stance("force_eager") if is_loaded else nullcontext():
            yield
    finally:
        rules = None if is_loaded else sys.modules.get("torch._dynamo.trace_rules")
        if table := getattr(rules, "get_torch_obj_rule_map", None):
            table.cache_clear()


def tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if type(value) is tuple:  # Most layers return one, and torch's walk is slow.
        return [tensor for item in value if item is not None for tensor in tensors_in(item)]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


@contextmanager
def size_with_numel(numel: Callable[[torch.Size], object]) -> Iterator[None]:
    """Replace `torch.Size.numel`, whose C++ version fixes each size.

    The class allows neither a subclass nor an assignment, so this writes to its dict.
    """
    (members,) = gc.get_referents(vars(torch.Size))
    original = members["numel"]

    def install(method: object) -> None:
        members["numel"] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.Size))

    try:
        install(lambda size: numel(size))  # A built-in function would not bind as a method.
        yield
    finally:
        install(original)


def wrapper_tensor(
    cls: type, sizes: Args, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """A tensor without storage. C++ code that needs its strides has to ask the dispatcher."""
    strides = [0] * len(sizes)
    return _make_wrapper(
        cls, sizes, strides, 0, dtype=dtype, device=device,
        dispatch_sizes_strides_policy="strides", storage_size=0,
    )  # fmt: skip


def template_of(wrapper: torch.Tensor) -> torch.Tensor:
    """A plain tensor with a wrapper's sizes, dtype and device, for `wrapper_like`."""
    with unobserved():
        return wrapper.detach()


def wrapper_like(cls: type, template: torch.Tensor) -> torch.Tensor:
    """As `wrapper_tensor`, but five times faster, since torch need not read the sizes again.

    The result shares the template's empty storage and its count of writes, which autograd reads.
    """
    return _make_subclass(cls, template, False, dispatch_sizes_strides_policy="strides")


def can_use_templates() -> bool:
    """False where torch treats a new tensor differently from a copy of an older one."""
    return not (is_transforming() or torch.is_inference_mode_enabled())


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor inside the wrappers that `torch.func` puts around it."""
    while _is_wrapped(tensor):
        tensor = _get_unwrapped(tensor)
    return tensor


def is_view(operator: OpOverload) -> bool:
    """Whether its schema says that a result aliases an argument, and that nothing is written."""
    schema = operator._schema
    return not schema.is_mutable and any(result.alias_info for result in schema.returns)


def has_autocast_kernel(operator: OpOverload, device: str) -> bool:
    """Whether autocast has a kernel for it on this kind of device."""
    return bool(_has_kernel(operator.name(), f"Autocast{device.upper()}"))


def decomposed(operator: OpOverload, args: Args, kwargs: Kwargs) -> object:
    """Run a composite operator's body. Returns NotImplemented if it has none."""
    return operator.decompose(*args, **kwargs)


def python_kernel(operator: OpOverload) -> Callable[..., object] | None:
    """The fake kernel, meta kernel or decomposition from which torch's compiler gets the shapes."""
    fake: Callable[..., object] | None = _fake_kernels.find(operator.name()).fake_impl.kernel
    return fake or _meta_kernels.get(operator) or _decompositions.get(operator)


def children_of(module: torch.nn.Module) -> Mapping[str, torch.nn.Module | None]:
    """Like `named_children`, but ten times faster."""
    children: Mapping[str, torch.nn.Module | None] = module._modules
    return children


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks)


@contextmanager
def global_forward_hook(hook: Callable[..., None]) -> Iterator[None]:
    """A hook for all modules that gets keywords too. Torch's own handle leaks that flag."""
    with torch.nn.modules.module.register_module_forward_hook(hook, with_kwargs=True) as handle:
        try:
            yield
        finally:
            torch.nn.modules.module._global_forward_hooks_with_kwargs.pop(handle.id, None)


def weights_of(module: torch.nn.Module) -> Mapping[str, torch.Tensor | None]:
    """The module's own parameters and buffers, without those of its children."""
    return {**module._parameters, **module._buffers}


class FormulaArithmetic(Protocol):
    """Computes and decides formulas for a `SymNode`. `Numbers` implements it."""

    def calculate(self, operator: str, *operands: Formula) -> Formula: ...
    def decide(self, value: Formula) -> int | float: ...
    def test(self, condition: Formula) -> bool: ...
    def prove(self, condition: Formula) -> bool | None: ...
    def holds(self, condition: Formula) -> bool: ...
    def presume(self, condition: Formula, default: bool, exactly: bool = False) -> bool: ...
    def require(self, condition: Formula) -> None: ...


Owner = TypeVar("Owner", bound=FormulaArithmetic)


class SymNode(Generic[Owner]):
    """Wraps a formula in the interface that `torch.SymInt`, `SymFloat` and `SymBool` expect.

    It also acts as the `ShapeEnv` that torch's helper functions look up on such a node.
    """

    __slots__ = ("arithmetic", "expr", "is_int", "maybe_as_int")
    _hint = None

    def __init__(self, expr: Formula, arithmetic: Owner) -> None:
        self.expr, self.arithmetic = expr, arithmetic
        # C++ calls these two for every size of every tensor. Built-in callables are faster than
        # methods.
        self.is_int = (isinstance(expr, Int) or type(expr) is int).__bool__
        self.maybe_as_int = expr.__int__ if type(expr) is int else NoneType

    def wrap_int(self, value: int | float) -> SymNode[Owner]:
        return SymNode(value, self.arithmetic)

    def clone(self) -> SymNode[Owner]:
        return self

    def is_bool(self) -> bool:
        return isinstance(self.expr, (Cond, bool))

    def is_float(self) -> bool:
        return isinstance(self.expr, (Real, float, Opaque))

    def is_constant(self) -> bool:
        return not isinstance(self.expr, Expr | Opaque)

    def has_hint(self) -> bool:
        return False  # Given a hint, C++ would take shortcuts that each add a guard.

    def _graph_repr(self) -> str:
        return "unknown" if isinstance(self.expr, Opaque) else text(self.expr)

    def guard_int(self, *site: object) -> int | float:
        return self.arithmetic.decide(self.expr)

    def bool_(self) -> bool:
        return self.arithmetic.test(self.expr)

    def guard_or_false(self, *site: object) -> bool:
        return self.arithmetic.presume(self.expr, False)

    def guard_or_true(self, *site: object) -> bool:
        return self.arithmetic.presume(self.expr, True)

    def statically_known_true(self, *site: object) -> bool:
        return self.arithmetic.holds(self.expr)

    def expect_true(self, *site: object) -> bool:
        self.arithmetic.require(self.expr)
        return True

    def sym_sum(self, nodes: Sequence[SymNode[Owner]]) -> SymNode[Owner]:
        terms = [node.expr for node in nodes]
        return SymNode(self.arithmetic.calculate("sym_sum", *terms), self.arithmetic)

    @property
    def shape_env(self) -> SymNode[Owner]:
        return self

    def _maybe_evaluate_static(self, condition: Truth) -> bool | None:
        return self.arithmetic.prove(condition)

    def evaluate_sym_node(
        self, node: SymNode[Owner], size_oblivious: bool, fallback_value: bool
    ) -> bool:
        return self.arithmetic.presume(node.expr, fallback_value, exactly=True)

    wrap_float = wrap_bool = wrap_int
    is_nested_int = has_hint
    guard_bool = guard_float = guard_size_oblivious = int_ = guard_int
    str = _graph_repr


def _node_method(operator: str) -> Callable[..., SymNode[FormulaArithmetic]]:
    def method(
        self: SymNode[FormulaArithmetic], *others: SymNode[FormulaArithmetic] | None
    ) -> SymNode[FormulaArithmetic]:
        operands = [other.expr for other in others if other is not None]
        return SymNode(self.arithmetic.calculate(operator, self.expr, *operands), self.arithmetic)

    return method


# For each of Python's operators, the methods of `SymNode` that compute it.
_NODE_METHODS = {
    "add": "add", "sub": "sub", "mul": "mul", "mod": "mod", "neg": "neg", "abs": "abs",
    "eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "pos": "pos",
    "floor": "floor", "ceil": "ceil", "round": "round", "trunc": "trunc sym_int",
    "floordiv": "floordiv int_floordiv", "truediv": "truediv int_truediv float_truediv",
    "pow": "pow float_pow pow_by_natural", "min": "sym_min", "max": "sym_max", "sqrt": "sym_sqrt",
    "and_": "sym_and and_ bitwise_and", "or_": "sym_or or_ bitwise_or", "not_": "sym_not",
    "lshift": "lshift", "rshift": "rshift", "sym_ite": "sym_ite", "sym_float": "sym_float",
}  # fmt: skip
for _operator, _methods in _NODE_METHODS.items():
    for _method in _methods.split():
        setattr(SymNode, _method, _node_method(_operator))

# Functions that accept a symbolic condition without converting it to a `bool`.
TAKING_CONDITIONS = frozenset({
    "_check", "_check_with", "_check_value", "_check_index", "_assert_scalar", "sym_ite", "sym_not",
    "sym_and", "sym_or", "statically_known_true", "statically_known_false", "guard_or_false",
    "guard_or_true", "expect_true", "torch_compilable_check", "cond",
})  # fmt: skip


def formula_of(number: torch.SymInt | torch.SymFloat | torch.SymBool) -> Formula:
    formula: Formula = number.node.expr
    return formula
