"""`symshape view`: the model's shapes as a page with a slider for each dim."""

from __future__ import annotations

import argparse
import re

from symshape.algebra import ShapeError
from symshape.cli import arguments
from symshape.cli.model import FailedBuild, Model
from symshape.cli.output import say
from symshape.viewer.contents import Contents, Failure
from symshape.viewer.page import page_of

# Where torch's exporter records the modules around a node, as "['', 'encoder.0', 'linear_3']".
# The last name is the node's own.
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_sizes(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the page to this file, and open no browser"
    )


def run(args: argparse.Namespace) -> None:
    model, sizes = Model.of(args), arguments.settings(args.set)
    output = arguments.output_file(args.output, model.path, ".html")
    model.protect_from(output)
    error, failure = None, None
    try:
        engine = model.infer()
    except ShapeError as raised:
        if (failed := FailedBuild.of(raised)) is None:
            raise
        # A page gets passed around, so it does not tell in which folder the model lies.
        message = str(raised).removeprefix(f"{model.path}: ")
        engine, error, failure = failed.engine, raised, Failure(message, failed.operands)
    contents = Contents(engine, sizes, scopes=_recorded_scopes(model), failure=failure)
    page = page_of(contents, model.path.name)
    if output:
        page.save(output)
    else:
        output = page.open()
    say(f"Wrote {output}")
    if error:
        raise error


def _recorded_scopes(model: Model) -> dict[str, str]:
    """The innermost module of each node that has a record of it, by the node's name."""
    nodes = () if model.is_torch else model.source.model.graph.node
    return {
        node.name: "".join(re.findall(r"'([^']*)'", entry.value)[-2:-1])
        for node in nodes
        for entry in node.metadata_props
        if entry.key == _SCOPES_KEY and node.name
    }
