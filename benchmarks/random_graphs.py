"""Compare random ONNX graphs with onnxruntime, each at twelve bindings."""

import argparse
from collections import Counter

from tests.oracles.random_graphs import DISAGREEMENTS, outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="how many graphs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args = parser.parse_args()
    tally: Counter[str] = Counter()
    for seed in range(args.first, args.first + args.count):
        for kind, description in outcomes(seed):
            tally[kind] += 1
            if kind in DISAGREEMENTS:
                print(f"{kind}: {description}", flush=True)
    print(f"{args.count} graphs:", ", ".join(f"{kind} {n}" for kind, n in tally.most_common()))
    return int(any(tally[kind] for kind in DISAGREEMENTS))


if __name__ == "__main__":
    raise SystemExit(main())
