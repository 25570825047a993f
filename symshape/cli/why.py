"""`symshape why`."""

from __future__ import annotations

import argparse
import sys

from symshape.cli import models
from symshape.cli.output import say


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument(
        "tensor", metavar="TENSOR[:AXIS]", help="a tensor's name, and one of its axes if wanted"
    )
    parser.add_argument("--dot", action="store_true", help="print a Graphviz picture instead")


def run(args: argparse.Namespace) -> None:
    story = models.load(args).why(args.tensor)
    if args.dot:
        sys.stdout.buffer.write(story.to_dot().encode())  # Graphviz reads UTF-8 in any locale.
        return
    say(story.title, "bold")
    for link in story.links:
        say(f"  {link}")
