"""The classes of formula nodes, and the constructors behind their Python operators.

Constants are plain `int`, `bool` and `float`. Anything else is an immutable node, which its
constructor puts in normal form. Each rewrite here holds for all integers, whatever the facts.
Division is Python's. Dividing by zero is undefined, so `(a*b)//b` may become `a`: code that
divides by a formula must require that it is not zero.

Nodes of the same form are one object, so `==` and `hash` go by identity. `a == b` asks whether
two formulas have the same form, and `eq(a, b)` builds the condition that their values are equal.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterable
from math import gcd
from operator import index
from typing import ClassVar, Literal, NoReturn, TypeAlias, TypeVar

from symshape.algebra.errors import LimitError, ShapeError, UndecidedError
from symshape.algebra.expressions.interning import intern, living
from symshape.algebra.expressions.polynomials import (
    MAX_DEGREE,
    MAX_SIZE,
    Key,
    common_factor,
    content,
    divided,
    key_of,
    merged,
    product,
    scaled,
    term_order,
    times,
    without,
)
from symshape.pickling import Reduction, reduction, stored_as

MAX_DEPTH = 100  # levels of nesting; the walks recurse, and must stay within Python's stack

Dim: TypeAlias = "int | Int"
Truth: TypeAlias = "bool | Cond"
Number: TypeAlias = "float | Real"
Scalar: TypeAlias = "int | float | Expr"
Monomial: TypeAlias = "tuple[Int, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
Polynomial: TypeAlias = "dict[Monomial, int]"
Variable: TypeAlias = "Var | RealVar"

# Where a variable comes from. dim: the user or the model declared it. value: it is an element of an
# input. data: the contents of a tensor decide it. unknown: an operator without a rule made it.
Role: TypeAlias = Literal["dim", "value", "data", "unknown"]


class Expr:
    """A node `op(*args)`, in normal form and never changed once it is built.

    `key` orders nodes by structure, in the same way in every process. `size` counts the parts as
    printed. `dims`, `ints`, `conds`, `numbers`, `reals` and `choice` are other names for `args`,
    with the operand types of the operators listed beside them. Check `op` before reading one.
    """

    __slots__ = ("__weakref__", "args", "depth", "key", "op", "printed", "size", "variables")
    __array_ufunc__ = None  # NumPy scalars defer to our operators

    op: str
    args: tuple[Scalar, ...]
    dims: tuple[Dim, ...]  # floordiv, min, max, broadcast, ratio
    ints: tuple[Int, ...]  # sum, ge, eq, ne, real
    conds: tuple[Cond, ...]  # and, or, not; the first operand of select and fselect
    numbers: tuple[Number, ...]  # arithmetic and comparisons of floats; the branches of fselect
    reals: tuple[Real, ...]  # floor, ceil, trunc, round, float32, sqrt, fabs
    choice: tuple[Cond, Dim, Dim]  # select
    key: Key
    size: int
    depth: int
    variables: frozenset[Variable]
    printed: tuple[str, int]  # the printer's cache; unset until the node is first printed
    printer: ClassVar[Callable[[Expr], str]]  # set by `printing`, which builds on this module

    def __repr__(self) -> str:
        return Expr.printer(self)

    def __bool__(self) -> NoReturn:
        raise UndecidedError(f"{self} is a formula, so it is neither true nor false; use prove()")

    def __reduce__(self) -> Reduction:
        kind = "int" if isinstance(self, Int) else "bool" if isinstance(self, Cond) else "float"
        return reduction("formula", kind, self.op, self.args)


# The typed names share the slot of `args`, so reading one costs no more than reading `args`.
for _name in ("dims", "ints", "conds", "numbers", "reals", "choice"):
    setattr(Expr, _name, vars(Expr)["args"])


class FormComparison(int):
    """The result of `==` or `!=` on integers of different forms. It behaves as a bool.

    It keeps its operands, so that `as_condition` can build the condition if a rule uses it as one.
    """

    operands: tuple[Dim, Dim]

    def __repr__(self) -> str:
        return repr(bool(self))

    def __reduce__(self) -> tuple[object, ...]:
        return bool, (int(self),)

    # `&` and `|` return an operand, as `and` and `or` do, so that the result still gets a warning.

    def __and__(self, other: int) -> int:
        if not isinstance(other, bool | FormComparison):
            return super().__and__(other)
        return self if bool(self) <= bool(other) else other

    def __or__(self, other: int) -> int:
        if not isinstance(other, bool | FormComparison):
            return super().__or__(other)
        return self if bool(self) >= bool(other) else other


class Int(Expr):
    """An integer: a `Sum`, or an atom.

    The atoms are `var`, `floordiv`, `min`, `max`, `broadcast`, `select`, and `floor`, `ceil`,
    `trunc` or `round` of a `Real`. `a % b` is stored as `a - b*(a//b)`, so that padding up to
    a multiple has one form however it was written.
    """

    __slots__ = ()
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, _INTEGERS):
            return self is other
        unequal = FormComparison(0)
        unequal.operands = self, other
        return unequal  # type: ignore[return-value]

    def __ne__(self, other: object) -> bool:
        if self is other or not isinstance(other, _INTEGERS):
            return self is not other
        unequal = FormComparison(1)
        unequal.operands = self, other
        return unequal  # type: ignore[return-value]

    def __add__(self, other: Dim) -> Dim:
        return add(self, other)

    def __sub__(self, other: Dim) -> Dim:
        return add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return add(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return multiply(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return multiply(self, -1)

    def __abs__(self) -> Dim:
        return maximum(self, -self)

    def __pow__(self, exponent: int) -> Dim:
        return power(self, exponent)

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return add(self, other * floordiv(self, other), -1)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __ge__(self, other: Dim) -> Truth:
        return nonnegative(add(self, other, -1))

    def __le__(self, other: Dim) -> Truth:
        return nonnegative(add(other, self, -1))

    def __gt__(self, other: Dim) -> Truth:
        return nonnegative(add(self, other + 1, -1))

    def __lt__(self, other: Dim) -> Truth:
        return nonnegative(add(other - 1, self, -1))


class Sum(Int):
    """A polynomial over atoms, which are its `args`.

    `terms` pairs each monomial with a non-zero coefficient, highest degree first, so that the
    constant comes last. It is never a lone constant or a lone atom.
    """

    __slots__ = ("terms",)
    args: tuple[Int, ...]
    terms: Terms

    def __reduce__(self) -> Reduction:
        return reduction("sum", self.terms)


class Cond(Expr):
    """A condition.

    It compares one integer with 0 (`ge`, `eq`, `ne`), or compares two doubles (`flt`, `fle`,
    `feq`), or is an `and` or an `or`. `not` is only ever applied to a comparison of doubles.
    """

    __slots__ = ()

    def __and__(self, other: Truth) -> Truth:
        return all_of((self, other))

    def __or__(self, other: Truth) -> Truth:
        return any_of((self, other))

    __rand__ = __and__
    __ror__ = __or__


class Real(Expr):
    """A double. Each operation rounds as IEEE 754 does, so nothing is ever reassociated."""

    __slots__ = ()


@stored_as("variable")
class Var(Int):
    """An integer variable. A `boolean` one is 0 or 1, and `v >= 1` prints as its name."""

    __slots__ = ("boolean", "name", "role", "serial")

    def __init__(
        self, name: str, role: Role = "dim", boolean: bool = False, serial: int | None = None
    ) -> None:
        self.name, self.role, self.boolean = name, role, boolean
        self.serial = next(_serials) if serial is None else serial
        _make_leaf(self)


@stored_as("real variable")
class RealVar(Real):
    """A variable that holds a double."""

    __slots__ = ("name", "role", "serial")
    boolean = False

    def __init__(self, name: str, role: Role = "dim", serial: int | None = None) -> None:
        self.name, self.role = name, role
        self.serial = next(_serials) if serial is None else serial
        _make_leaf(self)


# Making nodes

Kind = TypeVar("Kind", bound=Expr)

_INTEGERS = (int, Int)
_FLOAT_COMPARISONS = frozenset(("flt", "fle", "feq"))
_NO_VARIABLES: frozenset[Variable] = frozenset()
_TOO_LARGE = f"a formula has over {MAX_SIZE} parts or over {MAX_DEPTH} levels"
_serials = itertools.count()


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


def node(kind: type[Kind], op: str, args: tuple[Scalar, ...]) -> Kind:
    """Find or make the node `op(*args)`. The caller must supply the normal form."""
    identity: object = op, args
    if kind is Real or op in _FLOAT_COMPARISONS:
        # In a key, the constant 0.0 would equal -0.0, and NaN would not equal itself.
        identity = op, *[arg.hex() if isinstance(arg, float) else arg for arg in args]
    reference = living.get(identity)
    if reference is not None and type(found := reference()) is kind:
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
    if size > MAX_SIZE or depth >= MAX_DEPTH:
        raise LimitError(_TOO_LARGE)
    made = kind()
    made.op, made.args, made.size = op, args, size
    made.key, made.depth, made.variables = (size, op, tuple(keys)), depth + 1, variables
    return intern(made, identity)


def sum_node(terms: Terms) -> Sum:
    """Find or make the sum with these terms. The caller must supply the normal form."""
    reference = living.get(terms)
    if reference is not None and type(found := reference()) is Sum:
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
    if size > MAX_SIZE or depth >= MAX_DEPTH:
        raise LimitError(_TOO_LARGE)
    made = Sum()
    made.op, made.args, made.terms = "sum", args, terms
    made.key, made.depth, made.variables = (size, "sum", tuple(keys)), depth + 1, variables
    made.size = size
    return intern(made, terms)


def _variables_in(args: tuple[Scalar, ...]) -> frozenset[Variable]:
    return _NO_VARIABLES.union(*[arg.variables for arg in args if isinstance(arg, Expr)])


# Integers as terms


def terms_of(value: Dim) -> Terms:
    """The terms of any integer, highest degree first and the constant last."""
    if type(value) is Sum:
        return value.terms
    if isinstance(value, Int):
        return (((value,), 1),)
    constant = index(value)
    return (((), constant),) if constant else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """The integer with these terms, whose monomials are sorted and distinct."""
    kept = [term for term in terms if term[1]]
    if len(kept) > 1:
        kept.sort(key=term_order)
    return from_sorted(tuple(kept))


def from_sorted(terms: Terms) -> Dim:
    """The integer with these terms, which are in order and not zero."""
    if len(terms) > 1:
        return sum_node(terms)
    if not terms:
        return 0
    monomial, coefficient = terms[0]
    if not monomial:
        return coefficient
    return monomial[0] if coefficient == 1 and len(monomial) == 1 else sum_node(terms)


def with_constant(terms: Terms, constant: int) -> Dim:
    """The inverse of `split_constant`."""
    if not terms:
        return constant
    return sum_node(terms + (((), constant),)) if constant else from_sorted(terms)  # noqa: RUF005


def split_constant(value: Dim) -> tuple[Terms, int]:
    """The terms that hold an atom, and the constant."""
    if type(value) is Sum:
        terms = value.terms
        monomial, coefficient = terms[-1]
        return (terms, 0) if monomial else (terms[:-1], coefficient)
    if isinstance(value, Int):
        return (((value,), 1),), 0
    return (), index(value)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `q*divisor == dividend`, if there is one."""
    quotient = divided(terms_of(dividend), terms_of(divisor))
    return None if quotient is None else from_sorted(quotient)


