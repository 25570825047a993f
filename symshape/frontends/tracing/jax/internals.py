"""The private parts of JAX that tracing uses, and what it knows about JAX's own functions."""

from __future__ import annotations

import dis
import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial, reduce
from types import FrameType
from typing import ClassVar, Protocol, TypeAlias

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Primitive

from symshape.algebra import Dim, Scalar, prod
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir import as_dim
from symshape.frontends.tracing.introspection.patches import (
    PATCH_LOCK,
    Function,
    Namespace,
    Patch,
    patched,
    replaced,
)
from symshape.frontends.tracing.introspection.sites import Site, is_library_code

# An object of one of JAX's private classes. To mypy, all of JAX's types are `Any`.
JaxObject: TypeAlias = jax.typing.ArrayLike

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))


def _private(path: str) -> JaxObject:
    """Look up `module:name` in JAX's private package, with a clear error if it is missing."""
    module, _, name = f"jax._src.{path}".partition(":")
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"symshape.trace needs {module}.{name}, which JAX {jax.__version__} lacks; "
            "it works with JAX 0.10"
        ) from error


_abstract_types = _private("core:pytype_aval_mappings")
_scalar_types = _private("dtypes:python_scalar_types")
_scalar_dtypes = _private("dtypes:python_scalar_types_to_dtypes")
_weak_types = _private("dtypes:_registered_weak_types")
_einsum_planners = _private("numpy.einsum:_poly_einsum_handlers")
_caches = _private("util:_caches")
_traceback_filtering = _private("config:traceback_filtering")
_user_frames = _private("source_info_util:user_frames")
_Scope = _private("source_info_util:Scope")
_register_argument_type = _private("dtypes:register_canonicalize_value_handler")
_ExportDim = _private("export.shape_poly:_DimExpr")
contract_path = _private("numpy.einsum:opt_einsum.contract_path")
parse_einsum = _private("numpy.einsum:opt_einsum.parser.parse_einsum_input")
einsum_search = _private("numpy.einsum:opt_einsum.paths.get_path_fn")
_LeftToRight = _private("numpy.einsum:Unoptimized")

# The functions that a trace replaces, by what they do.
_REPLACEABLE = {
    "reshape": "numpy.array_methods:_compute_newshape",
    "index": "numpy.indexing:rewriting_take",
    "parse index": "numpy.indexing:_parse_indices",
    "distinct": "core:dedup_referents",
    "scan length": "lax.control_flow.loops:_infer_scan_length",
    "as value": "core:dimension_as_value",
    "at least": "export.shape_poly:_geq_decision",
    "squeeze": "numpy.lax_numpy:_squeeze",
}
for _path in _REPLACEABLE.values():
    _private(_path)


# Registering our numbers with JAX


class NumberType(Protocol):
    """A symbolic number, which JAX is to treat like the Python type `builtin`."""

    builtin: ClassVar[type]
    is_weak: ClassVar[bool]  # Then an array's dtype takes precedence, as over a Python number.


def abstract_value(number: NumberType) -> ShapedArray:
    return ShapedArray((), jax.dtypes.canonicalize_dtype(number.builtin), weak_type=number.is_weak)


# Turns a symbolic number into a scalar array. It is only ever traced, and never compiled.
size_p = Primitive("size")
size_p.def_abstract_eval(abstract_value)


@contextmanager
def accepting(kinds: Sequence[type[NumberType]], plan_einsum: Function) -> Iterator[None]:
    """Make JAX accept these classes as scalars and as sizes, and afterwards forget their values."""
    with PATCH_LOCK, ExitStack() as stack:
        stack.enter_context(_new_cache_entries_dropped())
        for kind in kinds:
            _register_argument_type(kind, None)  # It is passed on unchanged. This has no inverse.
            entries = (
                (_abstract_types, abstract_value),
                (_scalar_dtypes, _scalar_dtypes[kind.builtin]),
                (_einsum_planners, plan_einsum),
            )
            for table, entry in entries:
                table[kind] = entry
                stack.callback(table.pop, kind)
            for types in (_scalar_types, _weak_types) if kind.is_weak else (_scalar_types,):
                types.add(kind)
                stack.callback(types.discard, kind)
        yield


