"""Pieces of error messages and reports."""

import difflib
from collections.abc import Iterable, Sequence

_LISTED_NAMES = 8  # more would bury the message


def printable(value: object) -> str:
    """With control characters escaped, so that no name can steer a terminal or a picture."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    """`1 node`, or `1,200 nodes`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined_with_and(names: Sequence[str], limit: int | None = None) -> str:
    """`a, b and c`. With more names than the limit, it ends in `and 5 more`."""
    if limit is not None and len(names) > limit:
        names = [*names[:limit], f"{len(names) - limit:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def suggestions(name: object, known: Iterable[str]) -> str:
    """The end of a sentence about a name that was not found."""
    names = list(dict.fromkeys(known))
    if not names:
        return ""
    close = difflib.get_close_matches(str(name), names) or [n for n in names if str(name) in n][:3]
    if close:
        return f"; did you mean {' or '.join(map(repr, close))}?"
    more = ", ..." if len(names) > _LISTED_NAMES else ""
    return f"; there are {', '.join(map(repr, names[:_LISTED_NAMES]))}{more}"
