"""Check a formula's tree, `subs` and C against Python, on random formulas.

python -m benchmarks.formulas [COUNT]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.oracles.formulas import check

BATCH = 1000  # formulas in one C file


def main(count: int) -> int:
    counts, wrong, start = Counter(), [], 0
    with tempfile.TemporaryDirectory() as folder:
        while counts["formulas"] < count:
            found, disagreements = check(range(start, start + BATCH), Path(folder))
            counts, wrong, start = counts + found, wrong + disagreements, start + BATCH
    print(*wrong[:20], f"{dict(counts)}, {len(wrong)} wrong", sep="\n")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000))
