"""`Names`: what a graph's values and variables are called, and how a new one gets its name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from symshape.algebra import Role, Variable
from symshape.engine.ir.types import Value

_SOURCE_WORDS = 3  # of a node's name in a variable's: "/dp/flows.0/Cast_2" ends in "0_Cast_2"
_WORD, _NOT_IN_A_NAME = re.compile(r"[A-Za-z0-9]+"), re.compile(r"\W")


class Names:
    """The part of `Graph` that holds names. No two variables have the same name or alias."""

    def __init__(self, reserved: Iterable[str]) -> None:
        """No new variable gets a `reserved` name."""
        self.values: dict[str, Value] = {"": None}
        self.variables: dict[str, Variable] = {}
        self.aliases: dict[str, str] = {}  # other names under which a variable is found
        self._reserved = set(reserved)
        self._suffixes: Counter[str] = Counter()
        self._invented = ""  # the last label that was made up for a node, which names no source

    def retire(self, name: str) -> None:
        """Free a variable's name for a new declaration. The variable lives on under another."""
        other = self.unused_name(name)
        self.variables = {other if key == name else key: v for key, v in self.variables.items()}

    def unused_name(self, stem: str, numbered: bool = False) -> str:
        """A name that no variable has; if `numbered`, nor any value."""
        name = stem
        while (
            name in self.variables
            or name in self.aliases
            or (numbered and (name == stem or name in self.values))
        ):
            name = f"{stem}_{self._suffixes[stem]}"
            self._suffixes[stem] += 1
        return name

    def _name_for(self, label: str, hint: str, role: Role) -> str:
        """A data-dependent size is named after its source, and found by its number too."""
        stem = _NOT_IN_A_NAME.sub("_", hint)
        numbered = self._unreserved(stem, numbered=role in ("data", "unknown"))
        source = "_".join(_WORD.findall(label)[-_SOURCE_WORDS:])
        if role != "data" or label == self._invented or not source:
            return numbered
        name = self._unreserved(source if source.lower().startswith(stem) else f"{stem}_{source}")
        if name[0].isdigit() or name in self.values or name == label:
            return numbered
        if name != numbered:
            self.aliases[numbered] = name
        return name

    def _unreserved(self, stem: str, numbered: bool = False) -> str:
        name = self.unused_name(stem, numbered)
        while name in self._reserved:  # In a replay, the node that makes it may be yet to come.
            name = self.unused_name(stem, numbered=True)
        return name

    def add_alias(self, alias: str, name: str) -> None:
        self.aliases[alias] = name

    def variable_named(self, name: str) -> Variable | None:
        return self.variables.get(self.aliases.get(name, name))
