"""`Symbol`: what all kinds of symbol share, and how an operator on symbols is applied."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from typing import Any, ClassVar, Generic, Self, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from symshape.algebra import (
    Cond,
    Expr,
    Scalar,
    ShapeError,
    Truth,
    UndecidedError,
    Variable,
    parse,
    text,
)
from symshape.codegen.mlir import Combination, affine_map
from symshape.engine.cases import Subject
from symshape.engine.derived import on_constants
from symshape.engine.ir.rule_op import ON_SYMBOLS
from symshape.engine.ir.scope import Range
from symshape.engine.ir.types import (
    ANY,
    Kind,
    Opaque,
    Ref,
    Value,
    formula_of,
    is_formula,
    kind_of,
    variables_in,
)
from symshape.engine.readings import Reading
from symshape.engine.substitution import Basis, basis_of, converted, substituted
from symshape.engine.update.binding import HasValue, python_data
from symshape.pickling import Reduction, reduction
from symshape.symbols.workspace import (
    EngineBase,
    Operand,
    Operation,
    Workspace,
    workspace_for,
    workspace_of,
)

S = TypeVar("S", bound="Symbol")
Key = TypeVar("Key", bound="str | Symbol")
Data = TypeVar("Data", default=Any, covariant=True)  # what a symbol's `value` is
Formulas: TypeAlias = "Scalar | tuple[Formulas, ...]"

_BOOLS, _INTEGERS = (bool, np.bool_), (int, np.integer)
_CONSTANT = Ref("")


class Symbol(Operand, HasValue, Generic[Data]):
    """A constant, a variable that `update` gives a value, or the result of an `Operation`."""

    __slots__ = ("_constant",)

    _kind: ClassVar[Kind]
    _constant: Value

    def __init__(
        self, value: object = None, *, name: str | None = None, engine: EngineBase | None = None
    ) -> None:
        """A constant, or without a value a variable of `engine` (by default a shared one)."""
        if not hasattr(self, "_kind"):
            raise TypeError(f"{type(self).__name__} is abstract; use IntSymbol or another kind")
        if value is None:
            self._declare(engine, name)
        else:
            self._workspace, self._place, self._constant = None, _CONSTANT, self._accept(value)

    @classmethod
    def _of_data(cls, data: object) -> Self:
        return cls(data)

    def __reduce__(self) -> Reduction:
        if self._workspace is not None:
            return super().__reduce__()
        parts = self._parts()
        return reduction("symbol", self._formula() if parts is None else [*parts])

    def __copy__(self) -> Self:
        return self

    def _declare(
        self, engine: EngineBase | None, name: str | None, declared: Range | None = None
    ) -> None:
        workspace = self._workspace = workspace_for(engine)
        self._place = workspace.variable(self._kind, name, declared)
        if workspace.issued is not None:
            workspace.issued.append(self)

    @classmethod
    def _accept(cls, value: object) -> Value:
        """`value` as plain Python data of this kind."""
        data = python_data(value)
        if cls._kind == "float" and isinstance(data, int) and not isinstance(data, bool):
            return float(data)
        if cls._kind not in ("any", kind_of(data)):
            raise TypeError(f"{cls.__name__} holds {cls._kind} values, not {value!r}")
        return data

    def _formula(self) -> Value:
        return self._workspace.derived.formula(self._ref) if self._workspace else self._constant

    def _subject(self) -> Subject:
        """What `Cases` takes for this symbol."""
        return self._ref if self._workspace else self._formula()

    def _printed(self) -> Value:
        return self._workspace.readings.printed(self._ref) if self._workspace else self._constant

    def _declarable(self) -> Value:
        """The formula as it was built, unless that is wrong where an assumed case is broken."""
        workspace = self._workspace
        if workspace is None or not workspace.cases.depends_on_cases(self._ref):
            return self._formula()
        return self._in_all_cases()

    def _in_all_cases(self) -> Value:
        """As `_exact`, but it may hold variables that stand in for unknown sizes."""
        formula = self._workspace.readings.exact(self._ref) if self._workspace else self._constant
        if isinstance(formula, Opaque):
            raise UndecidedError(f"{self} has no formula; an update or a program gives its value")
        return formula

    def _exact(self) -> Formulas:
        """The simplified formula, or a tuple of them, that is right for all legal sizes."""
        formula = self._in_all_cases()
        if not is_formula(formula):
            raise UndecidedError(f"{self} has no formula; an update or a program gives its value")
        return cast("Formulas", formula)

    def _read(self) -> Reading:
        if self._workspace:
            return self._workspace.readings.read(self._ref)
        return cast("Reading", self._constant)

    def _peek(self) -> Reading:
        """As `_read`, but a value that the last update makes illegal counts as unknown."""
        try:
            return self._read()
        except ShapeError:
            return ANY

    @property
    def has_data(self) -> bool:
        """Whether the value is known now."""
        return self._peek() is not ANY

    @property
    def can_update(self) -> bool:
        """Whether the value can change; False for a constant."""
        return self._workspace is not None and self._workspace.readings.varies(self._ref)

    @property
    def value(self) -> Data:
        """The current value. Raises UndecidedError until the variables behind it are updated."""
        value = self._read()
        if value is ANY or (type(value) is tuple and not is_complete(value)):
            raise UndecidedError(
                f"{self} has no value yet; update its variables first, or use to_value()"
            )
        return cast(Data, value)

    def to_value(self, dtype: DTypeLike | None = None) -> Any:
        """The current value, with ANY for what is not known; NumPy scalars if given a dtype."""
        return _convert(self._read(), dtype)

    def update(self, value: object) -> None:
        """Give a variable a value: Python or NumPy data, or another symbol's current value."""
        workspace = workspace_of((self, value))
        assignments = list(self._assignments(value))
        if workspace is not None and assignments:
            workspace.assign([(symbol._ref, data) for symbol, data in assignments])

    def _ignores(self, value: object) -> bool:
        if isinstance(value, Symbol) and self._workspace:
            return (value._workspace, value._ref) == (self._workspace, self._ref)
        return value is None or value is ANY or value is self

    def _assignments(self, value: object) -> Iterator[tuple[Symbol, Value]]:
        if self._ignores(value):
            return
        data = self._accept(value)
        if not isinstance(self._formula(), Expr | Opaque):
            raise ShapeError(f"{self!r} is a constant and cannot be updated; use a variable")
        yield self, data

    def equals(self, other: object) -> bool:
        """Whether the two are proven equal, whatever the current values are.

        Beside a number or a list, text is read as formulas: `shape.equals("batch, seq")`.
        """
        if isinstance(other, str) and self._kind not in ("str", "any"):
            other = self._parsed(other)
        if not is_data(other):
            return False
        theirs = as_symbol(other)._resolved()
        return self._resolved()._equals(theirs)

    def _parsed(self, source: str) -> Symbol | None:
        workspace = workspace_of((self,))
        no_variables: dict[str, Expr] = {}
        try:
            if workspace is None:
                parsed = as_symbol(parse(source, no_variables.__getitem__))
            else:
                parsed = workspace.symbol_for(workspace.parse(source))
        except (ShapeError, KeyError):
            return None
        is_lone_item = self._kind == "list" and parsed._kind != "list"
        return as_symbol([parsed] if is_lone_item else parsed)

    def _equals(self, other: Symbol) -> bool:
        workspace_of((self, other))
        if self._workspace and (self._workspace, self._ref) == (other._workspace, other._ref):
            return True
        mine, theirs = self._formula(), other._formula()
        return isinstance(mine, str) and mine == theirs

    def _resolved(self) -> Symbol:
        return self

    def is_(self, cls: type[Symbol]) -> bool:
        """Whether this is a symbol of that class."""
        return self.as_optional(cls) is not None

    def as_optional(self, cls: type[S]) -> S | None:
        """This as a symbol of that class, or None."""
        return next((s for s in (self._resolved(), self) if isinstance(s, cls)), None)

    def as_(self, cls: type[S]) -> S:
        """This as a symbol of that class. Raises TypeError if it is none."""
        symbol = self.as_optional(cls)
        if symbol is None:
            raise TypeError(f"{self!r} is no {cls.__name__}")
        return symbol

    def __hash__(self) -> int:
        return hash(self._workspace.readings.key(self._ref) if self._workspace else self._constant)

    def __ne__(self, other: object) -> Any:
        equal: Any = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def __str__(self) -> str:
        if self._workspace:
            return self._workspace.readings.text(self._ref)
        return (
            text(self._constant) if isinstance(self._constant, int | float) else str(self._constant)
        )

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def _is_taken_back(self) -> bool:
        try:
            self._formula()
        except ShapeError:
            return True
        return False

    def _known_bounds(self) -> list[str]:
        return []

    def __repr__(self) -> str:
        if self._is_expired():
            return f"<{type(self).__name__} of a scope that has ended>"
        if self._is_taken_back():
            return f"<{type(self).__name__}, taken back>"
        if not self.can_update:
            return f"{type(self).__name__}({self._printed()!r})"
        try:
            value = self._read()
            now = [f"now {value!r}"] if _knows_any(value) else []
        except ShapeError as error:
            now = [f"no value: {str(error).splitlines()[0]}"]
        short, *legend = (
            self._workspace.readings.abbreviated(self._ref) if self._workspace else [""]
        )
        shown = ", ".join([short if legend else str(self), *self._known_bounds(), *now])
        return "\n  ".join([f"{type(self).__name__}({shown})", *legend])


