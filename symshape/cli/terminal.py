"""Bold text and folded tables for a terminal. Output to a pipe does not wait for rich to load."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


class Terminal(Console):
    """Ignores markup, and is at most `max_width` wide."""

    def __init__(self, max_width: int) -> None:
        # Before version 14, rich does not read this variable itself.
        is_terminal = {"0": False, "1": True}.get(os.environ.get("TTY_COMPATIBLE", ""))
        super().__init__(markup=False, highlight=False, emoji=False, force_terminal=is_terminal)
        self.width = min(self.width, max_width)

    def say(self, text: str, style: str) -> None:
        """Print a line. If it is indented, so are the further lines that it is wrapped to."""
        if text.startswith("  "):
            self.print(Padding.indent(Text(text[2:], style), 2))
        else:
            self.print(Text(text, style))

    def print_folded(self, header: Sequence[str], *rows: Sequence[str]) -> None:
        """Print a table whose cells are folded to fit the terminal's width."""
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column in header:
            grid.add_column(Text(column), overflow="fold")
        for row in rows:
            grid.add_row(*map(Text, row))
        self.print(grid)
