"""Telling a person at a prompt that an operation has fixed one of their dims."""

from __future__ import annotations

import sys
import warnings
from itertools import islice
from types import FrameType

from symshape.algebra import Var, Variable, text
from symshape.engine.ir.graph import Graph

_LIBRARIES = (
    "symshape",
    "contextlib",
    "einops",
    "numpy",
)  # what may stand between us and the user's line


class PinNotices:
    """Warns once for each dim that an operation makes a constant, or equal to another dim."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._told: set[Variable] = set()
        self.always = False  # Otherwise only at a prompt: to a compiler, this is plain inference.

    def tell(self, earlier: int) -> None:
        """About the requirements that were recorded after the first `earlier`."""
        if not (self.always or hasattr(sys, "ps1") or sys.flags.interactive):
            return
        frame, levels = _user_s_frame()
        if not self.always and "__file__" in frame.f_globals:  # The line was not typed.
            return
        graph = self._graph
        for stated in islice(
            reversed(graph.requirements.values()), len(graph.requirements) - earlier
        ):
            dims = {v for v in stated.condition.variables if v.role == "dim"} - self._told
            for dim in sorted(dims, key=str) if stated.kind == "constraint" else ():
                size = graph.facts.simplify(dim)
                if isinstance(size, int | Var) and size is not dim:
                    self._told.add(dim)
                    operator = graph.nodes[stated.node].op.name.rpartition("::")[2]
                    warnings.warn(
                        f"{operator} needs {dim.name} == {text(size)}, which holds from now on; "
                        "undo() takes the operation back",
                        stacklevel=levels,
                    )


def _user_s_frame() -> tuple[FrameType, int]:
    """With how far up it is from the caller's own, counted as `warnings` counts."""
    frame, levels = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, levels = frame.f_back, levels + 1
    return frame, levels
