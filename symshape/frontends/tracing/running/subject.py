"""`Subject`: what is traced, and running it until a path goes through."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import torch
from attrs import field, frozen

from symshape.algebra import ShapeError
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.frontends.tracing.running.numbers import UnhashableError
from symshape.frontends.tracing.running.run import Run, declare
from symshape.frontends.tracing.sites import Site, TraceError
from symshape.frontends.tracing.structures import Arguments, Traced

_MAX_PATHS = 24  # a model's own checks on its input take about one try each


@frozen
class Subject:
    """The code and its arguments, with the autocast regions in which it was first traced.

    `hashing` grows to hold the lines that cannot do without using a size as a key.
    """

    function: Traced
    arguments: Arguments
    autocast: Mapping[str, torch.dtype]
    hashing: set[Site] = field(factory=set)

    @classmethod
    def of(cls, function: Traced, arguments: Arguments) -> Subject:
        devices = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        return cls(function, arguments, {d: torch.get_autocast_dtype(d) for d in devices})

    @contextmanager
    def surroundings(self) -> Iterator[None]:
        with ExitStack() as stack:
            for device, dtype in self.autocast.items():
                stack.enter_context(torch.autocast(device, dtype))
            yield

    def run(self, fixed: Mapping[str, int], liked: Mapping[str, int]) -> Run:
        """If the code raises where we chose the sizes, try the other way at each guard."""
        waiting, tried = deque([dict(liked)]), set[tuple[str, ...]]()
        errors: list[Exception] = []
        while waiting and len(errors) < _MAX_PATHS:
            # No formula that Python is handed may rest on a case. A limit becomes a guard.
            builder = GraphBuilder(SymbolEngine(assumptions=["limit"]))
            declare(builder, self.arguments)
            run = Run(builder, fixed, waiting[0])
            try:
                self.attempt(run)
                run.path.example  # noqa: B018  (raises if the example is not legal)
            except UnhashableError:
                continue
            except TraceError:
                raise
            except Exception as error:
                errors.append(error)
                waiting.popleft()
                way = tuple(str(fork.condition) for fork in run.path.forks)
                if way not in tried:
                    tried.add(way)
                    waiting.extendleft(reversed([*run.path.other_ways()]))
                if len(errors) == 1 and run.path.forks:
                    error.add_note(f"The trace's path needs {' and '.join(way)}.")
            else:
                # A mismatch that we went round may be the very bug that the user is after.
                if errors and isinstance(errors[0], ShapeError):
                    reason = " ".join(str(errors[0]).split())
                    run.path.note(f"the path that was tried first fails: {reason}", "conflict")
                return run
        raise errors[0]

    def attempt(self, run: Run) -> None:
        """After an `UnhashableError`, a new attempt gets further."""
        try:
            with self.surroundings():
                run.through(self.function, self.arguments, self.hashing)
        except UnhashableError as error:
            self.hashing.add(error.site)
            raise
