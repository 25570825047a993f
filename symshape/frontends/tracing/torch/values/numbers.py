"""Symbolic sizes as the traced code sees them: objects that behave like `int` and `float`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Hashable
from functools import cache
from operator import floordiv, mod
from typing import Self, TypeAlias

import numpy as np
import torch
from torch.fx.node import Argument

from symshape.algebra import Cond, Expr, Int, Real
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir import Opaque
from symshape.engine.ir.types import Value
from symshape.frontends.tracing.introspection.bytecode import is_writing_a_report
from symshape.frontends.tracing.introspection.patches import (
    Function,
    Patch,
    if_any_argument,
    writing_json,
)
from symshape.frontends.tracing.introspection.sites import Site, current_site, package_of
from symshape.frontends.tracing.recording import Recording
from symshape.frontends.tracing.torch.internals import (
    TAKING_CONDITIONS,
    Formula,
    SymNode,
    formula_of,
)
from symshape.frontends.tracing.tracer import RetryError
from symshape.ops.aten.calls import Setting, helper_op

SYMBOLIC_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
Boxed: TypeAlias = "int | float | SymbolicInt | SymbolicFloat | torch.SymBool"

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# These are defined for all integers, so they need no constraint and no node in the graph.
_TOTAL = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max", *_COMPARISONS})
_UFUNCS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv",
    "floor_divide": "floordiv", "remainder": "mod", "minimum": "min", "maximum": "max",
    "sqrt": "sqrt",
}  # fmt: skip


class UnhashableError(RetryError, TypeError):
    """Raised when einops hashes a size. It usually catches this and bypasses its cache."""

    def __init__(self, site: Site) -> None:
        super().__init__(f"a symbolic size is used as a key at {site}")
        self.site = site


class Numbers:
    """Arithmetic on the sizes of one run.

    An operation that may fail or overflow becomes a node of the graph, so that its rule can add the
    constraints. Hashing a size fixes it with a guard. einops may do that only at `hashing_sites`,
    and elsewhere gets an `UnhashableError`.
    """

    def __init__(
        self, recording: Recording, setting: Setting, hashing_sites: Collection[Site]
    ) -> None:
        self.path, self.hashing_sites = recording.path, hashing_sites
        self._recording, self._setting = recording, setting
        self.is_exact = False  # If set, `presume` adds a guard instead of returning its default.
        self.on_fixing: Callable[[], None] = lambda: None  # called before a number is fixed
        self.from_numpy: set[Formula] = set()  # floats that a real run has as NumPy's float64
        self._results: dict[Hashable, Formula] = {}
        self._boxes: dict[Formula, Boxed] = {}

    def forget_undone(self) -> None:
        self._results.clear()

    def box(self, formula: Formula) -> Boxed:
        """Wrap a formula in a symbolic number. A constant is returned as it is."""
        if not isinstance(formula, Expr | Opaque):
            return formula
        if formula not in self._boxes:
            kind = SymbolicInt if isinstance(formula, Int) else SymbolicFloat
            box = torch.SymBool if isinstance(formula, Cond) else kind
            self._boxes[formula] = box(SymNode(formula, self))
        return self._boxes[formula]

    def calculate(self, operator: str, *operands: Formula) -> Formula:
        self.path.require_running()
        key = (operator, *operands, *map(type, operands))  # The types tell 1, 1.0 and True apart.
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
            a, b = map(self.decide, operands)  # On floats, these operators have no formula.
            return a // b if operator == "floordiv" else a % b
        value = self._add_node(f"python::{operator}", *operands)
        if not isinstance(value, int | float | Expr | Opaque):
            raise TypeError(f"the rule for {operator} returned {value!r}, which is not a number")
        return value

    def _add_node(self, rule: str, *arguments: Formula | str, name: str = "") -> Value:
        rules = self.path.builder.engine.rules
        op = helper_op(rules, self._setting, rule, *arguments, name=name, returns="Any")
        ((_, value),) = self._recording.add_node(op, [], 1, is_list=False)
        return value

    def decide(self, value: Formula) -> int | float:
        if isinstance(value, Int | Real | Opaque) and not self.path.is_constant(value):
            self.on_fixing()
        return self.path.decide(value)

    def test(self, condition: Formula) -> bool:
        return self.path.test(condition)

    def prove(self, condition: Formula) -> bool | None:
        if isinstance(condition, Cond):
            return self.path.builder.facts.prove(condition)
        return bool(condition)

    def holds(self, condition: Formula) -> bool:
        """Whether it is proven. Unlike `prove`, this does not try to refute it."""
        if isinstance(condition, Cond):
            return self.path.builder.facts.holds(condition)
        return bool(condition)

    def presume(self, condition: Formula, default: bool, exactly: bool = False) -> bool:
        """Answer `guard_or_false` or `guard_or_true`, whose callers claim that `default` is safe.

        That claim is trusted only for torch's indexing code. For any other, a guard is added.
        """
        if (exactly or self.is_exact) and self.path.can_decide(condition):
            return bool(self.decide(condition))
        verdict = self.prove(condition)
        return default if verdict is None else verdict

    def require(self, condition: Formula, reason: str = "a check fails", name: str = "") -> None:
        """Add a constraint. Reports show its `name` as that of the operator that needs it."""
        if not self.holds(condition):
            self._add_node("aten::_assert_scalar", condition, reason, name=name)


def math_on_sizes() -> list[Patch]:
    """Patch `math.sqrt` to return a formula, and some other functions to fix their sizes.

    Unpatched, `math.sqrt` would fix the size, and the others would not take a size for a number.
    """

    def root(number: _SymbolicNumber) -> Boxed:
        return number._numbers.box(number._numbers.calculate("sqrt", number.node.expr))

    def fixing(original: Function) -> Function:
        return lambda *args, **kwargs: original(*map(fixed, args), **kwargs)

    return [
        (math, "sqrt", if_any_argument((_SymbolicNumber,), root)),
        (np, "arange", fixing),
        (np.random, "permutation", fixing),
        writing_json(_SymbolicNumber, fixed),
    ]


def fixed(value: Argument) -> Argument:
    """A symbolic number's value in the example, with a guard. Anything else stays as it is."""
    return value._value() if isinstance(value, _SymbolicNumber) else value


