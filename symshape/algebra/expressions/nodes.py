"""Interned, immutable expressions: the node classes and their operators.

Constants are plain `int`, `bool` and `float`. Anything else is a node built by `integers`,
`conditions` or `reals`, which keep it in normal form. Equal nodes are one object, so `==` and
`hash` go by identity: `a == b` asks "spelled alike?", and `eq(a, b)` builds the condition.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar

from symshape.algebra.errors import LimitError, UndecidedError

MAX_SIZE = 20_000  # parts, counted as printed: a formula that keeps doubling stops here
MAX_DEPTH = 100  # levels: the walks recurse, and must stay within Python's stack

Dim: TypeAlias = "int | Int"
Truth: TypeAlias = "bool | Cond"
Number: TypeAlias = "float | Real"
Scalar: TypeAlias = "int | float | Expr"
Monomial: TypeAlias = "tuple[Int, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Variable: TypeAlias = "Var | RealVar"
Key: TypeAlias = "tuple[int, str, object]"  # a node's size, its operator, and its operands' keys

# dim: declared by the user or the model. value: an element of an input tensor.
# data: decided by tensor contents. unknown: lost by an operator that we cannot follow.
Role: TypeAlias = Literal["dim", "value", "data", "unknown"]


class Expr:
    """A node `op(*args)`, in normal form and never changed once it is built.

    `key` orders nodes by structure, alike in every process. `size` counts the parts as printed.
    """

    __slots__ = ("__weakref__", "args", "depth", "key", "op", "printed", "size", "variables")
    __array_ufunc__ = None  # NumPy scalars defer to our operators

    op: str
    args: tuple[Any, ...]
    key: Key
    size: int
    depth: int
    variables: frozenset[Variable]
    printed: printing.Printed  # unset until the node is first printed

    def __repr__(self) -> str:
        return printing.text(self)

    def __bool__(self) -> NoReturn:
        raise UndecidedError(f"{self} has no truth value of its own; ask the prover")

    def __reduce__(self) -> tuple[object, ...]:
        return node, (type(self), self.op, self.args)


class Spelled(int):
    """What `==` or `!=` gives for integers that are spelled differently: a bool in all but type.

    It keeps its operands, so that a rule that takes it for a condition can be set right.
    """

    operands: tuple[Dim, Dim]

    def __repr__(self) -> str:
        return repr(bool(self))

    def __reduce__(self) -> tuple[object, ...]:
        return bool, (int(self),)

    # The result of `&` or `|` is one of the operands, as with `and` and `or`, so it still warns.

    def __and__(self, other: int) -> int:
        if not isinstance(other, bool | Spelled):
            return super().__and__(other)
        return self if bool(self) <= bool(other) else other

    def __or__(self, other: int) -> int:
        if not isinstance(other, bool | Spelled):
            return super().__or__(other)
        return self if bool(self) >= bool(other) else other


class Int(Expr):
    """An integer: a `Sum`, or an atom.

    The atoms are `var`, `floordiv`, `min`, `max`, `broadcast`, `select`, and `floor`, `ceil`,
    `trunc` or `round` of a `Real`. `a % b` is no atom but `a - b*(a//b)`, so that padding up to
    a multiple has one spelling however it was written.
    """

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, _INTEGERS):
            return self is other
        unequal = Spelled(0)
        unequal.operands = self, other
        return unequal  # type: ignore[return-value]

    def __ne__(self, other: object) -> bool:
        if self is other or not isinstance(other, _INTEGERS):
            return self is not other
        unequal = Spelled(1)
        unequal.operands = self, other
        return unequal  # type: ignore[return-value]

    def __add__(self, other: Dim) -> Dim:
        return integers.add(self, other)

    def __sub__(self, other: Dim) -> Dim:
        return integers.add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return integers.add(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return integers.multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return integers.multiply(self, -1)

    def __abs__(self) -> Dim:
        return integers.maximum(self, -self)

    def __pow__(self, exponent: int) -> Dim:
        return integers.power(self, exponent)

    def __floordiv__(self, other: Dim) -> Dim:
        return integers.floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return integers.floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return integers.add(self, other * integers.floordiv(self, other), -1)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __ge__(self, other: Dim) -> Truth:
        return conditions.nonnegative(integers.add(self, other, -1))

    def __le__(self, other: Dim) -> Truth:
        return conditions.nonnegative(integers.add(other, self, -1))

    def __gt__(self, other: Dim) -> Truth:
        return conditions.nonnegative(integers.add(self, other + 1, -1))

    def __lt__(self, other: Dim) -> Truth:
        return conditions.nonnegative(integers.add(other - 1, self, -1))


class Sum(Int):
    """A polynomial over atoms, which are its `args`.

    `terms` pairs each monomial with a non-zero coefficient, highest degree first, so that the
    constant comes last. It is never a lone constant or a lone atom.
    """

    __slots__ = ("terms",)
    terms: Terms

    def __reduce__(self) -> tuple[object, ...]:
        return sum_node, (self.terms,)


class Cond(Expr):
    """A condition: `ge`, `eq` or `ne` of one integer against 0, `and`, `or`, a comparison of
    reals (`flt`, `fle`, `feq`), or `not` of such a comparison."""

    __slots__ = ()

    def __and__(self, other: Truth) -> Truth:
        return conditions.all_of((self, other))

    def __or__(self, other: Truth) -> Truth:
        return conditions.any_of((self, other))

    __rand__ = __and__
    __ror__ = __or__


class Real(Expr):
    """A double. Each operation rounds as IEEE 754 does, so nothing is ever reassociated."""

    __slots__ = ()


class Var(Int):
    """An integer variable. A `boolean` one is 0 or 1, and `v >= 1` prints as its name."""

    __slots__ = ("boolean", "name", "role", "serial")

    def __init__(
        self, name: str, role: Role = "dim", boolean: bool = False, serial: int | None = None
    ) -> None:
        self.name, self.role, self.boolean = name, role, boolean
        self.serial = next(_serials) if serial is None else serial
        _make_leaf(self)

    def __reduce__(self) -> tuple[object, ...]:
        return Var, (self.name, self.role, self.boolean, self.serial)


class RealVar(Real):
    """A variable that holds a double."""

    __slots__ = ("name", "role", "serial")

    def __init__(self, name: str, role: Role = "dim", serial: int | None = None) -> None:
        self.name, self.role = name, role
        self.serial = next(_serials) if serial is None else serial
        _make_leaf(self)

    def __reduce__(self) -> tuple[object, ...]:
        return RealVar, (self.name, self.role, self.serial)


Node = TypeVar("Node", bound=Expr)

key_of = operator.attrgetter("key")

_INTEGERS = (int, Int)
# The operators that can have a float constant among their operands.
_ON_FLOATS = frozenset(
    ("fadd", "fsub", "fmul", "fdiv", "fpow", "fmin", "fmax", "fselect", "flt", "fle", "feq")
)
_NO_VARIABLES: frozenset[Variable] = frozenset()
_serials = itertools.count()


class _Entry(weakref.ref[Any]):
    """A row of the table of living nodes. `WeakValueDictionary` would do, at twice the cost."""

    __slots__ = ("identity",)
    identity: object


# No lock guards this: `setdefault` and `_remove_dead_weakref` are each atomic.
_interned: dict[object, _Entry] = {}


def _forget(entry: _Entry, table: object = _interned, remove: Any = _remove_dead_weakref) -> None:
    """The defaults outlive the module's globals, which are gone when the last nodes die."""
    remove(table, entry.identity)


