"""Symbolic sizes as JAX and the traced code see them: objects that act like `int` and `float`."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import FrameType
from typing import ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Expr, Int, Scalar, text
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.frontends.tracing.introspection.bytecode import is_writing_a_report
from symshape.frontends.tracing.introspection.patches import Function
from symshape.frontends.tracing.introspection.sites import TraceError, package_of
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.questions import Questions

Boxed: TypeAlias = "int | float | np.generic | SymbolicNumber"

# These are defined for all integers, so they need no constraint and no node in the graph.
_TOTAL = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max"})
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UFUNCS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow",
    "floor_divide": "floordiv", "remainder": "mod", "minimum": "min", "maximum": "max",
    "negative": "neg", "sqrt": "sqrt",
}  # fmt: skip


class Numbers:
    """Arithmetic on the sizes of one run."""

    def __init__(self, questions: Questions) -> None:
        self.questions = questions
        self._boxes: dict[tuple[Expr, bool], SymbolicNumber] = {}

    def box(self, formula: Scalar, is_weak: bool = True) -> Boxed:
        """Wrap a formula, always in the same object. A constant is Python's number or NumPy's."""
        formula = self.questions.recording.builder.facts.simplify(formula)
        if not isinstance(formula, Expr):
            return formula if is_weak else np.dtype(type(formula)).type(formula)
        if (formula, is_weak) not in self._boxes:
            kinds = (SymbolicInt, SymbolicFloat) if is_weak else (NumPyInt, NumPyFloat)
            self._boxes[formula, is_weak] = kinds[not isinstance(formula, Int)](formula, self)
        return self._boxes[formula, is_weak]

    def calculate(self, name: str, *operands: Scalar) -> Scalar:
        """Apply a Python operator. If it may fail or round, a node adds what it needs."""
        last = operands[-1]
        if all(isinstance(operand, int | Int) for operand in operands):
            divides = name in ("floordiv", "mod") and isinstance(last, int) and last != 0
            if divides or name in _TOTAL or name in _COMPARISONS:
                return OPERATORS[name](*operands)
        result = self.questions.apply(f"python::{name}", *operands)
        if isinstance(result, int | float | Expr):
            return result
        value: Scalar = getattr(operator, name)(*map(self.questions.value, operands))
        return value

    def close(self) -> None:
        """Detach the numbers, so that one that the code has stored does not keep the run alive."""
        for number in self._boxes.values():
            number.owner = None


def formula_of(value: object) -> Scalar | None:
    """A symbolic or a plain number as a formula. None for anything else, such as a JAX array."""
    if isinstance(value, SymbolicNumber):
        return value.formula
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        return formula_of(value.item())
    if isinstance(value, int):
        return int(value)
    return float(value) if isinstance(value, float) else None


class SymbolicNumber:
    """A number that depends on the dims. Most operators are added at the end of the file."""

    builtin: ClassVar[type]
    is_weak: ClassVar[bool] = True

    def __init__(self, formula: Scalar, owner: Numbers) -> None:
        self.formula = formula
        self.owner: Numbers | None = owner

    @property
    def numbers(self) -> Numbers:
        if self.owner is None:
            raise TraceError(
                f"the size {self} outlived its trace; the traced code has stored it, "
                "for example in a global cache; clear that cache"
            )
        return self.owner

    def dimension_as_value(self) -> jax.Array:
        """The number as a scalar array. JAX recognises a symbolic size by this method."""
        self.numbers.questions.path.require_running()
        return internals.size_p.bind(number=self)

    __jax_array__ = dimension_as_value

    def value(self) -> int | float:
        """The value at the example, which a guard then fixes."""
        return self.numbers.questions.value(self.formula)

    def calculate(self, name: str, *operands: object) -> object:
        """Apply an operator to some operands, of which this number is one."""
        formulas = [formula for formula in map(formula_of, operands) if formula is not None]
        if len(formulas) < len(operands):
            return NotImplemented
        is_weak = not any(isinstance(x, np.generic | NumPyInt | NumPyFloat) for x in operands)
        return self.numbers.box(self.numbers.calculate(name, *formulas), is_weak)

    def converted(self, name: str) -> Boxed:
        """The result of `int` or `float`, which is a Python number even if this one is NumPy's."""
        return self.numbers.box(self.numbers.calculate(name, self.formula))

    def compare(self, name: str, other: object, asker: FrameType) -> object:
        """Answer a comparison. `asker` is the frame of the code that makes it."""
        formula, is_equality = formula_of(other), name in ("eq", "ne")
        if formula is None:
            return NotImplemented
        if isinstance(formula, float) and math.isinf(formula):
            return getattr(operator, name)(0, formula)
        if is_equality:
            is_stale = self.owner is not getattr(other, "owner", self.owner) or self.owner is None
            if self is other or is_stale or internals.is_cache_lookup(asker):
                return (self is other) == (name == "eq")
        questions = self.numbers.questions
        if is_equality and (frame := internals.shortcut_taker(asker, formula)):
            return questions.presume_unequal(self.formula, formula, frame) == (name == "eq")
        compared = (self.formula, formula) if internals.is_library_frame(asker) else ()
        return questions.decide(self.numbers.calculate(name, self.formula, formula), compared)

    def __bool__(self) -> bool:
        return bool(self.compare("ne", 0, sys._getframe(1)))

    def __hash__(self) -> int:
        """The user's dict may hold this value under an int, so that hash must be the int's."""
        asker = sys._getframe(1)
        while asker.f_code.co_name == "__hash__" and asker.f_back is not None:
            asker = asker.f_back
        if self.owner is None or internals.is_library_frame(asker):
            return object.__hash__(self)
        return hash(self.value())

    def __int__(self) -> int:
        return int(self._concrete(self.numbers.calculate("trunc", self.formula), sys._getframe(1)))

    def _concrete(self, formula: Scalar, asker: FrameType) -> int | float:
        """The value, unless JAX only wants to know whether it is a constant."""
        questions = self.numbers.questions
        if internals.tests_for_constant(asker) and questions.known(formula) is None:
            questions.withhold(formula)
            raise TypeError(f"the size {self} is not a constant")
        return questions.value(formula)

    def __float__(self) -> float:
        return float(self.value())

    def __round__(self, digits: int | None = None) -> object:
        return self.calculate("round", self) if digits is None else round(self.value(), digits)

    def __divmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: object) -> tuple[object, object]:
        return operator.floordiv(other, self), operator.mod(other, self)

    def __repr__(self) -> str:
        return repr(self._real()) if self._needs_digits() else text(self.formula)

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        return format(self._real(), spec) if self._needs_digits() else text(self.formula)

    def _needs_digits(self) -> bool:
        """Whether the code may compute with its text. Logging a size should not fix it."""
        is_running = self.owner is not None and self.owner.questions.path.is_running_here()
        return is_running and not is_writing_a_report()

    def _real(self) -> object:
        """The number that a run at the example's sizes has here, which a guard then fixes."""
        return self.value() if self.is_weak else as_numpy(self.value())

    @property
    def __array__(self) -> Callable[..., NDArray[np.generic]]:
        """Makes the user's `np.array(x.shape)` an array of integers, with guards that fix them.

        Without it NumPy makes an array of objects, whose elements promote as Python's numbers do.
        JAX relies on that for its own arithmetic on shapes.
        """
        asker = sys._getframe(1)
        while package_of(asker) == "numpy" and asker.f_back is not None:
            asker = asker.f_back
        if internals.is_library_frame(asker):
            raise AttributeError("__array__")
        return lambda dtype=None, copy=None: np.array(self.value(), dtype)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        """NumPy's arithmetic on scalars gives formulas, and that with an array is left to JAX."""
        name, is_plain = ufunc.__name__, method == "__call__" and not options
        if is_plain and all(formula_of(x) is not None for x in inputs):
            if name in _UFUNCS:
                return as_numpy(self.calculate(_UFUNCS[name], *inputs))
            if name in ("floor", "ceil") and self.builtin is float:
                return as_numpy(operator.mul(self.calculate(name, self), 1.0))
            if name in _COMPARING_UFUNCS:
                return _COMPARING_UFUNCS[name](*map(_to_python, inputs))
        elif is_plain and any(np.asarray(x).dtype == object for x in inputs if x is not self):
            return ufunc(*(np.array(x, object) for x in inputs))
        elif is_plain and name in _UFUNCS:
            return getattr(jnp, name)(*inputs)
        fixed = [x.value() if isinstance(x, SymbolicNumber) else x for x in inputs]
        return getattr(ufunc, method)(*fixed, **options)


