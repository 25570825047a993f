"""The symbols for one number, condition or string, and their operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeGuard, TypeVar, cast, overload

import numpy as np

from symshape.algebra import (
    Scalar,
    ShapeError,
    UndecidedError,
    Var,
    as_dim,
    latex,
    to_sympy,
)
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.codegen.c import c_expression
from symshape.codegen.tree import Term, tree_of
from symshape.engine.ir.rule_op import ON_SYMBOLS
from symshape.engine.ir.scope import Range
from symshape.engine.loops import LOOP_BOUND, bounds_over
from symshape.engine.substitution import basis_of
from symshape.symbols.base import (
    Data,
    HasFormula,
    Symbol,
    apply,
    as_symbol,
    is_data,
    is_number,
    variable_for,
)
from symshape.symbols.workspace import EngineBase, Operand, Operation, workspace_for, workspace_of

_NUMBERS = ("int", "float", "bool")

_Binary: TypeAlias = Callable[[Symbol, object], object]
# The operands that type checkers accept for each kind.
IntLike: TypeAlias = "int | np.integer | IntSymbol | BoolSymbol"
FloatLike: TypeAlias = "float | np.floating | FloatSymbol"
ConditionLike: TypeAlias = "bool | np.bool_ | BoolSymbol"


def binary(name: str, *kinds: str) -> tuple[_Binary, _Binary]:
    """An operator's method and its reflected method, for operands of these kinds or any number."""
    accepted, rule = kinds or ("int", "float", "bool", "any"), ON_SYMBOLS + name
    takes_ints = "int" in accepted

    def forward(self: Symbol, other: object) -> object:
        workspace = self._workspace
        # The usual operands need no search for their engine.
        if (
            workspace is not None
            and takes_ints
            and (type(other) is int or type(other) is type(self))
        ):
            return Operation.build((workspace, rule), self, other).outputs[0]
        return apply(name, self, other) if is_number(other, accepted) else NotImplemented

    def reflected(self: Symbol, other: object) -> object:
        if self._workspace is not None and takes_ints and type(other) is int:
            return Operation.build((self._workspace, rule), other, self).outputs[0]
        return apply(name, other, self) if is_number(other, accepted) else NotImplemented

    return forward, reflected


def _unary(name: str) -> Callable[[Symbol], object]:
    return lambda self: apply(name, self)


def _power(self: Symbol, exponent: object, modulus: object = None) -> object:
    if not is_number(exponent):
        return NotImplemented
    power = apply("pow", self, exponent)
    return power if modulus is None else power % modulus


class ScalarSymbol(HasFormula[Data]):
    """A symbol that holds one integer, bool, float or string."""

    __slots__ = ()
    __hash__ = Symbol.__hash__

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> object:
        return _apply_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if not all(issubclass(kind, Symbol | np.ndarray) for kind in types):
            return NotImplemented
        on_symbols = _FUNCTIONS.get((function.__name__, len(args)))
        if on_symbols and not kwargs and all(map(is_number, args)):
            return on_symbols(*map(as_symbol, args))
        return getattr(function, "__wrapped__", function)(*args, **kwargs)  # NumPy's own code

    def __eq__(self, other: object) -> BoolSymbol:  # type: ignore[override]
        equal: BoolSymbol = (
            apply("eq", self, other) if is_number(other, _NUMBERS) else NotImplemented
        )
        return equal

    if TYPE_CHECKING:

        def __ne__(self, other: object) -> BoolSymbol: ...  # type: ignore[override]

    def _scalar(self) -> Scalar:
        (formula,) = self._formulas()
        return formula

    @property
    def formula(self) -> Term:
        """The simplified formula as a tree, or the plain constant."""
        return tree_of(self._scalar())

    def to_c(self) -> str:
        """One C99 expression with Python's semantics, over `int64_t` and `double` variables.

        Raises LimitError if a step may overflow within the variables' ranges.
        """
        bounds: dict[str, tuple[int | float, int | float]] = {}
        for variable, symbol in zip(self._variables(), self.free_symbols, strict=True):
            if symbol._kind == "int" and symbol._workspace:
                bounds[variable.name] = symbol._workspace.cases.interval(symbol._ref)[:2]
            else:
                bounds[variable.name] = (0, 1) if symbol._kind == "bool" else (-inf, inf)
        return c_expression(self._scalar(), self._holds, bounds)

    def _equals(self, other: Symbol) -> bool:
        if not (is_number(self, _NUMBERS) and is_number(other, _NUMBERS)):
            return super()._equals(other)
        if (self._kind == "bool") != (other._kind == "bool"):
            return False
        workspace = workspace_of((self, other))
        if workspace is None:
            return bool(self._constant == other._constant)
        return super()._equals(other) or workspace.cases.are_equal(
            self._subject(), other._subject()
        )

    def _proven(self) -> Data:
        """The value, if it is the same after every update."""
        if not self.can_update:
            return cast(Data, self._printed())
        if self._workspace and self._workspace.comes_from_iteration(self._ref):
            return self.value
        raise UndecidedError(
            f"{self} is not a constant, so it cannot stand where Python needs a number, as in "
            "range(); compute with the symbol itself, or read its .value after an update. "
            "To make a tensor beside x, write np.ones((n, n), like=x), or call any function of "
            "x.__array_namespace__()"
        )

    def to_sympy(self) -> Any:
        """The formula as a SymPy expression. `from_sympy` is the way back."""
        if not is_number(self):
            raise TypeError(f"SymPy has no counterpart of {self!r}")
        return to_sympy(cast("Scalar", self._in_all_cases()))

    def _repr_latex_(self) -> str | None:
        return f"${latex(cast('Scalar', self._printed()))}$" if is_number(self) else None


