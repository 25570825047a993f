"""Printing. Names come from models, so they are shown as text and never read as markup."""

from __future__ import annotations

import errno
import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from symshape.algebra import ShapeError, UndecidedError
from symshape.engine.ir.legend import Legend
from symshape.engine.messages import printable

Json: TypeAlias = "Mapping[str, Json] | Sequence[Json] | str | int | float | None"

MAX_LINE = 160  # characters, also in a pipe; a wide terminal or log viewer shows as many
_GAP = "   "  # between columns, as in a folded table
_HANGING = "      "  # before the rest of a line that was too long
_EXPECTED = (ShapeError, UndecidedError, TypeError, OSError, ImportError)


class _Console(Console):
    """Ignores markup, is at most `MAX_LINE` wide, and lets the caller see a closed pipe."""

    def __init__(self) -> None:
        # Before version 14, rich does not read this variable itself.
        is_terminal = {"0": False, "1": True}.get(os.environ.get("TTY_COMPATIBLE", ""))
        super().__init__(markup=False, highlight=False, emoji=False, force_terminal=is_terminal)
        self.width = min(self.width, MAX_LINE)

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError(errno.EPIPE, "the reader has gone")


def printable_lines(message: str) -> str:
    return "\n".join(part for line in message.split("\n") for part in _wrapped(printable(line)))


def report(error: Exception) -> None:
    """Say on stderr why a command failed."""
    if isinstance(error, OSError) and error.filename is not None:
        message = f"{error.filename}: {error.strerror}"
    else:
        message = str(error) if isinstance(error, _EXPECTED) else f"internal error: {error!r}"
    print(printable_lines(f"symshape: {message}"), file=sys.stderr)


def say(line: object = "", style: str = "") -> None:
    """Print a line, and wrap it if it is too long."""
    console, text = _Console(), printable(line)
    if not console.is_terminal:
        print(*_wrapped(text), sep="\n")
    elif text.startswith("  "):
        console.print(Padding.indent(Text(text[2:], style), 2))
    else:
        console.print(Text(text, style))


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "fixed sizes"


def print_json(report: Json) -> None:
    """What a command prints for `--json`, in place of all its tables."""
    print(json.dumps(report, indent=2))


def show_legend(legend: Legend) -> None:
    """Define the names that the tables above have used."""
    if lines := legend.lines():
        say("Where", "bold")
        for line in lines:
            say(f"  {line}")
        say()


def _wrapped(line: str) -> list[str]:
    if len(line) <= MAX_LINE:
        return [line]
    return textwrap.wrap(line, MAX_LINE, subsequent_indent=_HANGING, break_on_hyphens=False)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a titled table, folded to the terminal's width, and then a blank line."""
    lines = [[*map(printable, row)] for row in (columns, *rows)]
    lengths = [sorted(map(cell_len, column)) for column in zip(*lines, strict=True)]
    console = _Console()
    say(title, "bold")
    if console.is_terminal and _width([column[-1] for column in lengths]) > console.width:
        console.print(_folded(*lines))
    else:  # This is many times faster than rich, and a table may have thousands of rows.
        widths = _column_widths(lengths)
        header, *body = (part for line in lines for part in _aligned(line, widths))
        say(header, "bold")
        rule = ("-" if console.options.ascii_only else "─") * min(_width(widths), MAX_LINE)
        print(rule, *body, sep="\n")
    say()


def _width(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _column_widths(lengths: list[list[int]]) -> list[int]:
    """Fit every cell if the line allows it, and otherwise all but the longest few of a column."""
    for percent in (100, 95, 75, 50):
        widths = [column[(len(column) - 1) * percent // 100] for column in lengths]
        if _width(widths) <= MAX_LINE:
            break
    return [min(width, MAX_LINE // 2) for width in widths] if _width(widths) > MAX_LINE else widths


def _aligned(cells: Sequence[str], widths: Sequence[int]) -> Iterator[str]:
    """The lines of a row. A cell that does not fit moves down whole, so that grep finds a name."""
    line, start = cells[0], 0
    for cell, previous_width in zip(cells[1:], widths, strict=False):
        start += previous_width + len(_GAP)
        room = MAX_LINE - len(line + _GAP + cell)
        padded = line + _GAP + " " * min(start - cell_len(line + _GAP), room)
        if len(padded + cell) > MAX_LINE:
            yield from _wrapped(line.rstrip())
            padded = _HANGING
        line = padded + cell
    yield from _wrapped(line.rstrip())


def _folded(header: Sequence[str], *rows: Sequence[str]) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in header:
        grid.add_column(Text(column), overflow="fold")
    for row in rows:
        grid.add_row(*map(Text, row))
    return grid
