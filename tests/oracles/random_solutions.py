"""Random claims over small ranges, with `solve` checked against Python's own arithmetic."""

import itertools
import math
import random

import symshape as ss

_FORMS = (
    "({} + {})", "({} - {})", "({} * {})", "({} // {k})", "({} % {k})", "min({}, {})",
    "max({}, {})", "({k} * {})", "abs({})", "floor({} * 0.7)", "({} if {} >= {k} else {})",
)  # fmt: skip
_COMPARISONS = ("==", "==", "==", "<=", ">", "!=")
_FUNCTIONS = {"min": min, "max": max, "abs": abs, "floor": math.floor}
_BEYOND = 12  # how far an unbounded variable is tried


def _formula(r, names, depth):
    if not depth or r.random() < 0.2:
        return r.choice(names) if r.random() < 0.8 else f"({r.randint(-9, 9)})"
    form = r.choice(_FORMS)
    parts = [_formula(r, names, depth - 1) for _ in range(form.count("{}"))]
    return form.format(*parts, k=f"({r.choice((-3, -2, 2, 3, 4, 7))})")


def outcome(seed):
    """One of "least", "none", "undecided", or else what is wrong."""
    r, engine = random.Random(seed), ss.SymbolEngine()
    names, windows, is_bounded = "ab"[: r.randint(1, 2)], {}, r.random() < 0.8
    for name in names:
        low = r.randint(-8, 3)
        windows[name] = range(low, low + (r.randint(1, 9) if is_bounded else _BEYOND))
        engine.dim(name, low, windows[name][-1] if is_bounded else None)
    claim = f"{_formula(r, names, 2)} {r.choice(_COMPARISONS)} {_formula(r, names, 1)}"
    code = compile(claim, "claim", "eval")
    points = [
        dict(zip(names, sizes, strict=True)) for sizes in itertools.product(*windows.values())
    ]
    first = next((point for point in points if eval(code, _FUNCTIONS, point)), None)
    try:
        found = engine.solve(claim)
    except ss.UndecidedError:
        return "undecided"
    if found is None:
        return "none" if first is None else f"{claim} holds at {first}"
    found = points[0] | found  # The claim does not depend on a variable that is left out.
    in_range = found in points if is_bounded else all(found[n] >= points[0][n] for n in names)
    if not (in_range and eval(code, _FUNCTIONS, found)):
        return f"{claim} does not hold at {found}"
    if first is not None and [*found.values()] > [*first.values()]:
        return f"the least for {claim} is {first}, not {found}"
    return "least"