class HasFormula(Symbol[Data], Generic[Data]):
    """A symbol whose formula can be exported. That formula is right for all legal sizes."""

    __slots__ = ()

    @property
    def free_symbols(self) -> KeysView[Symbol]:
        """The variables of the simplified formula: a set, in the order of their declaration."""
        workspace = workspace_of((self,))
        formulas = map(formula_of, self._variables())
        return dict.fromkeys(map(workspace.symbol_for, formulas) if workspace else ()).keys()

    def subs(self, replacements: Mapping[Key, object]) -> Self:
        """The symbol with numbers or other symbols in the place of some variables, all at once.

        The keys are variables or their names. A tensor's dim refuses values unless its formula is
        proven to hold for them.
        """
        if not isinstance(replacements, Mapping):
            raise TypeError(f"subs takes a mapping, as in subs({{n: 256}}), not {replacements!r}")
        if self._workspace is None:
            return self
        workspace, (short,) = self._workspace, self._formulas()
        given = dict(_replacement(workspace, *item) for item in replacements.items())
        if len(given) < len(replacements):
            raise ShapeError("subs was given one variable twice, as a symbol and by its name")
        return self._at(workspace, substituted(workspace.cases, self._ref, short, given))

    def to_mlir(
        self, dims: Iterable[str | Symbol] = (), *, combine: Combination | None = None
    ) -> str:
        """An MLIR affine map with these `dims`, and the other `free_symbols` as its symbols.

        With `combine`, it has several results, of which this is the "min" or the "max". Raises
        ShapeError if there is no such map.
        """
        keys = [dims] if isinstance(dims, str) else list(dims)
        workspace = workspace_of((self, keys))
        if keys and workspace is None:
            raise TypeError(f"{self} has no engine, so dims must be symbols, not {keys!r}")
        chosen = [variable_for(workspace, key) for key in keys] if workspace else []
        if len(set(chosen)) < len(chosen):
            raise ShapeError(f"dims lists a variable twice: {', '.join(v.name for v in chosen)}")
        symbols = [variable for variable in self._variables() if variable not in chosen]
        return affine_map(self._formulas(), chosen, symbols, self._holds, combine)

    def _formulas(self) -> list[Scalar]:
        return _leaves(self._exact())

    def _variables(self) -> list[Variable]:
        return variables_in(tuple(self._formulas()))

    def _holds(self, condition: Truth) -> bool:
        workspace = workspace_of((self,))
        return (workspace.cases.prove(condition) if workspace else condition) is True


