"""What a rule may state through its `op`."""

import pytest

import symshape
from symshape.algebra import eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.normalizing import normalize
from symshape.engine.ir.types import TensorType


@pytest.fixture
def graph():
    return Graph()


@pytest.fixture
def op(graph):
    return Context(graph.scope, "node")


def kinds(graph):
    return {str(condition): stated.kind for condition, stated in graph.requirements.items()}


def test_a_message_may_be_a_function_that_only_a_failure_calls(op):
    n = op.fresh("n", role="dim")
    op.require(n >= 3, lambda: pytest.fail("the message was made"))
    with pytest.raises(symshape.ShapeError, match="n is too long"):
        op.require(n <= 2, lambda: f"{n} is too long")


def test_a_guard_is_recorded_unless_the_ranges_decide_it(graph, op):
    n = op.fresh("n", role="dim")
    op.guard(n >= 2)
    op.guard(n >= 1)
    assert kinds(graph) == {"n >= 2": "guard"}
    with pytest.raises(symshape.ShapeError, match="guard"):
        op.guard(n <= 1)


def test_a_limit_on_a_data_dependent_size_is_recorded_but_proves_nothing(graph, op):
    count = op.fresh("count")
    assert not op.assume(count >= 1) and op.assume(count <= 9, "limit")
    assert [*kinds(graph).values()] == ["limit"] and op.prove(count <= 9) is None


def test_a_limit_on_a_variable_of_a_body_needs_a_loop_to_check_it(graph, op):
    trial = op.scratch()
    index = trial.fresh("index")
    assert not trial.assume(index <= 9, "limit")
    trial.allow_limits_on([index])
    assert trial.assume(index <= 9, "limit") and len(trial.learned("limit")) == 1
    assert not graph.requirements


def test_an_output_is_spelled_under_the_facts_of_its_moment(graph, op):
    n = op.fresh("n", role="dim")
    padded = 4 * ((n + 3) // 4)

    def normalized():
        return normalize(graph.scope, "node", TensorType([padded], "float32")).dims

    assert normalized() == (padded,)
    before = graph.trail.mark()
    op.require(eq(n % 4, 0))
    assert normalized() == (n,)
    graph.trail.rollback(before)
    assert normalized() == (padded,)
