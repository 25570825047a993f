"""Formulas as the traced code holds them: numbers that pass for `int` and `float`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Self, TypeAlias

import numpy as np
import torch

from symshape.algebra import Cond, Expr, Int, Real
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir import Opaque
from symshape.frontends.tracing.patches import given_any, replaced
from symshape.frontends.tracing.path import Path
from symshape.frontends.tracing.running.internals import (
    TAKING_CONDITIONS,
    Argument,
    Formula,
    Node,
    formula_of,
)
from symshape.frontends.tracing.sites import Site, current_site, package_of

SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
Boxed: TypeAlias = "int | float | Size | Ratio | torch.SymBool"

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_TOTAL = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max", *_COMPARISONS})
_UFUNCS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv",
    "floor_divide": "floordiv", "remainder": "mod", "minimum": "min", "maximum": "max",
    "sqrt": "sqrt",
}  # fmt: skip


class UnhashableError(TypeError):
    """einops used a size as a key. It mostly catches this, and does without its cache."""

    def __init__(self, site: Site) -> None:
        super().__init__(f"a symbolic size is used as a key at {site}")
        self.site = site


class Numbers:
    """The arithmetic of one run. What may fail or rest on a limit becomes a step, by `apply`.

    A size that is used as a key is fixed by a guard; by einops, only at the `hashing` sites.
    """

    def __init__(
        self, path: Path, apply: Callable[..., Formula], hashing: Collection[Site]
    ) -> None:
        self.path, self.hashing, self._apply = path, hashing, apply
        self.is_exact = False  # whether C++ may not take a default for a condition that is open
        self.from_numpy: set[Formula] = set()  # floats that would really be NumPy's float64
        self._results: dict[Hashable, Formula] = {}
        self._boxes: dict[Formula, Boxed] = {}

    def box(self, formula: Formula) -> Boxed:
        """What the traced code gets for a formula."""
        if not isinstance(formula, Expr | Opaque):
            return formula
        if formula not in self._boxes:
            kind = Size if isinstance(formula, Int) else Ratio
            box = torch.SymBool if isinstance(formula, Cond) else kind
            self._boxes[formula] = box(Node(formula, self))
        return self._boxes[formula]

    def calculate(self, operator: str, *operands: Formula) -> Formula:
        self.path.require_running()
        key = (operator, *operands, *map(type, operands))  # 1, 1.0 and True are equal
        result = self._results.get(key)
        if result is None:
            result = self._results[key] = self._calculate(operator, operands)
        if self.from_numpy and isinstance(result, Real) and self.from_numpy & {*operands}:
            self.from_numpy.add(result)
        return result

    def _calculate(self, operator: str, operands: tuple[Formula, ...]) -> Formula:
        if all(isinstance(operand, int | Int) for operand in operands):
            last = operands[-1]
            divides = operator in ("floordiv", "mod") and isinstance(last, int) and last != 0
            if divides or operator in _TOTAL:
                result: Formula = OPERATORS[operator](*operands)
                return result
        elif operator in ("floordiv", "mod") and all(map(self.path.can_decide, operands)):
            a, b = map(self.decide, operands)  # On floats these have no formula.
            return a // b if operator == "floordiv" else a % b
        return self._apply(operator, *operands)

    def decide(self, value: Formula) -> int | float:
        return self.path.decide(value)

    def prove(self, condition: Formula) -> bool | None:
        if isinstance(condition, Cond):
            return self.path.builder.facts.prove(condition)
        return bool(condition)

    def presume(self, condition: Formula, default: bool, exactly: bool = False) -> bool:
        """For code that says it can go either way. Only torch's indexing is believed."""
        if (exactly or self.is_exact) and self.path.can_decide(condition):
            return bool(self.decide(condition))
        verdict = self.prove(condition)
        return default if verdict is None else verdict

    def require(self, condition: Formula) -> None:
        if not self.prove(condition):
            self._apply("require", condition)


@contextmanager
def taking_sizes() -> Iterator[None]:
    """Mends `math.sqrt`, which would fix a size, and `np.arange`, which would give objects."""
    arange = np.arange

    def root(number: _Number) -> Boxed:
        return number._numbers.box(number._numbers.calculate("sqrt", number.node.expr))

    def counted(*limits: Argument, **options: Argument) -> object:
        return arange(*map(_fixed, limits), **options)

    with (
        replaced(math, "sqrt", given_any((_Number,), root)),
        replaced(np, "arange", given_any((_Number,), counted)),
    ):
        yield


def _fixed(value: Argument) -> Argument:
    return value._value() if isinstance(value, _Number) else value


def _operand(value: object) -> Formula | None:
    if type(value) in (int, float, bool):
        return value  # type: ignore[return-value]
    if isinstance(value, SYMBOLIC_NUMBERS):
        return formula_of(value)
    if isinstance(value, np.integer | np.floating):
        return value.item()
    return value + 0 if isinstance(value, int | float) else None


@cache
def _is_internal(module: str) -> bool:
    return module.partition(".")[0] in ("torch", "symshape") and not module.startswith("torch.nn")


