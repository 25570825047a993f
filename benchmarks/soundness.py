"""Check the prover's verdicts on random claims under random facts, against enumeration.

python -m benchmarks.soundness --count 200000
"""

from __future__ import annotations

import argparse
from collections import Counter

from tests.oracles.claims import judge


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=10_000, help="how many claims")
    parser.add_argument("--seed", type=int, default=0, help="the first claim's seed")
    args = parser.parse_args()
    tally = Counter(wrong=0)
    for seed in range(args.seed, args.seed + args.count):
        outcome, claim = judge(seed)
        tally[outcome] += 1
        if outcome == "wrong":
            print("wrong:", claim, flush=True)
    for outcome, count in tally.most_common():
        print(f"{count:8,}  {outcome}")
    return 1 if tally["wrong"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