class BoolSymbol(ScalarSymbol[bool]):
    """A condition. Combine with `& | ~`; `bool()` works only if it is proven either way."""

    __slots__ = ()
    _kind = "bool"

    if TYPE_CHECKING:

        def __and__(self, other: ConditionLike) -> BoolSymbol: ...

        __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __and__
    else:
        __and__, __rand__ = binary("and", "bool")
        __or__, __ror__ = binary("or", "bool")
        __xor__, __rxor__ = binary("xor", "bool")

    def __invert__(self) -> BoolSymbol:
        negation: BoolSymbol = apply("not", self)
        return negation

    @overload
    def select(self, then: ConditionLike, otherwise: ConditionLike) -> BoolSymbol: ...  # type: ignore[overload-overlap]
    @overload
    def select(self, then: IntLike, otherwise: IntLike) -> IntSymbol: ...  # type: ignore[overload-overlap]
    @overload
    def select(self, then: IntLike | FloatLike, otherwise: IntLike | FloatLike) -> FloatSymbol: ...
    @overload
    def select(self, then: object, otherwise: object) -> Symbol: ...
    def select(self, then: object, otherwise: object) -> object:
        """The symbol for `then if self else otherwise`."""
        if self._workspace is None:
            return as_symbol(then if self._constant else otherwise)
        return apply("select", self, as_symbol(then), as_symbol(otherwise))

    def __bool__(self) -> bool:
        verdict = self._workspace.cases.prove(self._ref) if self._workspace else self._constant
        if verdict is None and self._workspace and self._workspace.comes_from_iteration(self._ref):
            return self.value
        if verdict is None:
            raise UndecidedError(
                f"{self} is not proven either way; use ss.select for `if`, & and | for `and` and "
                "`or`, ss.minimum and ss.maximum for min and max, engine.prove() or "
                "engine.assume(), or .value after an update"
            )
        return bool(verdict)


class StrSymbol(ScalarSymbol[str]):
    """A string, such as a data layout. `+` joins, and `==` gives a `BoolSymbol`."""

    __slots__ = ()
    _kind = "str"
    __hash__ = ScalarSymbol.__hash__

    def __eq__(self, other: object) -> BoolSymbol:  # type: ignore[override]
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        if workspace_of((self, other)) is None:
            return BoolSymbol(self.equals(other))
        equal: BoolSymbol = apply("same_data", self, other)
        return equal

    def __add__(self, other: str | StrSymbol) -> StrSymbol:
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        workspace = workspace_of((self, other))
        return apply("join", self, other) if workspace else StrSymbol(f"{self}{other}")

    def __radd__(self, other: str) -> StrSymbol:
        return StrSymbol(other) + self if isinstance(other, str) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self != "")