def linear_in(value: Dim, atom: Int) -> tuple[int, Dim] | None:
    """`(k, rest)` with `value == k*atom + rest`, if the atom is a factor of no other term."""
    terms = dict(terms_of(value))
    coefficient = terms.pop((atom,), 0)
    if not coefficient or any(other is atom for monomial in terms for other in monomial):
        return None
    return coefficient, from_sorted(tuple(terms.items()))


# Integer arithmetic


def add(a: Dim, b: Dim, scale: int = 1) -> Dim:
    """`a + scale*b`."""
    if not isinstance(b, Int):
        shift = scale * index(b)
        if not shift:
            return a
        terms, constant = split_constant(a)
        return with_constant(terms, constant + shift)
    if not isinstance(a, Int):
        terms, constant = split_constant(b)
        if scale != 1:
            terms = scaled(terms, scale)
        return with_constant(terms, index(a) + scale * constant)
    left = a.terms if type(a) is Sum else (((a,), 1),)
    right = b.terms if type(b) is Sum else (((b,), 1),)
    return from_sorted(merged(left, right, scale))


def multiply(a: Dim, b: Dim) -> Dim:
    if not isinstance(a, Int):
        a, b = b, a
    if not isinstance(b, Int):
        scale = index(b)
        if scale == 1:
            return a
        return from_sorted(scaled(terms_of(a), scale)) if scale else 0
    left, right = terms_of(a), terms_of(b)
    if len(right) > 1:
        left, right = right, left
    if len(right) > 1:
        return from_terms(product(left, right).items())
    # Multiplying by one term keeps the order of the terms.
    factor, scale = right[0]
    return sum_node(tuple([(times(monomial, factor), c * scale) for monomial, c in left]))


