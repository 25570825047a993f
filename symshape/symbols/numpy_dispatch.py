"""How a call of NumPy reaches its rule, `numpy::<name>`, and how the results come back."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any, Self, cast

import numpy as np
from attrs import frozen

from symshape.engine.derived import LazyNode
from symshape.engine.ir.registry import Rule
from symshape.engine.ir.rule_op import map_arguments
from symshape.engine.ir.types import MAX_ELEMENTS, Ref, TensorType, ValueRange
from symshape.symbols.scalars import ScalarSymbol
from symshape.symbols.workspace import Operand, Workspace

PREFIX = "numpy::"

# Tags of the dialect's rules
VIEW = "view"  # the result may share memory with an argument
WRITES = "writes"  # gives the new value of its first tensor, and the call gives None
STRETCHES = "stretches"  # the result may broadcast to `out`
COUNTS = "counts"  # takes `count=`, the `nonzero_count` of its first argument
TUPLE, LIST = "tuple", "list"  # gives a sequence, even of one tensor
RECORD = "record:"  # gives a named tuple; its class's name and its fields follow

_ON_DTYPES = {
    "can_cast", "common_type", "finfo", "iinfo", "iscomplexobj", "isrealobj", "result_type",
}  # fmt: skip
_PROPERTIES = {"shape", "ndim"}
_SAMPLES = {"int": 1, "float": 1.0, "bool": True}
_SELF_CONTAINED = {"dtype", "isdtype", "issubdtype", "promote_types", "errstate"}
# The array API standard's names, which NumPy 2 added as aliases of these.
_STANDARD_NAMES = {
    "concat": "concatenate", "permute_dims": "transpose", "pow": "power", "atan2": "arctan2",
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan",
    "atanh": "arctanh", "bitwise_invert": "invert", "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
}  # fmt: skip


class TensorBase(Operand):
    """The base of `Tensor`, with what NumPy's functions need of one: its type, and writing to it.

    The values of a graph never change, so a write moves the handle to a new value.
    """

    # A tensor and its views share `_writes`, a list whose one item counts the writes to their
    # memory. `_seen` is that count when this handle was last up to date.
    __slots__ = ("_seen", "_writes")
    _workspace: Workspace
    _seen: int
    _writes: list[int]

    @classmethod
    def _at(cls, workspace: Workspace, place: Ref | LazyNode) -> Self:
        array = super()._at(workspace, place)
        array._writes, array._seen = [0], 0
        return array

    @property
    def _type(self) -> TensorType:
        return cast(TensorType, self._workspace.derived.formula(self._ref))

    def _share_memory(self, base: TensorBase) -> None:
        self._writes, self._seen = base._writes, base._seen

    def _overwrite(self, value: TensorBase) -> None:
        self._move(value._ref, self._writes[0] + 1, self._writes[0] + 1)

    def _rename(self, ref: Ref) -> None:
        self._move(ref, self._seen, self._writes[0])
        self._workspace.trail.put(self._workspace.tensors, ref.name, self)

    def _current(self) -> Self:
        """Forget the known elements if a view has written to them."""
        if self._seen != (writes := self._writes[0]):
            with self._workspace.operation(can_undo=False):
                self._move(self._ref, writes, writes, by_operation=False)
                self._place = self._workspace.call_for(TensorBase, "overwritten", self)._ref
        return self

    def _move(self, ref: Ref, seen: int, writes: int, by_operation: bool = True) -> None:
        """Change the handle. A rollback reverses that, as does `undo` if it is `by_operation`."""
        before = self._ref, self._seen, self._writes[0]
        self._workspace.trail.record(self._set, *before)
        if by_operation:
            self._workspace.on_undo(partial(self._move_back, *before))
        self._set(ref, seen, writes)

    def _move_back(self, ref: Ref, seen: int, writes: int) -> None:
        self._move(ref, seen, writes, by_operation=False)
        self._workspace.trail.put(self._workspace.tensors, ref.name, self)

    def _set(self, ref: Ref, seen: int, writes: int) -> None:
        self._place, self._seen, self._writes[0] = ref, seen, writes


def name_of(function: Callable[..., object]) -> str:
    """`concatenate`, `linalg.det`: a function's name below `numpy`."""
    module = "numpy" if isinstance(function, np.ufunc) else function.__module__
    return f"{module}.{function.__name__}".removeprefix("numpy.")


