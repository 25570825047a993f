"""Printing. Names come from models, so they are shown as text and never read as markup."""

from __future__ import annotations

import errno
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from symshape.algebra import ShapeError, UndecidedError
from symshape.engine.handles.tensor import Tensor
from symshape.engine.messages import printable

_GAP = "   "  # between columns, as in a folded table
_EXPECTED = (ShapeError, UndecidedError, TypeError, OSError, ImportError)


class _Console(Console):
    def __init__(self) -> None:
        super().__init__(markup=False, highlight=False, emoji=False)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


def printable_lines(message: str) -> str:
    return "\n".join(map(printable, message.split("\n")))


def report(error: Exception) -> None:
    """Say on stderr why a command failed."""
    if isinstance(error, OSError) and error.filename is not None:
        message = f"{error.filename}: {error.strerror}"
    else:
        message = str(error) if isinstance(error, _EXPECTED) else f"internal error: {error!r}"
    print("symshape:", printable_lines(message), file=sys.stderr)


def shape_of(tensor: Tensor) -> str:
    return "[...]" if tensor.shape.is_dyn_len else str(tensor.shape)


def say(line: object = "", style: str = "") -> None:
    """One line. A pipe gets it unfolded, for grep's sake."""
    console, text = _Console(), printable(line)
    if console.is_terminal and text.startswith("  "):
        console.print(Padding.indent(Text(text[2:], style), 2))
    else:
        console.print(Text(text, style), soft_wrap=not console.is_terminal)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A titled table that folds to the terminal's width, and a blank line."""
    lines = [[*map(printable, row)] for row in (columns, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    width, console = sum(widths) + len(_GAP) * (len(widths) - 1), _Console()
    say(title, "bold")
    if console.is_terminal and width > console.width:
        console.print(_folded(*lines))
    else:  # Many times faster, which a model's thousands of tensors need.
        header, *body = (_aligned(line, widths) for line in lines)
        say(header, "bold")
        print(("-" if console.options.ascii_only else "─") * width, *body, sep="\n")
    say()


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> str:
    pairs = zip(cells, widths, strict=True)
    return _GAP.join(cell + " " * (width - cell_len(cell)) for cell, width in pairs).rstrip()


def _folded(header: Sequence[str], *rows: Sequence[str]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in header:
        grid.add_column(Text(column), overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    return grid
