"""The file of claims whose answers enumeration and z3 gave, and our verdict on one."""

from pathlib import Path
from typing import Any

from symshape.algebra import Facts, Var, parse

CLAIMS = Path(__file__).parents[1] / "data" / "claims.jsonl"

Case = dict[str, Any]


def ask_symshape(case: Case) -> bool | None:
    facts, variables = Facts(), {name: Var(name) for name in case["vars"]}
    for name, spec in case["vars"].items():
        congruence = spec.get("divisor", 1), spec.get("remainder", 0)
        facts.declare(variables[name], spec["min"], spec.get("max"), *congruence)
    for fact in case["assume"]:
        facts.add(parse(fact, variables.__getitem__))
    return facts.prove(parse(case["claim"], variables.__getitem__))
