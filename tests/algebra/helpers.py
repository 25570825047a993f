"""Formulas from text, over one shared set of variables."""

from symshape.algebra import Facts, Var, parse

_NAMES = "a b c e h w i j k n batch past seq total samples"
VARIABLES = {name: Var(name) for name in _NAMES.split()}


def read(text):
    return parse(text, VARIABLES.__getitem__)


def knowing(conditions=""):
    """Every variable is at least 0, and these conditions, split at semicolons, hold."""
    facts = Facts()
    for var in VARIABLES.values():
        facts.declare(var)
    for condition in read_all(conditions):
        facts.add(condition)
    return facts


def read_all(texts):
    return [read(text) for text in texts.split(";") if text]
