from collections import Counter

from tests.oracles.random_requests import QUESTIONS, outcomes


def test_every_answer_agrees_with_all_full_requests(tmp_path):
    found = [o for seed in range(120) for o in outcomes(seed, tmp_path if seed < 2 else None)]
    assert [o for o in found if o[1] not in ("right", "unknown")] == []
    right, asked = (
        Counter(q for q, verdict in found if verdict == "right"),
        Counter(q for q, _ in found),
    )
    floors = dict.fromkeys(QUESTIONS, 0.4) | {"constants": 0.05, "equalities": 0.2}
    floors |= dict.fromkeys(("full_requests", "legal_sizes", "solutions", "emitted_python"), 0.8)
    assert [q for q, floor in floors.items() if right[q] < floor * asked[q]] == []