def apply(workspace: Workspace, name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call one of NumPy's functions by name. If it fails, the engine stays as it was."""
    if name in _ON_DTYPES:
        return getattr(np, name)(*map(partial(_dtype_sample, name), args), **kwargs)
    if name in _PROPERTIES:
        return getattr(apply(workspace, "asarray", *args, *kwargs.values()), name)
    if name == "where" and len(args) == 1:
        name = "nonzero"
    rule = workspace.rules.find(PREFIX + name)
    if rule is None:
        raise TypeError(
            f"numpy.{name} is not supported on symbolic tensors; "
            f"symshape.rule({PREFIX + name!r}) registers a rule for it"
        )
    out = kwargs.pop("out", None)
    targets = out if isinstance(out, tuple) else () if out is None else (out,)
    if WRITES in rule.tags:
        targets = (args[1] if isinstance(args[0], np.ufunc) else args[0],)  # as in `add.at(a, ...)`
    if not all(isinstance(target, TensorBase) for target in targets):
        raise TypeError(
            f"numpy.{name} cannot write a symbolic result into a real array; "
            "write `a = a + x` for `a += x`, or make `a` with numpy.zeros_like(x)"
        )
    args, kwargs = map_arguments((args, kwargs), operand)
    with workspace.operation():
        if COUNTS in rule.tags and args and isinstance(args[0], TensorBase):
            kwargs["count"] = workspace.call("nonzero_count", args[0])
        result = workspace.call(rule.name, *args, **kwargs)
        results = result if isinstance(result, tuple) else (result,)
        options = kwargs.get("casting", "same_kind"), STRETCHES in rule.tags
        pairs = zip(targets, results, strict=bool(targets))
        written = [
            workspace.call_for(TensorBase, PREFIX + "store", *pair, *options) for pair in pairs
        ]
    for target, value in zip(targets, written, strict=True):
        target._overwrite(value)
    copy = kwargs.get("copy")
    if (
        (VIEW in rule.tags if copy is None else not copy)
        and args
        and isinstance(args[0], TensorBase)
    ):
        for view in results:
            assert isinstance(view, TensorBase)
            view._share_memory(args[0])
    return None if WRITES in rule.tags else _packed(rule, targets or results)


def apply_ufunc(
    workspace: Workspace, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
) -> object:
    """Call a ufunc, NumPy's or another library's, or one of its methods."""
    if method == "__call__" and getattr(np, ufunc.__name__, None) is ufunc:
        return apply(workspace, ufunc.__name__, *args, **kwargs)
    name = "ufunc" if method == "__call__" else f"ufunc.{method}"
    return apply(workspace, name, ufunc, *args, **kwargs)


def apply_index(
    workspace: Workspace, rule: str, subject: object, index: object, *others: object
) -> Any:
    """Call a rule that takes an index, and pass it the number of true elements of each mask."""
    items = index if isinstance(index, tuple) else (index,)
    arrays = [x for x in items if not (x is None or x is ... or isinstance(x, slice))]
    with workspace.operation():
        counts = [_count_of(workspace, array) for array in arrays]
        known = {"counts": counts} if any(count is not None for count in counts) else {}
        return workspace.call(rule, *map_arguments((subject, index, *others), operand), **known)


def _count_of(workspace: Workspace, mask: object) -> object:
    if isinstance(mask, np.ndarray) and mask.dtype == bool:
        return int(np.count_nonzero(mask))
    if isinstance(mask, TensorBase) and mask._type.dtype == bool:
        return workspace.call("nonzero_count", operand(mask))
    return None


def operand(leaf: object) -> object:
    """An argument as a rule should get it."""
    if isinstance(leaf, TensorBase):
        return leaf._current()
    if isinstance(leaf, np.ndarray) and leaf.size > MAX_ELEMENTS and leaf.dtype.kind in "iu":
        extremes = ValueRange(int(leaf.min()), int(leaf.max()), frozenset(range(-leaf.ndim, 0)))
        return TensorType(leaf.shape, leaf.dtype, ranges=(extremes,))
    return leaf


def _dtype_sample(name: str, value: object) -> object:
    if isinstance(value, ScalarSymbol):
        return _SAMPLES[value._kind]
    if not isinstance(value, TensorBase):
        return value
    if (dtype := value._type.dtype) is None:
        tensor = value._ref.name
        raise TypeError(f"numpy.{name} needs a dtype, but that of {tensor!r} is undetermined")
    return dtype if name.endswith("info") else np.empty(0, dtype)


def _packed(rule: Rule, results: tuple[object, ...]) -> object:
    if LIST in rule.tags:
        return list(results)
    if len(results) == 1 and TUPLE not in rule.tags:
        return results[0]
    record = next((tag for tag in rule.tags if tag.startswith(RECORD)), None)
    return results if record is None else _record_class(record)(*results)


@cache
def _record_class(tag: str) -> Callable[..., tuple[object, ...]]:
    name, *fields = tag.removeprefix(RECORD).split()
    return namedtuple(name, fields)


@frozen(repr=False)
class ArrayNamespace:
    """NumPy's names, with functions that make symbolic tensors of one engine from any arguments."""

    _workspace: Workspace
    _module: ModuleType = np

    def __getattr__(self, name: str) -> Any:
        if name == "__name__":
            return f"symshape.{self._module.__name__}"
        if name.startswith("_") and not name.startswith("__array_"):
            raise AttributeError(name)
        path = f"{self._module.__name__}.{name}".removeprefix("numpy.")
        if name not in vars(self._module):  # An older NumPy may lack it.
            if PREFIX + (own := _STANDARD_NAMES.get(path, path)) in self._workspace.rules:
                return partial(apply, self._workspace, own)
            if path == "bool":
                return np.bool_
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            return ArrayNamespace(self._workspace, found)
        is_class = isinstance(found, type) and name not in _ON_DTYPES
        if is_class or not callable(found) or name in _SELF_CONTAINED or name.startswith("_"):
            return found
        return partial(apply, self._workspace, name_of(found))

    def __repr__(self) -> str:
        return f"<array namespace {self.__name__}>"