@contextmanager
def _new_cache_entries_dropped() -> Iterator[None]:
    """Clear each cache that the block adds to. The others, such as those of compiled code, stay."""

    def misses() -> dict[JaxObject, int]:
        return {c: c.cache_info().misses for c in list(_caches) if hasattr(c, "cache_info")}

    before = misses()
    try:
        yield
    finally:
        for cache, count in misses().items():
            if count != before.get(cache, 0):
                cache.cache_clear()


def replacing(substitutes: Mapping[str, Function]) -> AbstractContextManager[None]:
    """In this thread, replace functions of `_REPLACEABLE`. A substitute gets the original first."""
    patches: list[Patch] = []
    for key, substitute in substitutes.items():
        module, _, name = f"jax._src.{_REPLACEABLE[key]}".partition(":")
        patches.append((importlib.import_module(module), name, partial(_with_original, substitute)))
    return patched(patches)


def _with_original(substitute: Function, original: Function) -> Function:
    return partial(substitute, original)


def is_einsum_search(optimize: object) -> bool:
    """Whether this option of an einsum is an object that chooses an order by the sizes."""
    return callable(optimize) and not isinstance(optimize, _LeftToRight)


def array_namespaces() -> list[Namespace]:
    """The globals of the modules behind `jax.numpy` and `jax.lax` that call `len` on arrays."""
    names = ("numpy.lax_numpy", "numpy.polynomial", "numpy.setops", "numpy.sorting", "lax.lax")
    return [_private(f"{name}:__dict__") for name in names]


@contextmanager
def whole_tracebacks() -> Iterator[None]:
    """Keep JAX's own frames in tracebacks, since they tell which of its checks failed."""
    with _traceback_filtering("off"):
        yield


# Why JAX's code asks about a size
#
# Any question that these tables do not list is answered exactly, with a guard if it needs one. So a
# function that another version of JAX renames costs a guard, and cannot cause a wrong shape.

# These functions test `size == other` only to take a shortcut, or to allow a special case such as
# broadcasting. If the answer is False, they compute the same shapes the long way, or they raise.
_SHORTCUTS = frozenset({
    "core.dilate_dim", "core.is_empty_shape",
    "interpreters.batching.broadcast_batcher", "lax.lax._broadcast_in_dim_fwd_rule",
    "lax.lax._broadcast_shapes_uncached", "lax.lax._maybe_broadcast", "lax.lax._unbroadcast",
    "lax.lax.broadcast_in_dim", "lax.lax.broadcast_to", "lax.lax.reshape",
    "lax.slicing._gather_batching_rule", "numpy.indexing._take", "numpy.util._broadcast_arrays",
})  # fmt: skip
# The same holds for these, but only when they compare with 1.
_BROADCASTING = frozenset({
    "core.definitely_equal_one_of_dim", "lax.lax._broadcast_in_dim_transpose_rule",
    "lax.lax._try_broadcast_shapes", "lax.lax.broadcasting_sharding_rule",
    "numpy.einsum.filter_singleton_dims", "numpy.indexing.take_along_axis",
    "lax.lax._tile_abstract_eval", "numpy.tensor_contractions.matmul",
})  # fmt: skip
# The same holds for these, unless they compare with 0.
_RESAMPLING = frozenset(
    {"image.scale._resize", "image.scale._resize_nearest", "numpy.indexing._index_to_gather"}
)
# Among those above, these leave it to their caller to take the shortcut.
_ANSWERING_THE_CALLER = frozenset({
    "core.definitely_equal_one_of_dim", "core.is_empty_shape", "numpy.einsum.filter_singleton_dims",
})  # fmt: skip
# These convert a size to an int only to see whether it is a constant, and go on if it is not.
_TESTING_FOR_CONSTANTS = frozenset({
    "core._canonicalize_dimension", "core.convert_to_index", "core.is_constant_dim",
    "lax.control_flow.loops.fori_loop", "numpy.indexing.to_dynamic_slice",
})  # fmt: skip
# These ask on behalf of their caller.
_HELPERS = frozenset(
    {"<genexpr>", "<listcomp>", "__eq__", "definitely_equal", "definitely_equal_shape"}
)
_COMPARING = frozenset({"COMPARE_OP", "CONTAINS_OP"})


