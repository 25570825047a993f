"""`symshape check`: a proof for a CI job that a model accepts some sizes, or replaces another."""

from __future__ import annotations

import argparse
import shlex

from attrs import evolve

from symshape.algebra import ShapeError
from symshape.analysis.proofs.claims import Verdict, check_accepts, check_replaces, check_runs
from symshape.api.facts import stated_facts
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import print_json, say, sizes_text


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "--accepts",
        action="append",
        default=[],
        metavar="FACTS",
        help="prove that all such sizes are legal, as in '1 <= batch <= 64, 1 <= seq <= 512'",
    )
    parser.add_argument(
        "--against",
        type=arguments.path,
        metavar="OLD",
        help="prove that the model takes all sizes that this one does, with the same inputs, "
        "outputs, dtypes and output shapes; --accepts limits the sizes",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    if args.assume and not (args.accepts or args.against):
        raise ShapeError("--assume goes with --accepts or --against, whose sizes it limits")
    # The facts limit the claim. Given to the engine, they would count as constraints of the model.
    model = evolve(Model.of(args), facts=())
    engine, facts = model.infer(), stated_facts([*args.accepts, *args.assume])
    verdicts: dict[str, Verdict] = {}
    if args.accepts:
        verdicts[f"it accepts all sizes with {', '.join(facts)}"] = check_accepts(engine, facts)
    if args.against:
        old = evolve(model, path=args.against, renames=()).infer()
        verdicts[f"it can replace {args.against}"] = check_replaces(engine, old, facts)
    if not verdicts:
        verdicts["it accepts some sizes"] = check_runs(engine)
    is_proved = all(verdict.status == "proved" for verdict in verdicts.values())
    if args.json:
        claims = [{"claim": claim, **verdict._asdict()} for claim, verdict in verdicts.items()]
        print_json({"proved": is_proved, "claims": claims})
    else:
        for claim, verdict in verdicts.items():
            _show(claim, verdict)
    return 0 if is_proved else 1


def _show(claim: str, verdict: Verdict) -> None:
    say(f"{verdict.status.capitalize()}: {claim}", "bold")
    if verdict.sizes:
        say(f"  {'such as' if verdict.status == 'proved' else 'at'} {sizes_text(verdict.sizes)}")
    for line in verdict.reason.splitlines():
        say(f"  {line}")
    for premise in verdict.rests_on:
        say(f"  provided that {premise}")
    if verdict.empty_dims and verdict.status == "refuted":
        facts = ", ".join(f"{name} >= 1" for name in verdict.empty_dims)
        say(f"  If you never feed empty tensors, add --assume {shlex.quote(facts)}.")
