"""No operator is missing, from the rules or from the docs."""

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema

from symshape.engine.ir.registry import RULES
from tests.ops.onnx.operator_table import DOMAINS, PAGE, current_page
from tests.oracles.optimised_models import MODELS, check


def qualified(schema):
    return f"{schema.domain or 'ai.onnx'}::{schema.name}"


def test_every_version_of_every_installed_operator_has_a_rule():
    schemas = onnx.defs.get_all_schemas_with_history()
    assert not {qualified(s) for s in schemas if not RULES.find(qualified(s), s.since_version)}


def test_every_rule_is_for_an_operator_that_exists():
    schemas = [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]
    ours = {rule.name for rule in RULES if rule.name.partition("::")[0] in DOMAINS}
    assert not ours - {*map(qualified, schemas)}


def test_the_table_in_the_docs_is_current():
    assert PAGE.read_text() == current_page(), "run python -m tests.ops.onnx.operator_table"


@pytest.mark.parametrize(
    ("model", "tool"), [("bert-ts", "transformers"), ("mobilenetv2-ts", "qoperator")]
)
def test_what_onnxruntime_makes_of_a_model(model, tool, tmp_path):
    log = []
    tally = check(MODELS / f"{model}.onnx", tool, tmp_path, log)
    assert tally["agreed"] and not (log or tally["unknown"])
