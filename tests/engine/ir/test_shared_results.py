"""Copies of a graph that share the results of their rules."""

import symshape as ss
from symshape.algebra import minimum
from symshape.analysis.access import workspace_of
from symshape.engine.ir import Node, Op


class Head(Op):
    """Takes the first 8 elements, and counts its runs."""

    name, runs = "head", 0

    def infer(self, op, x):
        self.runs += 1
        return ss.TensorType([minimum(x.shape[0], 8)], x.dtype)


class Requiring(Op):
    name = "requiring"

    def __init__(self, condition):
        self.condition = condition

    def infer(self, op, x):
        op.require(self.condition(x.shape[0]))
        return []


LONG, SHORT = Requiring(lambda n: n >= 8), Requiring(lambda n: n <= 8)


def sharing_engine():
    engine = ss.SymbolEngine(assumptions=())
    engine.tensor("x", "n")
    workspace_of(engine).graph.share_results_with_copies()
    return engine


def length_after(copy, checks, head):
    builder = ss.GraphBuilder(copy)
    builder.extend([*(Node(check, ["x"], []) for check in checks), Node(head, ["x"], ["y"])])
    return str(builder.values["y"].shape[0])


def test_a_rule_runs_once_for_each_history():
    engine, head = sharing_engine(), Head()
    for _ in range(2):
        assert length_after(engine.fork(), [LONG], head) == "8"
        assert length_after(engine.fork(), [], head) == "min(n, 8)"
        assert length_after(engine.fork(), [SHORT], head) == "n"
    assert head.runs == 3


def test_a_fact_that_is_rolled_back_leaves_the_history():
    engine, head = sharing_engine(), Head()
    copy = engine.fork()
    with copy.scope():
        assert length_after(copy, [LONG], head) == "8"
    assert length_after(copy, [], head) == "min(n, 8)"