class _Number:
    """What `Size` and `Ratio` share. The operators are added below."""

    node: Node
    _passes_for: type

    @property
    def _numbers(self) -> Numbers:
        return self.node.arithmetic  # type: ignore[return-value]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this. Only torch's internals mean "is a constant" by asking."""
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return type(self) if _is_internal(asker) else self._passes_for

    def _value(self) -> int | float:
        return self._numbers.decide(self.node.expr)

    def __bool__(self) -> bool:
        return bool(self._numbers.decide(self._numbers.calculate("ne", self.node.expr, 0)))

    def __float__(self) -> float:
        return float(self._value())

    def __int__(self) -> int:
        return int(self._numbers.decide(self._numbers.calculate("trunc", self.node.expr)))

    def __hash__(self) -> int:
        # Other code may catch the error too, and then go a way that it never really goes.
        is_einops = package_of(sys._getframe(1)) == "einops"
        if is_einops and (site := current_site()) not in self._numbers.hashing:
            raise UnhashableError(site)
        return hash(self._value())

    def __round__(self, digits: int | None = None) -> Boxed:
        if digits is None:
            return self._numbers.box(self._numbers.calculate("round", self.node.expr))
        return round(self._value(), digits)

    def __pow__(self, exponent: object, modulus: int | None = None) -> object:
        power: Argument = _binary("pow")(self, exponent)
        return power if modulus is None else power % modulus

    def __divmod__(self, other: object) -> tuple[Boxed, Boxed]:
        return self // other, self % other  # type: ignore[operator]

    def __rdivmod__(self, other: object) -> tuple[Boxed, Boxed]:
        return other // self, other % self  # type: ignore[operator]

    def __format__(self, spec: str) -> str:
        return repr(self)  # Logging a size should not fix it.

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        operands = [formula for formula in map(_operand, inputs) if formula is not None]
        numbers, name = self._numbers, ufunc.__name__
        is_plain = method == "__call__" and not options and len(operands) == len(inputs)
        if is_plain and name in _UFUNCS:
            result = numbers.box(numbers.calculate(_UFUNCS[name], *operands))
        elif is_plain and name in ("floor", "ceil") and isinstance(self, Ratio):
            result = getattr(math, name)(self) * 1.0
        else:
            return getattr(ufunc, method)(*map(_fixed, inputs), **options)
        if isinstance(result, Ratio):
            numbers.from_numpy.add(formula_of(result))
        return result


class Size(_Number, torch.SymInt):  # type: ignore[misc]
    """An integer that depends on the dims."""

    _passes_for = int

    def __int__(self) -> int:
        return int(self._value())

    def __invert__(self) -> object:
        return -1 - self


class Ratio(_Number, torch.SymFloat):  # type: ignore[misc]
    """A float that depends on the dims, or on the data."""

    _passes_for = float

    def is_integer(self) -> bool:
        return bool(self == math.floor(self))


def _unary(operator: str) -> Callable[[_Number], Boxed]:
    return lambda self: self._numbers.box(self._numbers.calculate(operator, self.node.expr))


def _binary(operator: str, reflected: bool = False) -> Callable[[_Number, object], object]:
    def method(self: _Number, other: object) -> object:
        numbers, operand = self._numbers, _operand(other)
        if operand is None:
            return NotImplemented
        pair = (operand, self.node.expr) if reflected else (self.node.expr, operand)
        return numbers.box(numbers.calculate(operator, *pair))

    return method


def _comparison(operator: str) -> Callable[[_Number, object], object]:
    def method(self: _Number, other: object) -> object:
        """A real bool, which `is True` and torch's argument parser need, wherever that can be."""
        numbers, operand = self._numbers, _operand(other)
        # A key that an earlier trace left in some cache must match nothing.
        is_stale = isinstance(other, _Number) and other._numbers is not numbers
        if operand is None or is_stale or numbers.path.is_over:
            return NotImplemented
        condition = numbers.calculate(operator, self.node.expr, operand)
        if (verdict := numbers.prove(condition)) is not None:
            return verdict
        may_state_it = not TAKING_CONDITIONS.isdisjoint(sys._getframe(1).f_code.co_names)
        if may_state_it or not numbers.path.can_decide(condition):
            return numbers.box(condition)
        return numbers.decide(condition)

    return method


for _name in ("neg", "pos", "abs", "floor", "ceil", "trunc", "sym_float"):
    setattr(_Number, f"__{_name}__", _unary(_name))
for _name in "add sub mul truediv floordiv mod lshift rshift and_ or_ xor".split():  # noqa: SIM905
    setattr(_Number, f"__{_name.rstrip('_')}__", _binary(_name))
    setattr(_Number, f"__r{_name.rstrip('_')}__", _binary(_name, reflected=True))
_Number.__rpow__ = _binary("pow", reflected=True)  # type: ignore[attr-defined]
for _name in ("min", "max"):
    setattr(_Number, f"__sym_{_name}__", _binary(_name))
for _name in _COMPARISONS:
    setattr(_Number, f"__{_name}__", _comparison(_name))