def _operand(value: object) -> Formula | None:
    """The other operand of a Python operator as a formula, or None if it is not a number."""
    if type(value) is int or type(value) is float or type(value) is bool:
        return value
    if isinstance(value, SYMBOLIC_NUMBERS):
        return formula_of(value)
    if isinstance(value, np.integer | np.floating):
        return value.item()
    return value + 0 if isinstance(value, int | float) else None


@cache
def is_internal(module: str) -> bool:
    return module.partition(".")[0] in ("torch", "symshape") and not module.startswith("torch.nn")


class _SymbolicNumber:
    """The base of `SymbolicInt` and `SymbolicFloat`. Most operators are added at the file's end."""

    node: SymNode[Numbers]
    _builtin: type

    @property
    def _numbers(self) -> Numbers:
        return self.node.arithmetic

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, except in torch's internals.

        There, that test means "is this a constant?", and must be false.
        """
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return type(self) if is_internal(caller) else self._builtin

    def _value(self) -> int | float:
        return self._numbers.decide(self.node.expr)

    def __bool__(self) -> bool:
        return self._numbers.test(self._numbers.calculate("ne", self.node.expr, 0))

    def __float__(self) -> float:
        return float(self._value())

    def __int__(self) -> int:
        return int(self._numbers.decide(self._numbers.calculate("trunc", self.node.expr)))

    def __hash__(self) -> int:
        # Only einops gets the error. Other code might catch it and take a path that a real run
        # never takes.
        is_einops = package_of(sys._getframe(1)) == "einops"
        if is_einops and (site := current_site()) not in self._numbers.hashing_sites:
            raise UnhashableError(site)
        return hash(self._value())

    def __round__(self, digits: int | None = None) -> Boxed:
        if digits is None:
            return self._numbers.box(self._numbers.calculate("round", self.node.expr))
        return round(self._value(), digits)

    def __pow__(self, exponent: object, modulus: int | None = None) -> object:
        power: Argument = _binary("pow")(self, exponent)
        return power if modulus is None else power % modulus

    def __rpow__(self, base: object) -> object:
        return _binary("pow", reflected=True)(self, base)

    def __divmod__(self, other: object) -> tuple[Boxed, Boxed]:
        return floordiv(self, other), mod(self, other)

    def __rdivmod__(self, other: object) -> tuple[Boxed, Boxed]:
        return floordiv(other, self), mod(other, self)

    def __format__(self, spec: str) -> str:
        return format(self._value(), spec) if self._needs_digits() else self.node.str()

    def __repr__(self) -> str:
        return format(self)

    def _needs_digits(self) -> bool:
        """Whether the code may compute with its text. Logging a size should not fix it."""
        path = self._numbers.path
        return (
            path.is_running_here() and not is_writing_a_report() and path.can_decide(self.node.expr)
        )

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
        elif is_plain and name in ("floor", "ceil") and isinstance(self, SymbolicFloat):
            result = getattr(math, name)(self) * 1.0
        else:
            return getattr(ufunc, method)(*map(fixed, inputs), **options)
        if isinstance(result, SymbolicFloat):
            numbers.from_numpy.add(formula_of(result))
        return result


class SymbolicInt(_SymbolicNumber, torch.SymInt):
    """An integer that depends on the dims."""

    _builtin = int

    def __int__(self) -> int:
        return int(self._value())

    def __invert__(self) -> object:
        return -1 - self


class SymbolicFloat(_SymbolicNumber, torch.SymFloat):
    """A float that depends on the dims, or on the data."""

    _builtin = float

    def is_integer(self) -> bool:
        return bool(self == math.floor(self))


def _unary(operator: str) -> Callable[[_SymbolicNumber], Boxed]:
    return lambda self: self._numbers.box(self._numbers.calculate(operator, self.node.expr))


def _binary(operator: str, reflected: bool = False) -> Callable[[_SymbolicNumber, object], object]:
    def method(self: _SymbolicNumber, other: object) -> object:
        numbers, operand = self._numbers, _operand(other)
        if operand is None:
            return NotImplemented
        pair = (operand, self.node.expr) if reflected else (self.node.expr, operand)
        return numbers.box(numbers.calculate(operator, *pair))

    return method


def _comparison(operator: str) -> Callable[[_SymbolicNumber, object], object]:
    def method(self: _SymbolicNumber, other: object) -> object:
        """Return a real `bool` if possible, since `is True` and torch's argument parser need one.

        The result stays symbolic if the calling function may pass it to `torch._check` or the like.
        """
        numbers, operand = self._numbers, _operand(other)
        # An earlier trace may have left a size as a key in some cache. It must not equal anything.
        is_stale = isinstance(other, _SymbolicNumber) and other._numbers is not numbers
        if operand is None or is_stale or numbers.path.is_over:
            return NotImplemented
        condition = numbers.calculate(operator, self.node.expr, operand)
        if (verdict := numbers.prove(condition)) is not None:
            return verdict
        may_be_checked = not TAKING_CONDITIONS.isdisjoint(sys._getframe(1).f_code.co_names)
        if may_be_checked or not numbers.path.can_decide(condition):
            return numbers.box(condition)
        return numbers.test(condition)

    return method


for _name in ("neg", "pos", "abs", "floor", "ceil", "trunc", "sym_float"):
    setattr(_SymbolicNumber, f"__{_name}__", _unary(_name))
for _name in "add sub mul truediv floordiv mod lshift rshift and_ or_ xor".split():  # noqa: SIM905
    setattr(_SymbolicNumber, f"__{_name.rstrip('_')}__", _binary(_name))
    setattr(_SymbolicNumber, f"__r{_name.rstrip('_')}__", _binary(_name, reflected=True))
for _name in ("min", "max"):
    setattr(_SymbolicNumber, f"__sym_{_name}__", _binary(_name))
for _name in _COMPARISONS:
    setattr(_SymbolicNumber, f"__{_name}__", _comparison(_name))
