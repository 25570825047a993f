"""Compare `solve` with enumeration, on random claims whose variables may be negative."""

import argparse
from collections import Counter

from tests.oracles.random_solutions import outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=50_000, help="how many claims")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_args()
    tally = Counter(least=0, none=0, undecided=0, wrong=0)
    for seed in range(args.first, args.first + args.count):
        verdict = outcome(seed)
        if verdict not in tally:
            print(f"seed {seed}: {verdict}", flush=True)
        tally[verdict if verdict in tally else "wrong"] += 1
    print(f"{args.count:,} claims:", ", ".join(f"{kind} {n:,}" for kind, n in tally.items()))
    return int(tally["wrong"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
