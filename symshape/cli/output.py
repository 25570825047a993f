"""Printing. Names come from models, so they are shown as text and never read as markup."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPE_WIDTH = 10_000  # A pipe gets one line for each row, for grep's sake.


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


def printable(value: object) -> str:
    """With control characters escaped, so that no name can steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def _console() -> Console:
    console = _Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def say(line: object = "", style: str = "") -> None:
    _console().print(Text(printable(line), style))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A titled table that folds to the terminal's width, and a blank line."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    say(title, "bold")
    _console().print(grid)
    say()
