"""Ask random graphs every kind of question, and compare with running them at all their sizes."""

import argparse
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.oracles.random_requests import QUESTIONS, outcomes

C_EVERY = 201  # gcc takes as long as ten graphs; odd, so that both kinds of graph get their turn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many graphs")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--skip", nargs="*", default=[], choices=QUESTIONS, help="not to be asked")
    args = parser.parse_args()
    questions = [question for question in QUESTIONS if question not in args.skip]
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(args.first, args.first + args.count):
            try:
                found = list(outcomes(seed, None if seed % C_EVERY else Path(folder), questions))
            except Exception as error:
                found = [("crashes", repr(error))]
            for question, verdict in found:
                is_wrong = verdict not in ("right", "unknown")
                tallies[question]["wrong" if is_wrong else verdict] += 1
                if is_wrong:
                    print(f"seed {seed}, {question}: {verdict}", flush=True)
    print(f"| {args.count:,} graphs | Right | Unknown | Wrong |\n|---|---|---|---|")
    for question, tally in tallies.items():
        counts = " | ".join(f"{tally[verdict]:,}" for verdict in ("right", "unknown", "wrong"))
        print(f"| {question.replace('_', ' ')} | {counts} |")
    return int(any(tally["wrong"] for tally in tallies.values()))


if __name__ == "__main__":
    raise SystemExit(main())
