"""The `symshape` command. Each subcommand is a module in `commands/`.

This module imports almost nothing, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import importlib
import io
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from symshape.version import VERSION

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_COMMANDS = {
    "infer": "show every shape as a formula, and the legal input sizes",
    "view": "open a page on which every shape follows a slider for each dim",
    "why": "explain which operations produced a dim",
    "sizes": "list the legal sizes of one dim",
    "solve": "find the input sizes that give an output a wanted size",
    "simplify": "write a smaller model, a static one, or one with a free batch",
    "verify": "compare the shapes with onnxruntime's",
    "check": "prove that a model accepts a range of sizes, or can replace an older one",
    "memory": "show memory and FLOPs, and what fits a budget",
    "regions": "show what each output reads along each dim, and where to cut the model",
    "emit": "write the shape function as standalone Python or C",
    "repl": "open a Python console with the model loaded",
}


class _Pipe(io.FileIO):
    """Drops what a reader such as `head` no longer takes, so a command keeps its exit status."""

    def write(self, data: ReadableBuffer, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(memoryview(data))


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="symshape", description="Symbolic shapes of models.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        sentence = f"{summary[0].upper()}{summary[1:]}."
        # Without abbreviations, a new flag cannot break a command line that works.
        command = commands.add_parser(name, help=summary, description=sentence, allow_abbrev=False)
        if name in arguments[:1]:  # Importing every command would slow the start.
            module = importlib.import_module(f"{__name__}.commands.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if arguments is None:
        # The process is ours, and most of its objects live to its end. Looking for garbage among
        # them as often as Python does, and again at exit, would take a quarter of a command's time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    words = sys.argv[1:] if arguments is None else arguments
    return run_command(lambda: _parser(words).parse_args(words or ["--help"]))


def run_command(parse: Callable[[], argparse.Namespace]) -> int:
    """Call the `run` of the parsed arguments. An error is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack the characters of a name.
        if sys.stdout is sys.__stdout__ and not sys.stdout.isatty():
            sys.stdout.flush()
            pipe = io.BufferedWriter(_Pipe(sys.stdout.fileno(), "w", closefd=False))
            sys.stdout = io.TextIOWrapper(pipe, sys.stdout.encoding)
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(parse())
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from symshape.cli.output import report

        report(error)
        return 1
    return status


def _run(args: argparse.Namespace) -> int:
    from symshape.cli.model import is_torch
    from symshape.frontends.onnx.storage import reporting_bad_names

    is_onnx = args.model is not None and not is_torch(args.model)
    with reporting_bad_names(args.model) if is_onnx else nullcontext():
        return args.run(args) or 0