def is_library_frame(frame: FrameType) -> bool:
    return is_library_code(frame.f_globals.get("__name__", ""))


def is_cache_lookup(frame: FrameType) -> bool:
    """Whether an `==` in this frame compares the keys of one of JAX's caches.

    The caches are compiled code. So the library function that is running is in the middle of a
    call, where it would otherwise be in the middle of a comparison.
    """
    while frame.f_code.co_name == "__eq__" and frame.f_back is not None:
        frame = frame.f_back
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return instruction not in _COMPARING and is_library_frame(frame)


def shortcut_taker(frame: FrameType, other: Scalar) -> FrameType | None:
    """If `size == other` in this frame only tests for a shortcut, the function that takes it."""
    frame, constant = _beyond_helpers(frame), other if isinstance(other, int) else None
    name = _function_name(frame)
    is_broadcasting = name in _BROADCASTING and constant == 1
    if name in _SHORTCUTS or is_broadcasting or (name in _RESAMPLING and constant != 0):
        is_helper = name in _ANSWERING_THE_CALLER
        return _beyond_helpers(frame.f_back) if is_helper and frame.f_back else frame
    return None


def tests_for_constant(frame: FrameType) -> bool:
    return _function_name(_beyond_helpers(frame)) in _TESTING_FOR_CONSTANTS


def _beyond_helpers(frame: FrameType) -> FrameType:
    while frame.f_code.co_name in _HELPERS and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _function_name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}".removeprefix("jax._src.")


# Reading a jaxpr


def scopes_of(equation: JaxprEqn) -> tuple[str, ...]:
    """The names of the `jax.named_scope` blocks around an equation, outermost first."""
    stack = equation.source_info.name_stack.stack
    return tuple(entry.name for entry in stack if isinstance(entry, _Scope))


def user_site_of(equation: JaxprEqn) -> Site | None:
    """The innermost line of the user's code that was running when an equation was traced."""
    frames = _user_frames(equation.source_info.traceback)
    sites = (Site(frame.file_name, frame.start_line) for frame in frames)
    return next((site for site in sites if not site.file.startswith(_OUR_FOLDER)), None)


# The dims of `jax.export`


@contextmanager
def export_comparisons_watched(watch: Callable[[str, JaxObject], None]) -> Iterator[None]:
    """Call `watch(operator, difference)` for each `==` or `>=` that JAX's own dims cannot prove."""

    def equal(original: Function, a: JaxObject, b: JaxObject) -> object:
        # JAX's caches also compare with the sizes of earlier runs, which cannot be subtracted.
        is_comparable = isinstance(b, int | np.integer) or getattr(b, "scope", None) is a.scope
        if not (answer := original(a, b)) and is_comparable:
            watch("==", a - b)
        return answer

    def at_least(original: Function, a: JaxObject, b: JaxObject, describe: object) -> object:
        try:
            return original(a, b, describe)
        except jax.errors.InconclusiveDimensionOperation:
            watch(">=", a - b)
            raise

    with (
        replaced(_ExportDim, "__eq__", partial(_with_original, equal)),
        replacing({"at least": at_least}),
    ):
        yield


def export_terms(dim: JaxObject) -> list[tuple[JaxObject, int]]:
    """The terms of one of JAX's own dims, largest first. Each is a dim with its coefficient."""
    terms = dim._sorted_terms if isinstance(dim, _ExportDim) else ()
    return [(dim._from_term(term, 1, dim.scope), k) for term, k in terms if not term.is_constant]


def export_formula(dim: JaxObject, variables: Mapping[str, Dim]) -> Dim:
    """One of JAX's own dims as our formula."""
    if not isinstance(dim, _ExportDim):
        return int(dim)

    def atom(factor: JaxObject) -> Dim:
        if factor.var is not None:
            return variables[factor.var]
        operands = (export_formula(operand, variables) for operand in factor.operands)
        return as_dim(OPERATORS[factor.operation](*operands))

    return sum(
        coefficient * prod(atom(factor) ** power for factor, power in term._factors)
        for term, coefficient in dim._sorted_terms
    )