def _leaves(value: Formulas) -> list[Scalar]:
    return (
        [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]
    )


def variable_for(workspace: Workspace, key: object) -> Variable:
    """The variable that a user gave as a symbol or by its name."""
    workspace_of((key,), workspace)
    if isinstance(key, str):
        return workspace.graph.dim_named(key)
    if isinstance(key, Symbol) and key._workspace is not None:
        return workspace.variable_at(key._ref)
    raise TypeError(f"expected variables or their names, not {key!r}")


def _replacement(workspace: Workspace, key: object, value: object) -> tuple[Variable, Basis]:
    """One item of the mapping that `subs` takes, as a variable and a formula."""
    workspace_of((value,), workspace)
    variable, premises = variable_for(workspace, key), list[Cond]()
    formula = workspace.parse(value) if isinstance(value, str) else as_symbol(value)._exact()
    if isinstance(value, Symbol) and value._workspace and isinstance(formula, Expr | int | float):
        # A later substitution may break the facts that simplified it.
        formula, premises = basis_of(workspace.derived, value._ref, formula)
    replacement = converted(variable, formula)
    if replacement is None:
        raise TypeError(f"{variable.name} cannot be {value!r}")
    return variable, Basis(replacement, premises)


def is_data(value: object) -> bool:
    """Whether it can be compared with a symbol."""
    if isinstance(value, tuple | list):
        return all(map(is_data, value))
    return isinstance(value, Symbol | int | float | str | np.generic | np.ndarray)


def as_symbol(value: object) -> Symbol:
    """A symbol as it is; data as a constant; a sequence of either as a list."""
    if isinstance(value, Symbol):
        return value
    data = value if isinstance(value, list | tuple) else python_data(value)
    kind = "list" if isinstance(data, list) else kind_of(data)
    return cast(Symbol, Operand._classes[kind]._of_data(data))


def is_complete(value: object) -> bool:
    return all(map(is_complete, value)) if isinstance(value, tuple) else value is not ANY


def _knows_any(value: object) -> bool:
    if isinstance(value, tuple) and value:
        return any(map(_knows_any, value))
    return value is not ANY


def _convert(value: Reading, dtype: DTypeLike | None) -> object:
    if dtype is None or value is ANY:
        return value
    if isinstance(value, tuple):
        return tuple(_convert(item, dtype) for item in value)
    return cast(Callable[[object], object], np.dtype(dtype).type)(value)


def apply(name: str, *operands: object) -> Any:
    """Apply an operator. Its operands decide the class of the result. Constants need no engine."""
    workspace = workspace_of(operands)
    if workspace is not None:
        return Operation.build((workspace, ON_SYMBOLS + name), *operands).outputs[0]
    return as_symbol(on_constants(name, *(as_symbol(x)._formula() for x in operands)))


def is_number(value: object, kinds: tuple[str, ...] = ("int", "float", "bool", "any")) -> bool:
    if isinstance(value, Symbol):
        return value._kind in kinds
    if isinstance(value, _BOOLS):
        return "bool" in kinds
    if isinstance(value, _INTEGERS):
        return "int" in kinds
    return "float" in kinds and isinstance(value, numbers.Real)
