import pytest

from tests.oracles.random_graphs import DISAGREEMENTS, outcomes


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_graphs_agree_with_onnxruntime(first):
    found = [outcome for seed in range(first, first + 50) for outcome in outcomes(seed)]
    assert [outcome for outcome in found if outcome[0] in DISAGREEMENTS] == []
    assert {"agreed", "both refused"} <= {kind for kind, _ in found}