class SymbolicInt(SymbolicNumber):
    builtin = int

    def __index__(self) -> int:
        return int(self._concrete(self.formula, sys._getframe(1)))

    def __invert__(self) -> object:
        return operator.sub(-1, self)


class SymbolicFloat(SymbolicNumber):
    builtin = float


class NumPyInt(SymbolicInt):
    """A result of NumPy's arithmetic. Unlike Python's numbers, its dtype counts in promotions."""

    is_weak = False


class NumPyFloat(SymbolicFloat):
    """As `NumPyInt`."""

    is_weak = False


Integral.register(SymbolicInt)
Real.register(SymbolicFloat)
NUMBER_TYPES: Sequence[type[SymbolicNumber]] = (SymbolicInt, SymbolicFloat, NumPyInt, NumPyFloat)
_COMPARING_UFUNCS: dict[str, Function] = {
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "greater": operator.gt,
    "less_equal": operator.le, "greater_equal": operator.ge,
}  # fmt: skip


def as_numpy(value: object) -> object:
    """The same number, as NumPy would return it."""
    if isinstance(value, SymbolicNumber):
        return value.numbers.box(value.formula, is_weak=False)
    return np.asarray(value)[()]


def _to_python(value: object) -> object:
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def _unary(name: str) -> Callable[[SymbolicNumber], object]:
    return lambda self: self.calculate(name, self)


def _binary(name: str, is_reflected: bool = False) -> Callable[[SymbolicNumber, object], object]:
    def method(self: SymbolicNumber, other: object) -> object:
        operands = (other, self) if is_reflected else (self, other)
        return self.calculate(name, *operands)

    return method


def _comparison(name: str) -> Callable[[SymbolicNumber, object], object]:
    return lambda self, other: self.compare(name, other, sys._getframe(1))


for _name in ("neg", "pos", "abs", "floor", "ceil", "trunc"):
    setattr(SymbolicNumber, f"__{_name}__", _unary(_name))
for _name in "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split():  # noqa: SIM905
    setattr(SymbolicNumber, f"__{_name.rstrip('_')}__", _binary(_name))
    setattr(SymbolicNumber, f"__r{_name.rstrip('_')}__", _binary(_name, is_reflected=True))
for _name in ("min", "max"):  # JAX calls these methods, so that it need not compare the sizes.
    setattr(SymbolicInt, _name, _binary(_name))
    setattr(SymbolicInt, f"r{_name}", _binary(_name, is_reflected=True))
for _name in _COMPARISONS:
    setattr(SymbolicNumber, f"__{_name}__", _comparison(_name))