class _ArithmeticMixin:
    """The operators of the symbols that may hold a number. Each subclass declares their types."""

    __slots__ = ()

    if not TYPE_CHECKING:
        __add__, __radd__ = binary("add")
        __sub__, __rsub__ = binary("sub")
        __mul__, __rmul__ = binary("mul")
        __pow__, __rpow__ = _power, binary("pow")[1]
        __truediv__, __rtruediv__ = binary("truediv")
        __floordiv__, __rfloordiv__ = binary("floordiv")
        __mod__, __rmod__ = binary("mod")
        __lt__, __le__, __gt__, __ge__ = (binary(name)[0] for name in ("lt", "le", "gt", "ge"))
        __floor__, __ceil__, __trunc__ = map(_unary, ("floor", "ceil", "trunc"))

    def __divmod__(self, other: object) -> tuple[Self, Self]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: object) -> tuple[Self, Self]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __neg__(self) -> Self:
        negated: Self = apply("neg", self)
        return negated

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        magnitude: Self = apply("abs", self)
        return magnitude

    def __round__(self, digits: int | None = None) -> IntSymbol:
        if digits is not None:
            raise TypeError("only an IntSymbol rounds to digits; write round(x * 100) / 100")
        rounded: IntSymbol = apply("round", self)
        return rounded


Number = TypeVar("Number", int, float)


