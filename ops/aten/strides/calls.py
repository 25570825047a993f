"""`Call` and `StrideRule`: what a rule for strides is given, and how it is registered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from symshape.engine.ir import Dims, Slot, map_arguments, signature_of
from symshape.engine.ir.registry import expand_names
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.strides.layout import Case, Layout

T = TypeVar("T")
Layouts: TypeAlias = "Layout | Sequence[Layout]"
Function = TypeVar("Function", bound=Callable[..., Layouts])


class Call(NamedTuple):
    """A node as a rule sees it. `inputs` has a `Layout` for each tensor.

    `results` have their shapes and dtypes, but no strides yet.
    """

    case: Case
    op: AtenOp
    inputs: Sequence[object]
    results: Sequence[Layout]

    @property
    def result(self) -> Layout:
        return self.results[0]

    @property
    def shape(self) -> Dims:
        return self.results[0].shape

    @property
    def tensors(self) -> list[Layout]:
        return [x for x in self.inputs if isinstance(x, Layout)]

    def arguments(self) -> dict[str, object]:
        """The operator's arguments by their names in the schema."""
        return {
            name: map_arguments(given, lambda x: self.inputs[x.index] if type(x) is Slot else x)
            for name, given in arguments_of(self.op).items()
        }

    def apply(self, function: Callable[..., T]) -> T:
        """Call `function(self, ...)`, whose parameters receive the arguments as an adapter's do."""
        given, signature = self.arguments(), signature_of(function)
        names = self.op.operator.positional or given
        leading = [given[name] for name in list(names)[: len(signature.positional)]]
        keywords = {name: given[name] for name in signature.keyword_only if name in given}
        return function(self, *leading, **keywords)


def arguments_of(op: AtenOp) -> dict[str, object]:
    """An op's arguments by name, with a `Slot` for each input of the node."""
    names = op.operator.positional or [f"arg{index}" for index in range(len(op.args))]
    given = dict(zip(names, op.args, strict=False)) | op.kwargs
    return given | {name: x for name, x in op.operator.defaults.items() if name not in given}


class Sharing(Enum):
    """Whether a result lies in an input's storage."""

    NEVER = "never"
    ALWAYS = "always"
    BY_STRIDES = "it depends on the input's strides"


class StrideRule(NamedTuple):
    """`function` gives the layout of each result. It may use the strides of the inputs it `reads`.

    A result that shares a storage shares the first input's. Only if the first argument is a list of
    tensors does each result share its own input's.
    """

    function: Callable[..., Layouts]
    reads: Literal["none", "first", "all"] = "first"
    sharing: Sharing = Sharing.NEVER


RULES: dict[str, StrideRule] = {}  # by operator, with the overload if that matters


def stride_rule(
    names: str, reads: Literal["none", "first", "all"] = "first", sharing: Sharing = Sharing.NEVER
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(expand_names(names), StrideRule(function, reads, sharing)))
        return function

    return register
