"""Splits the text that users pass to `assume` into single facts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

Fact = TypeVar("Fact")

# Spellings from the shell, C and mathematics, as patterns, with what Python has for each.
_SPELLINGS = {
    r"\s*&&\s*": " and ",
    r"\s*\|\|\s*": " or ",
    r"(?<![<>=!:])=(?![<>=])": "==",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    ";": ",",
}


def stated_facts(assume: Iterable[Fact | str] | str) -> list[Fact | str]:
    """One entry for each fact. In a text, a comma after a complete comparison starts a new fact."""
    entries = [assume] if isinstance(assume, str) else assume
    return [fact for e in entries for fact in (_split(e) if isinstance(e, str) else [e])]


def _split(entry: str) -> Iterator[str]:
    for pattern, python in _SPELLINGS.items():
        entry = re.sub(pattern, python, entry)
    fact, *parts = " ".join(entry.splitlines()).rstrip(", ").split(",")
    for part in parts:
        if re.search(r"[<>=]|\b(not|in)\b", fact) and fact.count("(") == fact.count(")"):
            yield fact.strip()
            fact = part
        else:
            fact += f",{part}"
    yield fact.strip()
