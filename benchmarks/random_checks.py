"""Run the test suite's random checks on many more seeds. The exit status is 1 if one fails.

python -m benchmarks.random_checks {graphs,requests,claims,solve,formulas} [--count N] [--first N]
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from tests.oracles import random_graphs, random_requests, random_solutions
from tests.oracles.claims import judge
from tests.oracles.formulas import check

C_EVERY = 201  # gcc takes as long as ten graphs; odd, so that both kinds of graph get their turn
FORMULAS_PER_FILE = 1000


def graphs(seeds: range) -> int:
    """Compare the shapes of ONNX graphs with onnxruntime's, each at twelve bindings."""
    tally: Counter[str] = Counter()
    for seed in seeds:
        for kind, description in random_graphs.outcomes(seed):
            tally[kind] += 1
            if kind in random_graphs.DISAGREEMENTS:
                print(f"{kind}: {description}", flush=True)
    print_tally(f"{len(seeds):,} graphs", tally)
    return sum(tally[kind] for kind in random_graphs.DISAGREEMENTS)


def requests(seeds: range, skip: Sequence[str]) -> int:
    """Ask graphs every kind of question, and compare with running them at all their sizes."""
    questions = [question for question in random_requests.QUESTIONS if question not in skip]
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            c_folder = None if seed % C_EVERY else Path(folder)
            try:
                found = list(random_requests.outcomes(seed, c_folder, questions))
            except Exception as error:
                found = [("crashes", repr(error))]
            for question, verdict in found:
                is_wrong = verdict not in ("right", "unknown")
                tallies[question]["wrong" if is_wrong else verdict] += 1
                if is_wrong:
                    print(f"seed {seed}, {question}: {verdict}", flush=True)
    print(f"| {len(seeds):,} graphs | Right | Unknown | Wrong |\n|---|---|---|---|")
    for question, tally in tallies.items():
        counts = " | ".join(f"{tally[verdict]:,}" for verdict in ("right", "unknown", "wrong"))
        print(f"| {question.replace('_', ' ')} | {counts} |")
    return sum(tally["wrong"] for tally in tallies.values())


def claims(seeds: range) -> int:
    """Compare the prover's verdicts on claims under facts with enumeration."""
    tally = Counter(wrong=0)
    for seed in seeds:
        outcome, claim = judge(seed)
        tally[outcome] += 1
        if outcome == "wrong":
            print(f"seed {seed}: {claim}", flush=True)
    print_tally(f"{len(seeds):,} claims", tally)
    return tally["wrong"]


def solve(seeds: range) -> int:
    """Compare `solve` with enumeration, on claims whose variables may be negative."""
    tally = Counter(least=0, none=0, undecided=0, wrong=0)
    for seed in seeds:
        verdict = random_solutions.outcome(seed)
        if verdict not in tally:
            print(f"seed {seed}: {verdict}", flush=True)
        tally[verdict if verdict in tally else "wrong"] += 1
    print_tally(f"{len(seeds):,} claims", tally)
    return tally["wrong"]


def formulas(seeds: range) -> int:
    """Compare the tree, `subs` and C source of formulas with Python's own arithmetic."""
    tally = Counter(wrong=0)
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, len(seeds), FORMULAS_PER_FILE):
            counts, disagreements = check(seeds[start : start + FORMULAS_PER_FILE], Path(folder))
            tally.update(counts, wrong=len(disagreements))
            for disagreement in disagreements:
                print(disagreement, flush=True)
    print_tally(f"{len(seeds):,} seeds", tally)
    return tally["wrong"]


def print_tally(title: str, tally: Counter[str]) -> None:
    print(f"{title}:", ", ".join(f"{kind} {count:,}" for kind, count in tally.most_common()))


# Each check returns its number of wrong answers. The counts are those of docs/benchmarks.md.
DEFAULT_COUNTS = {graphs: 2000, requests: 20_000, claims: 20_000, solve: 50_000, formulas: 53_000}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    for run, count in DEFAULT_COUNTS.items():
        command = commands.add_parser(run.__name__, help=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument("--count", type=int, default=count, help="how many seeds")
        command.add_argument("--first", type=int, default=0, help="the first seed")
    commands.choices["requests"].add_argument(
        "--skip", nargs="*", default=[], choices=random_requests.QUESTIONS, help="not to be asked"
    )
    options = vars(parser.parse_args())
    run, first, count = map(options.pop, ("run", "first", "count"))
    return int(run(range(first, first + count), **options) > 0)


if __name__ == "__main__":
    raise SystemExit(main())