def _make_leaf(variable: Variable) -> None:
    variable.op, variable.args, variable.size, variable.depth = "var", (), 1, 0
    variable.key = (1, "var", (variable.name, variable.serial))
    variable.variables = frozenset((variable,))


def sort_key(value: Scalar) -> Key:
    """Constants first, then smaller expressions before larger ones."""
    return value.key if isinstance(value, Expr) else (0, "", value)


def size_of(value: object) -> int:
    return value.size if isinstance(value, Expr) else 0


def variables_of(value: object) -> frozenset[Variable]:
    return value.variables if isinstance(value, Expr) else _NO_VARIABLES


def node(kind: type[Node], op: str, args: tuple[Scalar, ...]) -> Node:
    """The one node `op(*args)`. The caller vouches for the normal form."""
    identity: object = op, args
    if op in _ON_FLOATS:  # as keys, 0.0 equals -0.0, and NaN not even itself
        identity = op, *[arg.hex() if isinstance(arg, float) else arg for arg in args]
    entry = _interned.get(identity)
    if entry is not None:
        found: Node | None = entry()
        if found is not None:
            return found
    size, depth, variables, keys = 1, 0, _NO_VARIABLES, []
    for arg in args:
        if isinstance(arg, Expr):
            size += arg.size
            keys.append(arg.key)
            if arg.depth > depth:
                depth = arg.depth
            if not variables:
                variables = arg.variables
            elif not arg.variables <= variables:
                variables = _variables_in(args)
        else:
            size += 1
            keys.append((0, "", arg))
    made = kind()
    made.op, made.args, made.size = op, args, size
    made.key, made.depth, made.variables = (size, op, tuple(keys)), depth + 1, variables
    return _intern(made, identity)


def sum_node(terms: Terms) -> Sum:
    """The one sum with these terms. The caller vouches for the normal form."""
    entry = _interned.get(terms)
    if entry is not None:
        found: Sum | None = entry()
        if found is not None:
            return found
    size, depth = len(terms), 0
    atoms: dict[Int, None] = {}
    keys = []
    for monomial, coefficient in terms:
        factors: tuple[Key, ...] = ()
        for atom in monomial:
            atoms[atom] = None
            size += atom.size
            factors += (atom.key,)
            if atom.depth > depth:
                depth = atom.depth
        keys.append((factors, coefficient))
    args = tuple(atoms)
    variables = args[0].variables
    if len(args) == 2:
        if not args[1].variables <= variables:
            variables = variables | args[1].variables
    elif len(args) > 2:
        variables = _variables_in(args)
    made = Sum()
    made.op, made.args, made.terms = "sum", args, terms
    made.key, made.depth, made.variables = (size, "sum", tuple(keys)), depth + 1, variables
    made.size = size
    return _intern(made, terms)


def _variables_in(args: tuple[Scalar, ...]) -> frozenset[Variable]:
    return _NO_VARIABLES.union(*[arg.variables for arg in args if isinstance(arg, Expr)])


def _intern(made: Node, identity: object) -> Node:
    """Enter a new node, unless another thread has just entered its twin."""
    if made.size > MAX_SIZE or made.depth > MAX_DEPTH:
        raise LimitError(f"a formula has over {MAX_SIZE} parts or over {MAX_DEPTH} levels")
    entry = _Entry(made, _forget)
    entry.identity = identity
    while (first := _interned.setdefault(identity, entry)) is not entry:
        twin: Node | None = first()
        if twin is not None:
            return twin
        _forget(first)  # It has died, but its callback has not run yet.
    return made


# The operators above need these modules, which need the classes above.
from symshape.algebra.expressions import conditions, integers, printing  # noqa: E402
