from collections import Counter

import pytest

from benchmarks.numpy_agreement import KINDS, disagreements


@pytest.mark.parametrize("kind", KINDS)
def test_random_cases_agree_with_numpy(kind):
    tally = Counter()
    assert list(disagreements(kind, range(1000), tally)) == []
    assert tally["updates that run"] > tally["updates that raise"] > 0
