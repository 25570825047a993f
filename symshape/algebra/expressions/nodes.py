"""Interned, immutable expressions: the node classes and their operators.

Constants are plain `int`, `bool` and `float`. Anything else is a node built by `integers`,
`conditions` or `reals`, which keep it in normal form. Equal nodes are one object, so `==` and
`hash` go by identity: `a == b` asks "spelled alike?", and `eq(a, b)` builds the condition.
"""

from __future__ import annotations

import itertools
import operator
import threading
import weakref
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias, TypeVar

from symshape.algebra.errors import LimitError, UndecidedError

MAX_SIZE = 20_000
MAX_DEPTH = 100

Dim: TypeAlias = "int | Int"
Truth: TypeAlias = "bool | Cond"
Number: TypeAlias = "float | Real"
Scalar: TypeAlias = "int | float | Expr"
Monomial: TypeAlias = "tuple[Int, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Variable: TypeAlias = "Var | RealVar"

# dim: declared by the user or the model. value: an element of an input tensor.
# data: decided by tensor contents. unknown: lost by an operator that we cannot follow.
Role: TypeAlias = Literal["dim", "value", "data", "unknown"]


class Expr:
    """A node `op(*args)`. `key` orders nodes by structure, alike in every process."""

    __slots__ = ("__weakref__", "args", "depth", "key", "op", "size", "variables")
    __array_ufunc__ = None  # NumPy scalars defer to our operators

    op: str
    args: tuple[Any, ...]
    key: tuple[Any, ...]
    size: int
    depth: int
    variables: frozenset[Variable]

    def __repr__(self) -> str:
        return printing.text(self)

    def __bool__(self) -> NoReturn:
        raise UndecidedError(f"{self} has no truth value of its own; ask the prover")

    def __reduce__(self) -> tuple[Any, ...]:
        return node, (type(self), self.op, self.args)


class Int(Expr):
    """An integer: a `Sum`, or an atom.

    The atoms are `var`, `floordiv`, `min`, `max`, `broadcast`, `select`, and `floor`, `ceil`,
    `trunc` or `round` of a `Real`. `a % b` is no atom but `a - b*(a//b)`, so that padding up to
    a multiple has one spelling however it was written.
    """

    __slots__ = ()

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
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __ge__(self, other: Dim) -> Truth:
        return conditions.nonnegative(self - other)

    def __le__(self, other: Dim) -> Truth:
        return conditions.nonnegative(other - self)

    def __gt__(self, other: Dim) -> Truth:
        return conditions.nonnegative(self - (other + 1))

    def __lt__(self, other: Dim) -> Truth:
        return conditions.nonnegative((other - 1) - self)


class Sum(Int):
    """A polynomial over atoms, which are its `args`.

    `terms` pairs each monomial with a non-zero coefficient, highest degree first, so that the
    constant comes last. It is never a lone constant or a lone atom.
    """

    __slots__ = ("terms",)
    terms: Terms

    def __reduce__(self) -> tuple[Any, ...]:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.name, self.role, self.boolean, self.serial)


class RealVar(Real):
    """A variable that holds a double."""

    __slots__ = ("name", "role", "serial")

    def __init__(self, name: str, role: Role = "dim", serial: int | None = None) -> None:
        self.name, self.role = name, role
        self.serial = next(_serials) if serial is None else serial
        _make_leaf(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return RealVar, (self.name, self.role, self.serial)


Node = TypeVar("Node", bound=Expr)

key_of = operator.attrgetter("key")

_NO_VARIABLES: frozenset[Variable] = frozenset()
_serials = itertools.count()


class _Entry(weakref.ref[Any]):
    """A row of the table of living nodes. `WeakValueDictionary` would do, but is slower."""

    __slots__ = ("identity",)
    identity: Any
    table: ClassVar[dict[Any, _Entry]] = {}
    lock: ClassVar = threading.RLock()  # the collector may call `forget` while it is held

    def forget(self) -> None:
        with self.lock:
            if self.table.get(self.identity) is self:
                del self.table[self.identity]


_interned = _Entry.table


def _make_leaf(variable: Variable) -> None:
    variable.op, variable.args, variable.size, variable.depth = "var", (), 1, 0
    variable.key = (1, "var", (variable.name, variable.serial))
    variable.variables = frozenset((variable,))


def sort_key(value: Scalar) -> tuple[Any, ...]:
    """Constants first, then smaller expressions before larger ones."""
    return value.key if isinstance(value, Expr) else (0, "", value)


def size_of(value: object) -> int:
    return value.size if isinstance(value, Expr) else 0


def variables_of(value: object) -> frozenset[Variable]:
    return value.variables if isinstance(value, Expr) else _NO_VARIABLES


def node(kind: type[Node], op: str, args: tuple[Any, ...]) -> Node:
    """The one node `op(*args)`. The caller vouches for the normal form."""
    entry = _interned.get((op, args))
    found: Node | None = None if entry is None else entry()
    if found is not None:
        return found
    made = kind()
    made.op, made.args = op, args
    made.size = 1 + sum([arg.size if isinstance(arg, Expr) else 1 for arg in args])
    made.key = made.size, op, tuple(map(sort_key, args))
    return _intern(made, (op, args))


def sum_node(terms: Terms) -> Sum:
    entry = _interned.get(terms)
    found: Sum | None = None if entry is None else entry()
    if found is not None:
        return found
    made = Sum()
    size, atoms = len(terms), {}
    for monomial, _ in terms:
        for atom in monomial:
            size += atom.size
            atoms[atom] = atom
    made.op, made.args, made.terms, made.size = "sum", tuple(atoms), terms, size
    made.key = size, "sum", tuple([(tuple(map(key_of, monomial)), c) for monomial, c in terms])
    return _intern(made, terms)


def _intern(made: Node, identity: Any) -> Node:
    depth, variables = 0, _NO_VARIABLES
    for arg in made.args:
        if isinstance(arg, Expr):
            if arg.depth > depth:
                depth = arg.depth
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
    made.depth, made.variables = depth + 1, variables
    if made.size > MAX_SIZE or made.depth > MAX_DEPTH:
        raise LimitError(f"a formula has over {MAX_SIZE} parts or over {MAX_DEPTH} levels")
    entry = _Entry(made, _Entry.forget)
    entry.identity = identity
    with _Entry.lock:
        rival: Node | None = _interned.setdefault(identity, entry)()
        if rival is None:  # it has died, but is not yet forgotten
            _interned[identity] = entry
    return made if rival is None else rival


# The operators above need these modules, which need the classes above.
from symshape.algebra.expressions import conditions, integers, printing  # noqa: E402
