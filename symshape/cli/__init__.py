"""The `symshape` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from symshape.algebra import ShapeError, UndecidedError
from symshape.cli.output import printable

_COMMANDS = {
    "infer": "show every shape as a formula, and the legal input sizes",
    "why": "explain how a dim came to be what it is",
    "sizes": "list the legal sizes of one dim",
    "verify": "compare the shapes with onnxruntime's",
    "memory": "show memory and FLOPs, and what fits a budget",
    "emit": "write the shape function as standalone Python or C",
    "repl": "open a Python console with the model loaded",
}
_EXPECTED = (ShapeError, UndecidedError, TypeError, OSError, ImportError)


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="symshape", description="Symbolic shapes of models.")
    if "--version" in arguments:
        parser.add_argument("--version", action="version", version=version("symshape"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        if name in arguments[:1]:  # Only the chosen command's imports are paid for.
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        args = _parser(arguments).parse_args(arguments)
        status: int = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = str(error) if isinstance(error, _EXPECTED) else f"internal error: {error!r}"
        print("symshape:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        return 1
    return status