def prod(factors: Iterable[Dim]) -> Dim:
    single: Monomial = ()  # the factors that have one term are multiplied without making nodes
    scale = 1
    longer: Dim = 1
    for factor in factors:
        if not isinstance(factor, Int):
            scale *= factor
        elif type(factor) is not Sum:
            single = times(single, (factor,))
        elif len(factor.terms) == 1:
            single, scale = times(single, factor.terms[0][0]), scale * factor.terms[0][1]
        else:
            longer = multiply(factor, longer)
    if not single or not scale:
        return longer * scale
    return multiply(from_sorted(((single, index(scale)),)), longer)


def power(base: Dim, exponent: int) -> Dim:
    if exponent < 0:
        raise ShapeError(f"({base})**{exponent} is not an integer; divide instead")
    if exponent > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
    return prod([base] * exponent)


def floordiv(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Int):
        return _divide_by_formula(a, b)
    if b == 0:
        raise ShapeError(f"{a} is divided by zero")
    if not isinstance(a, Int):
        return a // b
    if b == 1:
        return a
    return _divide_by_constant(a, int(b)) if b > 0 else _divide_by_constant(-a, -int(b))


def _divide_by_constant(a: Dim, d: int) -> Dim:
    """`a//d` for `d > 0`.

    In the resulting atom, no coefficient is a multiple of `d`, no factor of `d` divides them all,
    the first is positive, and the constant lies in `[0, d)`. `(7*x)//2` is not split into
    `3*x + x//2`, because a formula would then double in size with every layer of a model.
    """
    terms, constant = split_constant(a)
    carry, constant = divmod(constant, d)
    # (d*q + r)//d == q + r//d
    multiples, rest, divisions, g = [], [], [], d
    for monomial, c in terms:
        if c % d == 0:
            multiples.append((monomial, c // d))
            continue
        rest.append((monomial, c))
        g = gcd(g, c)
        for atom in monomial:
            if atom.op == "floordiv":
                divisions.append(len(rest) - 1)
    whole = with_constant(tuple(multiples), carry) if multiples else carry
    if not rest:
        return whole
    if g > 1:  # (g*x + c)//(g*d) == (x + c//g)//d
        rest, constant, d = [(m, c // g) for m, c in rest], constant // g, d // g
    if len(divisions) == 1:
        # (x//e + y)//d == (x + e*y)//(e*d), and -(x//e) == (e - 1 - x)//e
        (atom, *other_factors), sign = rest[divisions[0]]
        if not other_factors and abs(sign) == 1 and isinstance(e := atom.args[1], int):
            x = atom.dims[0]
            del rest[divisions[0]]
            y = with_constant(scaled(tuple(rest), e), e * constant)
            return whole + _divide_by_constant(x + y if sign > 0 else y + (e - 1) - x, e * d)
    if rest[0][1] < 0:  # x//d == -((d - 1 - x)//d)
        mirrored = with_constant(scaled(tuple(rest), -1), d - 1 - constant)
        return whole - _divide_by_constant(mirrored, d)
    return add(node(Int, "floordiv", (with_constant(tuple(rest), constant), d)), whole)


def _divide_by_formula(a: Dim, b: Int) -> Dim:
    if not terms_of(a):
        return 0
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    # Cancel a shared factor: the largest term that divides both, or else the polynomial that is
    # left of the divisor once its own common factor is taken out.
    shared = from_terms([common_factor(terms_of(a) + terms_of(b))])
    core = exact_quotient(b, from_terms([common_factor(terms_of(b))]))
    for factor in (shared, core):
        if factor is not None and factor not in (1, -1):
            top, bottom = exact_quotient(a, factor), exact_quotient(b, factor)
            if top is not None and bottom is not None:
                return floordiv(top, bottom)
    (lead, scale), *others = terms_of(b)
    if not others:  # (b*q + r)//b == q + r//b
        parts = ((without(m, lead), c) for m, c in terms_of(a) if c % scale == 0)
        whole = from_terms((m, c // scale) for m, c in parts if m is not None)
        if whole != 0:
            return whole + floordiv(a - whole * b, b)
    return node(Int, "floordiv", (a, b))


def minimum(*values: Dim) -> Dim:
    return _extreme("min", values)


def maximum(*values: Dim) -> Dim:
    return _extreme("max", values)


def _extreme(op: str, values: Iterable[Dim]) -> Dim:
    operands: list[Dim] = []
    for value in values:
        if not isinstance(value, Int):
            operands.append(index(value))
        elif value.op == op:
            operands += value.dims
        elif type(value) is Sum and _is_shifted(op, value):
            operands += [arg + value.terms[1][1] for arg in value.args[0].dims]
        else:
            operands.append(value)
    # Of operands that differ by a constant, only one is kept.
    best: dict[Terms, tuple[int, Dim]] = {}
    for operand in operands:
        terms, constant = split_constant(operand)
        rank = constant if op == "min" else -constant
        if terms not in best or rank < best[terms][0]:
            best[terms] = rank, operand
    args = [operand for _, operand in best.values()]
    return args[0] if len(args) == 1 else node(Int, op, tuple(sorted(args, key=sort_key)))


def _is_shifted(op: str, value: Sum) -> bool:
    """Whether it is `op(...) + constant`."""
    (monomial, scale), *others = value.terms
    lone_atom = monomial[0].op == op and len(monomial) == 1 and scale == 1
    return lone_atom and len(others) == 1 and not others[0][0]


# Conditions


def as_condition(value: object) -> Truth:
    """Read an argument as a condition. The result of `d != 1` becomes `ne(d, 1)`, and warns."""
    if type(value) is not FormComparison:
        return value if isinstance(value, Cond) else bool(value)
    a, b = value.operands
    sign, builder = ("!=", ne) if value else ("==", eq)
    warnings.warn(
        f"`{a} {sign} {b}` compares forms inside a rule, not values. It is read as the condition "
        f"{builder.__name__}({a}, {b}), but `and`, `or`, `not` and `if` still see the forms: "
        "build conditions with eq, ne, all_of and any_of from symshape.algebra",
        stacklevel=3,
    )
    return builder(a, b)


def nonnegative(value: Dim) -> Truth:
    """`value >= 0`, with coprime coefficients. A single floor division in it is eliminated."""
    if not isinstance(value, Int):
        return bool(value >= 0)
    is_plain = value.op == "var" or (value.op == "sum" and value.depth == 1)
    if is_plain and (type(value) is not Sum or value.terms[0][1] in (1, -1)):
        return node(Cond, "ge", (value,))  # the usual case, with nothing to divide or solve
    terms, constant = split_constant(value)
    g = content(terms)
    if g > 1:
        value = with_constant(tuple([(m, c // g) for m, c in terms]), constant // g)
    divisions = [atom for monomial, _ in terms for atom in monomial if atom.op == "floordiv"]
    if len(divisions) == 1 and isinstance(d := divisions[0].args[1], int):
        x = divisions[0].dims[0]
        match linear_in(value, divisions[0]):
            case (1, rest):  # x//d >= -rest  iff  x >= -d*rest
                return nonnegative(x + d * rest)
            case (-1, rest):  # x//d <= rest  iff  x < d*(rest + 1)
                return nonnegative(d * rest + (d - 1) - x)
    return _compare("ge", value, nonnegative)


def is_zero(value: Dim) -> Truth:
    """`value == 0`, with coprime coefficients of which the first is positive."""
    if not isinstance(value, Int):
        return bool(value == 0)
    terms, constant = split_constant(value)
    g = content(terms) if terms[0][1] > 0 else -content(terms)
    if constant % g:
        return False
    if g != 1:
        value = with_constant(tuple([(m, c // g) for m, c in terms]), constant // g)
    return _compare("eq", value, is_zero)


def _compare(op: str, value: Dim, constructor: Callable[[Dim], Truth]) -> Truth:
    """Make the node. A `select` of two constants is instead compared branch by branch."""
    terms, constant = split_constant(value)
    monomial, scale = terms[0]
    if monomial[0].op == "select" and len(terms) == len(monomial) == 1:
        condition, then, otherwise = monomial[0].choice
        if isinstance(then, int) and isinstance(otherwise, int):
            return choose(
                condition,
                constructor(scale * then + constant),
                constructor(scale * otherwise + constant),
            )
    return node(Cond, op, (value,))


def eq(a: Dim, b: Dim) -> Truth:
    if type(a) is int and type(b) is int:
        return a == b
    return True if a is b else is_zero(a - b)


def ne(a: Dim, b: Dim) -> Truth:
    return a != b if type(a) is int and type(b) is int else negate(eq(a, b))


def negate(condition: Truth) -> Truth:
    if not isinstance(condition, Cond):
        condition = as_condition(condition)
        return negate(condition) if isinstance(condition, Cond) else not condition
    match condition.op:
        case "ge":
            return nonnegative(-1 - condition.ints[0])
        case "eq":
            return node(Cond, "ne", condition.args)
        case "ne":
            return node(Cond, "eq", condition.args)
        case "and":
            return any_of(map(negate, condition.conds))
        case "or":
            return all_of(map(negate, condition.conds))
        case "not":
            return condition.conds[0]
    return node(Cond, "not", (condition,))


def all_of(conditions: Iterable[Truth]) -> Truth:
    return _join("and", conditions, absorbing=False)


def any_of(conditions: Iterable[Truth]) -> Truth:
    return _join("or", conditions, absorbing=True)


def _join(op: str, conditions: Iterable[Truth], absorbing: bool) -> Truth:
    """A flat `and` or `or`. `absorbing` is the constant that decides the result by itself."""
    parts: set[Cond] = set()
    for condition in conditions:
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
        if not isinstance(condition, Cond):
            if condition is absorbing:
                return absorbing
        elif condition.op == op:
            parts.update(condition.conds)
        else:
            parts.add(condition)
    if len(parts) < 2:
        return parts.pop() if parts else not absorbing
    return node(Cond, op, tuple(sorted(parts, key=key_of)))


def choose(condition: Truth, then: Truth, otherwise: Truth) -> Truth:
    """`then if condition else otherwise`."""
    if then is otherwise:
        return then
    condition = as_condition(condition)
    return any_of((all_of((condition, then)), all_of((negate(condition), otherwise))))
