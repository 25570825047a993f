"""`symshape sizes`."""

from __future__ import annotations

import argparse

from symshape.algebra import ShapeError
from symshape.cli import models
from symshape.cli.output import say


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument("dim", help="the dim's name")
    parser.add_argument("low", type=int, help="the least size to try")
    parser.add_argument("high", type=int, help="the greatest size to try")
    models.add_sizes(parser)


def run(args: argparse.Namespace) -> None:
    legal = models.load(args).legal_sizes(args.dim, args.low, args.high, **models.sizes(args.set))
    if not legal:
        raise ShapeError(f"no size of {args.dim} from {args.low} to {args.high} is legal")
    say(" ".join(map(str, legal)))
