"""Score our prover and JAX's on a file of claims about dims, in one run.

    python -m benchmarks.claims [FILE.jsonl]

A claim's answer is true (it always holds), false (never) or null (sometimes). Any verdict other
than the answer or None is wrong. A time covers declaring, building the formulas and deciding.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.oracles.recorded_claims import CLAIMS, Case, ask_symshape


def ask_jax(case: Case) -> bool | None:
    """An assumed equality is tried as a rewrite rule, either way round, and as two inequalities."""
    from jax.errors import InconclusiveDimensionOperation

    equalities = any("==" in fact for fact in case["assume"])
    for style in range(3 if equalities else 1):
        try:
            verdict = _jax_verdict(case, style)
        except (ValueError, InconclusiveDimensionOperation):
            continue
        if verdict is not None:
            return verdict
    return None


def _jax_verdict(case: Case, style: int) -> bool | None:
    """Only sound comparisons are used: JAX's `==` says False for "not known to be equal"."""
    from jax import export

    constraints = []
    for name, spec in case["vars"].items():
        step, offset = _jax_lattice(spec)
        if (low := -((offset - spec["min"]) // step)) > 1:
            constraints.append(f"{name} >= {low}")
        if "max" in spec:
            constraints.append(f"{name} <= {(spec['max'] - offset) // step}")
    for fact in case["assume"]:
        a, op, b = _jax_sides(fact, case, export.SymbolicScope())
        if op == "==":
            constraints += ([f"{a} == {b}"], [f"{b} == {a}"], [f"{a} >= {b}", f"{a} <= {b}"])[style]
        elif op != "!=":
            constraints.append("{} >= {}".format(*_at_least(a, op, b)))
    a, op, b = _jax_sides(case["claim"], case, export.SymbolicScope(constraints))
    if op in ("==", "!="):
        if a == b or (_jax_knows(a, b) and _jax_knows(b, a)):
            return op == "=="
        return op == "!=" if _jax_knows(a, b + 1) or _jax_knows(b, a + 1) else None
    a, b = _at_least(a, op, b)
    return True if _jax_knows(a, b) else False if _jax_knows(b, a + 1) else None


def _jax_lattice(spec: dict[str, int]) -> tuple[int, int]:
    """JAX's variables are at least 1 and have no congruence, so a dim is `step*k + offset`."""
    step = spec.get("divisor", 1)
    first = spec["min"] + (spec.get("remainder", 0) - spec["min"]) % step
    return step, min(first % step, first - step)


def _jax_sides(text: str, case: Case, scope: Any) -> tuple[Any, str, Any]:
    from jax import core, export

    names = {"__builtins__": {}, "min": core.min_dim, "max": core.max_dim}
    for name, spec in case["vars"].items():
        step, offset = _jax_lattice(spec)
        names[name] = step * export.symbolic_shape(name, scope=scope)[0] + offset
    left, op, right = re.split(" ([<>=!]=|[<>]) ", text)
    return eval(left, names), op, eval(right, names)


def _jax_knows(larger: Any, smaller: Any) -> bool:
    from jax.errors import InconclusiveDimensionOperation

    try:
        return bool(larger >= smaller)
    except InconclusiveDimensionOperation:
        return False


def _at_least(a: Any, op: str, b: Any) -> tuple[Any, Any]:
    """The sides of the same inequality written with `>=`."""
    larger, smaller = (a, b) if op[0] == ">" else (b, a)
    return larger, smaller if op.endswith("=") else smaller + 1


def score(ask: Callable[[Case], bool | None], cases: list[Case]) -> str:
    ask({"vars": {"x": {"min": 1}}, "assume": ["x <= 99"], "claim": "x % 5 == x//7"})  # imports
    decided, wrong, seconds = 0, 0, []
    for case in cases:
        start = time.perf_counter()
        verdict = ask(case)
        seconds.append(time.perf_counter() - start)
        if verdict is not None:
            decided += verdict is case["answer"]
            wrong += verdict is not case["answer"]
    decidable = sum(case["answer"] is not None for case in cases)
    return (
        f"decided {decided} of {decidable}, wrong {wrong}, "
        f"median {statistics.median(seconds) * 1e3:.2f} ms, slowest {max(seconds) * 1e3:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, default=CLAIMS)
    cases = [json.loads(line) for line in parser.parse_args().file.read_text().splitlines()]
    for name, ask in (("symshape", ask_symshape), ("jax", ask_jax)):
        print(f"{name:9}{score(ask, cases)}")


if __name__ == "__main__":
    main()
