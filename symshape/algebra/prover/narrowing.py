"""Constraint propagation: shrinking the variables' ranges by conditions that must hold."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable

from symshape.algebra.expressions.nodes import Cond, Truth, Variable, variables_of
from symshape.algebra.prover.ranges import Ranges

_MAX_VISITS = 3  # of one condition in one call; `a < b` and `b < a` would raise each other for ever


class Propagator:
    """Narrows ranges by a fixed set of conditions.

    It looks at a condition again only when one of its variables has shrunk, so a step of a search
    costs as much as it changes, however many conditions there are.
    """

    def __init__(self, conditions: Iterable[Truth]) -> None:
        # Dims that are tied in a chain are usually declared in its order.
        self._conditions = sorted(conditions, key=_newest_serial)
        self._by_variable: dict[Variable, list[Truth]] = {}
        for condition in self._conditions:
            for variable in variables_of(condition):
                self._by_variable.setdefault(variable, []).append(condition)

    def start(self, ranges: Ranges, *more: Truth) -> Ranges | None:
        """What is left of any ranges under all the conditions and these. None if surely nothing."""
        forward = self.narrowed(ranges, *more, *self._conditions)
        return forward and self.narrowed(forward, *more, *reversed(self._conditions))

    def narrowed(self, ranges: Ranges, *more: Truth) -> Ranges | None:
        """As `start`, for ranges that the conditions have already narrowed."""
        ranges = ranges.copy()
        queue, waiting = deque(more), set(more)
        visits: Counter[Truth] = Counter()
        while queue:
            condition = queue.popleft()
            waiting.discard(condition)
            visits[condition] += 1
            verdict = ranges.decide(condition)
            if verdict is False:
                return None
            if verdict is None and isinstance(condition, Cond):
                shrunk = ranges.narrow(condition)
                affected = [other for var in shrunk for other in self._by_variable.get(var, ())]
                for other in (*affected, condition) if shrunk else ():
                    if other not in waiting and visits[other] < _MAX_VISITS:
                        waiting.add(other)
                        queue.append(other)
        return ranges


def _newest_serial(condition: Truth) -> int:
    return max((variable.serial for variable in variables_of(condition)), default=-1)
