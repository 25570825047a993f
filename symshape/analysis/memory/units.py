"""Parse and print amounts of memory, such as `8GiB`."""

from __future__ import annotations

import math
import numbers
import re
from decimal import Decimal

from symshape.algebra import ShapeError

_PREFIXES = "KMGTPE"
_AMOUNT = re.compile(
    r"\s*(?P<number>(\d{1,3}(,\d{3})+|\d+(_\d+)*|(?=\.\d))(\.\d*)?(e[-+]?\d{1,2})?)"
    rf"\s*((?P<prefix>[{_PREFIXES}])(?P<binary>i)?)?(b|bytes?)?\s*",
    re.IGNORECASE,
)


def parse_bytes(amount: int | float | str) -> int:
    """`8GiB` uses powers of 1024, and `8 GB`, `8G` or `500mb` of 1000. A bare number is bytes."""
    if isinstance(amount, bool) or not isinstance(amount, numbers.Real | str):
        raise TypeError(f"a budget is a number of bytes or text such as '8GiB', not {amount!r}")
    match = _AMOUNT.fullmatch(str(amount))
    if match is None:
        raise ShapeError(f"{amount!r} is not an amount of memory; write it as 8GiB, 8 GB or 500mb")
    power = _PREFIXES.index(match["prefix"].upper()) + 1 if match["prefix"] else 0
    return int(
        Decimal(match["number"].replace(",", "")) * (1024 if match["binary"] else 1000) ** power
    )


def unit_for(count: int) -> tuple[int, str]:
    """The largest binary unit that this many bytes fill, and its name."""
    power = min(int(math.log2(max(count, 1))) // 10, len(_PREFIXES))
    return 1024**power, f"{_PREFIXES[power - 1]}iB" if power else "B"


def bytes_text(count: int) -> str:
    unit, name = unit_for(count)
    return f"{Decimal(count) / unit:.{2 * (unit > 1)}f} {name}"


def enough_text(count: int) -> str:
    """The amount rounded up, so that it is enough when it is given as a budget."""
    unit, name = unit_for(count)
    whole, hundredths = divmod(-(-100 * count // unit), 100)
    return f"{whole}.{hundredths:02} {name}" if unit > 1 else f"{count} {name}"
