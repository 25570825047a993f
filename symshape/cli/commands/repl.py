"""`symshape repl`: Python's own console, with a model's dims and tensors at hand."""

from __future__ import annotations

import argparse
import code
import keyword
import rlcompleter
import sys
from contextlib import suppress

import numpy as np

import symshape
from symshape.algebra import ShapeError
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import printable_lines
from symshape.engine.messages import printable

_SHOWN_NAMES = 12  # about one line


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser, optional=True)


def run(args: argparse.Namespace) -> None:
    if args.model is None and (args.input or args.assume or args.rename):
        raise ShapeError("--input, --assume and --rename need a model")
    engine = symshape.default_engine() if args.model is None else Model.of(args).infer()
    names = _namespace(engine)
    with suppress(ImportError):  # Windows has no readline.
        import readline

        readline.set_completer(rlcompleter.Completer(names).complete)
        is_libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if is_libedit else "tab: complete")
    _Console(names).interact(_banner(engine, names), exitmsg="")


class _Console(code.InteractiveConsole):
    """Python's console, but with no traceback for a refusal."""

    def showtraceback(self) -> None:
        """The messages of symshape's errors are complete without a traceback."""
        error = sys.exception()
        if not isinstance(error, ShapeError | symshape.UndecidedError):
            super().showtraceback()
            return
        self.write(printable_lines(f"{type(error).__name__}: {error}\n"))


def _namespace(engine: symshape.SymbolEngine) -> dict[str, object]:
    """Define each dim, input and output whose name is a Python identifier."""
    tensors = {tensor.name: tensor for tensor in (*engine.inputs, *engine.outputs)}
    own = {
        name: value
        for name, value in (engine.dims | tensors | engine.dims).items()
        if name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")
    }
    tools = {"ss": symshape, "np": np, "engine": engine}
    return {**tools, **own, **tools}  # The tools are listed first, and win over equal names.


def _banner(engine: symshape.SymbolEngine, names: dict[str, object]) -> str:
    listed = ", ".join([*names][:_SHOWN_NAMES] + (["..."] if len(names) > _SHOWN_NAMES else []))
    hint = 'b, s = ss.dims("batch seq"); ss.tensor("x", "batch, seq, 8")[:, ::2]'
    if engine.outputs:
        hint = "engine.outputs, engine.constraints, engine.why(engine.outputs[0])"
    return printable(f"Defined: {listed}") + f"\nTry: {hint}\nTab completes; Ctrl-D leaves."
