"""Printing. Names come from models, so they are shown as text and never read as markup."""

from __future__ import annotations

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from symshape.algebra import ShapeError, UndecidedError
from symshape.engine.ir.legend import Legend
from symshape.engine.messages import printable

if TYPE_CHECKING:
    from symshape.cli.terminal import Terminal

Json: TypeAlias = "Mapping[str, Json] | Sequence[Json] | str | int | float | None"

MAX_LINE = 160  # characters, also in a pipe; a wide terminal or log viewer shows as many
_GAP = "   "  # between columns, as in a folded table
_HANGING = "      "  # before the rest of a line that was too long
_MAX_GAPS = 8  # lines that say what a check left out; JSON has them all
_EXPECTED = (ShapeError, UndecidedError, TypeError, OSError, ImportError)


def _terminal() -> Terminal | None:
    """The terminal that stdout writes to, or is told to write as if to. None for plain text."""
    if not sys.stdout.isatty() and os.environ.keys().isdisjoint({"FORCE_COLOR", "TTY_COMPATIBLE"}):
        return None
    from symshape.cli.terminal import Terminal

    terminal = Terminal(MAX_LINE)
    return terminal if terminal.is_terminal else None


def _columns_taken(text: str) -> int:
    """How wide a text is on the screen. A Chinese character takes two columns."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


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
    if terminal := _terminal():
        terminal.say(printable(line), style)
    else:
        print(*_wrapped(printable(line)), sep="\n")


def sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items()) or "fixed sizes"


def print_json(report: Json) -> None:
    """What a command prints for `--json`, in place of all its tables."""
    print(json.dumps(report, indent=2))


def show_not_compared(gaps: Sequence[str]) -> None:
    """Say what a check left out."""
    for gap in gaps[:_MAX_GAPS]:
        say(f"Not compared: {gap}")
    if len(gaps) > _MAX_GAPS:
        say(f"Not compared: {len(gaps) - _MAX_GAPS:,} more")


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
    lengths = [sorted(map(_columns_taken, column)) for column in zip(*lines, strict=True)]
    terminal = _terminal()
    say(title, "bold")
    if terminal and _width([column[-1] for column in lengths]) > terminal.width:
        terminal.print_folded(*lines)
    else:  # This is many times faster than rich, and a table may have thousands of rows.
        widths = _column_widths(lengths)
        header, *body = (part for line in lines for part in _aligned(line, widths))
        say(header, "bold")
        is_unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
        rule = ("─" if is_unicode else "-") * min(_width(widths), MAX_LINE)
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
        padded = line + _GAP + " " * min(start - _columns_taken(line + _GAP), room)
        if len(padded + cell) > MAX_LINE:
            yield from _wrapped(line.rstrip())
            padded = _HANGING
        line = padded + cell
    yield from _wrapped(line.rstrip())