class _NumberSymbol(_ArithmeticMixin, ScalarSymbol[Number]):
    """What integers and floats share."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __lt__(self, other: IntLike | FloatLike | DynamicSymbol) -> BoolSymbol: ...
        def __truediv__(self, other: IntLike | FloatLike) -> FloatSymbol: ...
        def __floor__(self) -> IntSymbol: ...

        __le__ = __gt__ = __ge__ = __lt__
        __rtruediv__ = __truediv__
        __ceil__ = __trunc__ = __floor__

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self._proven())

    def __float__(self) -> float:
        return float(self._proven())


class IntSymbol(_NumberSymbol[int]):
    """An integer, with Python's arithmetic. `/` gives a `FloatSymbol`, `<` a `BoolSymbol`."""

    __slots__ = ()
    _kind = "int"

    def __init__(
        self,
        value: object = None,
        *,
        name: str | None = None,
        min: int | float | IntSymbol | None = None,
        max: int | float | IntSymbol | None = None,
        divisor: int = 1,
        remainder: int = 0,
        engine: EngineBase | None = None,
    ) -> None:
        """A constant, or a variable with `min <= it <= max` and `it % divisor == remainder`.

        A variable's `min` and `max` may be symbols, as those of a loop's variable are.
        """
        ends = [x if value is None and _is_varying(x) else None for x in (min, max)]
        low = self._bound(min, -inf) if ends[0] is None else None
        high = self._bound(max, inf) if ends[1] is None else None
        divisor, remainder = self._integer(divisor), self._integer(remainder)
        if not 0 <= remainder < divisor:
            raise ShapeError(f"need 0 <= remainder < divisor, not {remainder} and {divisor}")
        if value is None:
            self._declare_between(engine, name, Range(low, high, divisor, remainder), *ends)
            return
        super().__init__(value)
        n = self.value
        if (low is not None and n < low) or (high is not None and n > high):
            raise ShapeError(f"{n} is outside min={low}, max={high}")
        if n % divisor != remainder:
            raise ShapeError(f"{n} % {divisor} is not {remainder}")

    def _declare_between(
        self,
        engine: EngineBase | None,
        name: str | None,
        declared: Range,
        low: IntSymbol | None,
        high: IntSymbol | None,
    ) -> None:
        if low is None and high is None:
            self._declare(engine, name, declared)
            return
        workspace = workspace_for(engine)
        workspace_of((low, high), workspace)
        with workspace.operation(can_undo=False):
            workspace.require_defined(workspace.undefined_when((low, high)))
            self._declare(engine, name, declared)
            for end, compare in ((low, operator.ge), (high, operator.le)):
                if end is None:
                    continue
                if workspace.cases.prove((bound := compare(self, end))._ref) is False:
                    raise ShapeError(f"the range of {self} is empty, as it cannot reach {end}")
                label = workspace.derived.unused_name(LOOP_BOUND)
                workspace.append_named(ON_SYMBOLS + "assume", (bound,), label)

    @classmethod
    def _bound(cls, value: object, endless: float) -> int | None:
        is_open = value is None or (isinstance(value, float) and value == endless)
        return None if is_open else cls._integer(value)

    @classmethod
    def _integer(cls, value: object) -> int:
        if type(value) is int:
            return value
        if isinstance(value, Symbol) and value.can_update:
            raise TypeError(
                f"expected a constant integer, not {value}; only a variable's min and max may be "
                "symbols, and engine.assume states other facts, as in assume(a % b == 0)"
            )
        return cast(int, cls._accept(value))

    if TYPE_CHECKING:

        @overload
        def __add__(self, other: IntLike) -> IntSymbol: ...
        @overload
        def __add__(self, other: FloatLike) -> FloatSymbol: ...
        @overload
        def __add__(self, other: DynamicSymbol) -> DynamicSymbol: ...
        def __add__(self, other: object) -> object: ...
        def __floordiv__(self, other: IntLike) -> IntSymbol: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__
        __rfloordiv__ = __mod__ = __rmod__ = __floordiv__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __floordiv__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __floordiv__
    else:
        __lshift__, __rlshift__ = binary("lshift", "int", "bool")
        __rshift__, __rrshift__ = binary("rshift", "int", "bool")
        __and__, __rand__ = binary("bitand", "int", "bool")
        __or__, __ror__ = binary("bitor", "int", "bool")
        __xor__, __rxor__ = binary("bitxor", "int", "bool")

    def __round__(self, digits: int | None = None) -> IntSymbol:
        if digits is None or digits >= 0:
            return self
        unit: int = 10**-digits
        # As in Python, a half rounds to the even multiple.
        return (self + (unit // 2 - 1) + self // unit % 2) // unit * unit

    def __invert__(self) -> IntSymbol:
        return -self - 1

    def __index__(self) -> int:
        return int(self._proven())

    def _interval(self) -> StridedInterval:
        if self._workspace is None:
            return StridedInterval(self.value, self.value, 0, self.value)
        return self._workspace.cases.interval(self._ref)

    @property
    def min(self) -> int | float:
        """The best lower bound known, or `-math.inf`."""
        return self._interval().low

    @property
    def max(self) -> int | float:
        """The best upper bound known, or `math.inf`."""
        return self._interval().high

    @property
    def divisor(self) -> int:
        """With `remainder`: `self % divisor == remainder` always. It is 0 for a constant."""
        return self._interval().step

    @property
    def remainder(self) -> int:
        """See `divisor`."""
        return self._interval().remainder

    def bounds(self, *variables: IntSymbol | str) -> tuple[IntSymbol | float, IntSymbol | float]:
        """The least and the greatest value while these variables run over their ranges.

        Each is a formula in the other variables, or an infinity where no bound is found. The ranges
        are those that were declared or assumed.
        """
        workspace = workspace_of((self, variables))
        if workspace is None or self._workspace is None:
            return self, self
        chosen = {variable_for(workspace, key) for key in variables}
        integers = {variable for variable in chosen if isinstance(variable, Var)}
        if chosen - integers:
            raise TypeError("bounds takes integer variables, not floats")
        formula, premises = basis_of(workspace.derived, self._ref, self._scalar())
        ends, used = bounds_over(workspace.cases, as_dim(formula), integers)
        low, high = (
            endless
            if end is None
            else IntSymbol._at(workspace, workspace.derived.add_with_premises(end, premises + used))
            for end, endless in zip(ends, (-inf, inf), strict=True)
        )
        return low, high

    def _known_bounds(self) -> list[str]:
        low, high, divisor, remainder = self._interval()
        facts = {"min": low, "max": high}
        if divisor > 1:
            facts["divisor"] = divisor
            if remainder:
                facts["remainder"] = remainder
        return [f"{name}={n}" for name, n in facts.items() if isinstance(n, int)]


def _is_varying(bound: object) -> TypeGuard[IntSymbol]:
    return isinstance(bound, IntSymbol) and bound.can_update


class FloatSymbol(_NumberSymbol[float]):
    """A double. `math.floor`, `math.ceil`, `math.trunc` and `round` give an `IntSymbol`."""

    __slots__ = ()
    _kind = "float"

    if TYPE_CHECKING:

        def __add__(self, other: IntLike | FloatLike) -> FloatSymbol: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__

    def float32(self) -> FloatSymbol:
        """The nearest float32, as a cast would give."""
        rounded: FloatSymbol = apply("float32", self)
        return rounded


class DynamicSymbol(_ArithmeticMixin, Symbol):
    """A variable that has no kind until it is updated, and may change kind at each update.

    `is_`, `as_`, `equals` and printing see through it to the value that it holds now. Arithmetic
    and indexing give another one, which follows updates.
    """

    __slots__ = ()
    _kind = "any"
    __hash__ = Symbol.__hash__
    __iter__ = None  # Otherwise Python would iterate by indexing, which never ends.

    def __init__(
        self, value: object = None, *, name: str | None = None, engine: EngineBase | None = None
    ) -> None:
        data = None if value is None else self._accept(value)
        super().__init__(name=name, engine=engine)
        self.update(data)

    if TYPE_CHECKING:

        def __add__(self, other: object) -> DynamicSymbol: ...
        def __lt__(self, other: object) -> BoolSymbol: ...
        def __floor__(self) -> DynamicSymbol: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __add__
        __le__ = __gt__ = __ge__ = __lt__
        __ceil__ = __trunc__ = __floor__

    def _resolved(self) -> Symbol:
        return as_symbol(self.value) if self.has_data else self

    @property
    def target(self) -> Symbol | None:
        """What it holds now, as a constant symbol of that kind; None before an update."""
        return self._resolved() if self.has_data else None

    @property
    def length(self) -> IntSymbol:
        """The length of the list or string that it holds, as a symbol that follows updates."""
        length: IntSymbol = apply("length", self)
        return length

    def __len__(self) -> int:
        """The length of the list or string that it holds now."""
        if not isinstance(self.value, tuple | str):
            raise TypeError(f"{self!r} holds no list, and so has no length")
        return len(self.value)

    def __eq__(self, other: object) -> Any:
        return apply("same_data", self, other) if is_data(other) else NotImplemented

    def __bool__(self) -> bool:
        raise UndecidedError(f"{self} may change at any update; test its .value, or use ss.select")

    def __getitem__(self, index: object) -> Any:
        return apply("dynamic_item", self, index)

    def __str__(self) -> str:
        return str(self._resolved()) if self.has_data else super().__str__()

    def __repr__(self) -> str:
        return f"DynamicSymbol({self._resolved()!r})" if self.has_data else super().__repr__()


_negate = partial(apply, "not")
_UFUNCS: dict[str, Callable[..., object]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "divmod": divmod, "power": operator.pow, "negative": operator.neg, "absolute": abs,
    "minimum": partial(apply, "min"), "maximum": partial(apply, "max"),
    "equal": operator.eq, "not_equal": operator.ne,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "bitwise_and": operator.and_, "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "ceil": math.ceil, "floor": math.floor, "trunc": math.trunc, "rint": round,
    "positive": operator.pos, "square": lambda x: x * x, "invert": operator.invert,
    "logical_not": _negate, "logical_and": lambda a, b: ~(_negate(a) | _negate(b)),
    "logical_or": lambda a, b: ~(_negate(a) & _negate(b)),
    "logical_xor": lambda a, b: _negate(a) ^ _negate(b),
}  # fmt: skip
# NumPy's other functions that give symbols, by their name and number of arguments.
_FUNCTIONS: dict[tuple[str, int], Callable[..., object]] = {
    ("round", 1): round,
    ("around", 1): round,
    ("clip", 3): lambda x, low, high: apply("min", apply("max", x, low), high),
    ("where", 3): lambda condition, a, b: _negate(condition).select(b, a),
}


def _apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], keywords: dict[str, object]
) -> object:
    """The ufuncs for Python's operators and roundings give symbols. All others give tensors."""
    if any(isinstance(x, Operand) and not isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    scalars = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
    is_call = method == "__call__"
    if is_call and not keywords and ufunc.__name__ in _UFUNCS and all(map(is_number, scalars)):
        return _UFUNCS[ufunc.__name__](*map(as_symbol, scalars))
    if not any(isinstance(x, Symbol) and x.can_update for x in inputs):
        values = [x.value if isinstance(x, Symbol) else x for x in inputs]
        return getattr(ufunc, method)(*values, **keywords)
    workspace = workspace_of(inputs)
    if workspace is None or not is_call:
        return NotImplemented
    return Operation.build((workspace, f"numpy::{ufunc.__name__}"), *inputs, **keywords).run()
