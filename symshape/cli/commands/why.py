"""`symshape why`: the operations that produced a dim."""

from __future__ import annotations

import argparse
import sys

from symshape.algebra import ShapeError
from symshape.api.why import Link
from symshape.cli import arguments
from symshape.cli.listing import JsonWriter
from symshape.cli.model import FailedBuild, Model
from symshape.cli.output import Json, print_json, report, say


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "tensor", metavar="TENSOR[:AXIS]", help="a tensor's name, and one of its axes if wanted"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--dot", action="store_true", help="print a Graphviz picture instead")
    arguments.add_json(form)


def run(args: argparse.Namespace) -> None:
    try:
        engine = Model.of(args).infer()
    except ShapeError as error:
        if (failed := FailedBuild.of(error)) is None:
            raise
        report(error)  # What came before the failure can still be explained.
        engine = failed.engine
    story = engine.why(args.tensor)
    if args.dot:
        sys.stdout.buffer.write(story.to_dot().encode())  # Graphviz reads UTF-8 in any locale.
    elif args.json:
        writer = JsonWriter(engine)
        steps = [_as_json(link, writer) for link in story.links]
        print_json({"title": story.title, "steps": steps, "renamed": writer.renamed})
    else:
        title, *lines = story.lines()
        say(title, "bold")
        for line in lines:
            say(line)


def _as_json(link: Link, writer: JsonWriter) -> Json:
    return {
        "tensor": link.tensor,
        "formula": writer.text(link.formula),
        "operator": link.operation.name if link.operation else None,
        "node": link.operation.label if link.operation else None,
        "sources": link.sources,
    }
