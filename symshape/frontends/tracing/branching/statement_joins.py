"""`StatementJoins`: joins the paths at the end of each statement that branches on a size.

That is sound only if all that the statement does is to assign local variables. Whenever it turns
out to do more, the run is abandoned, and the next one tries the statement around it.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import NoReturn, Self

from symshape.algebra import LimitError
from symshape.frontends.tracing.branching.joining import MAX_SIDES, Join
from symshape.frontends.tracing.branching.statements import Statement, rewritten, statements_around
from symshape.frontends.tracing.branching.watching import Watch
from symshape.frontends.tracing.introspection.bytecode import caught_errors
from symshape.frontends.tracing.introspection.patches import PATCH_LOCK
from symshape.frontends.tracing.path import Branch
from symshape.frontends.tracing.recording import Recording


class Abandoned(BaseException):
    """Ends a run in which a join has failed. It is no `Exception`, so the code cannot catch it."""


class StatementJoins:
    """The statements to join, which are learned from the branches that runs have met."""

    def __init__(self) -> None:
        self.recording: Recording | None = None  # of the run that is going on
        self.is_spoiled = False  # whether a join of that run has turned out to be wrong
        self._joined: set[Statement] = set()
        self._refused: set[Statement] = set()
        self._functions: dict[CodeType, list[FunctionType]] = {}
        self._originals: dict[CodeType, CodeType] = {}  # by rewritten code
        self._deleted: dict[str, Statement] = {}  # variables that a join could not merge

    def learn(self, branches: Sequence[Branch], error: Exception | None = None) -> bool:
        """Adapt to a run that met these branches outside any join. True if it must be repeated."""
        if isinstance(error, NameError):
            for name, statement in self._deleted.items():
                if repr(name) in str(error):
                    self._refuse(statement)
                    return True
        stacks = [
            [(self._originals.get(code, code), line) for code, line in branch.stack]
            for branch in branches
            if branch.kind == "test"
        ]
        self._find_functions({code for stack in stacks for code, _ in stack})
        tried = set(self._joined)
        for stack in stacks:
            for statement in self._candidates(stack):
                if statement not in tried:
                    self._joined.add(statement)
                    break
                self._refuse(statement)  # The branch is not inside it after all.
        return bool(self._joined - tried)

    def _candidates(self, stack: Sequence[tuple[CodeType, int]]) -> Iterator[Statement]:
        for code, line in stack:
            around = statements_around(code, line) if self._functions[code] else []
            yield from (statement for statement in around if statement not in self._refused)

    def _find_functions(self, codes: set[CodeType]) -> None:
        if new := codes - self._functions.keys():
            self._functions |= {code: [] for code in new}
            for function in gc.get_referrers(*new):
                if type(function) is FunctionType and function.__code__ in new:
                    self._functions[function.__code__].append(function)

    def _refuse(self, statement: Statement) -> None:
        self._joined.discard(statement)
        self._refused.add(statement)

    def abandon(self, statement: Statement) -> NoReturn:
        self._refuse(statement)
        raise Abandoned

    def spoil(self, statement: Statement) -> None:
        """As `abandon`, where nothing may be raised. The run goes on, and is then discarded."""
        self._refuse(statement)
        self.is_spoiled = True

    def note_deleted(self, names: Iterable[str], statement: Statement) -> None:
        self._deleted |= dict.fromkeys(names, statement)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Give the functions their rewritten code for one run."""
        self._deleted, self.is_spoiled = {}, False
        with PATCH_LOCK, ExitStack() as restoring:
            for code in {statement.code for statement in self._joined}:
                own = {s: _StatementHook(self, s) for s in self._joined if s.code == code}
                self._originals[new := rewritten(code, own)] = code
                for function in self._functions[code]:
                    restoring.callback(setattr, function, "__code__", code)
                    function.__code__ = new
            restoring.callback(setattr, self, "recording", None)
            yield


class _StatementHook:
    """What the rewritten code calls when it gets to a statement."""

    def __init__(self, joins: StatementJoins, statement: Statement) -> None:
        self._joins, self._statement = joins, statement

    def start(self) -> _Run:
        return _Run(self._joins, self._statement, sys._getframe(1))


class _Run:
    """One execution of a statement, with all its sides. In another thread it runs only once."""

    def __init__(self, joins: StatementJoins, statement: Statement, frame: FrameType) -> None:
        self._joins, self._statement, self._frame = joins, statement, frame
        self.is_unfinished = True
        self.variables = self._before = self._assigned()
        recording = joins.recording
        is_traced = recording is not None and recording.path.is_running_here()
        self._recording = recording if is_traced else None
        self._join: Join | None = None

    def _assigned(self) -> dict[str, object]:
        found = self._frame.f_locals
        return {name: found[name] for name in self._statement.assigned if name in found}

    def __enter__(self) -> Self:
        if self._recording is not None and self._recording.arrays is not None:
            names = {**self._frame.f_globals, **self._frame.f_locals}
            roots = [names[name] for name in self._statement.mentioned if name in names]
            self._watch = Watch(roots, self._frame)
            self._arrays, self._state = self._recording.arrays, self._recording.arrays.state
            self._join = Join(self._recording).__enter__()
            self._sides = self._join.sides()
            next(self._sides)
            self._watch.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        del self._frame
        if self._join is not None:
            self._watch.stop()
            is_on_one_side = isinstance(error, Exception) and self._join.has_branches
            self._join.__exit__()
            if is_on_one_side:
                self._joins.abandon(self._statement)

    def finish_side(self) -> None:
        """Set `variables` to the values for the next side, or else to the merged ones."""
        join, self.variables = self._join, self._assigned()
        if join is None or not join.has_branches:
            self.is_unfinished = False
            return
        self._watch.stop()
        abandon = partial(self._joins.abandon, self._statement)
        if not self._has_only_assigned():
            abandon()
        join.finish(self.variables)
        if next(self._sides, None) is not None:
            self.variables = self._before
            self._watch.start()
            return
        if join.exploration.failed or join.exploration.runs == MAX_SIDES:
            abandon()
        on_test = partial(self._joins.spoil, self._statement)
        try:
            self.variables = join.merge(abandon, on_test, self._statement.flags)
        except LimitError:
            abandon()
        deleted = {*self._statement.assigned} - self.variables.keys()
        if join.has_lost_elements or (deleted and caught_errors()):
            abandon()
        self._joins.note_deleted(deleted, self._statement)
        self.is_unfinished = False

    def _has_only_assigned(self) -> bool:
        """Whether nothing else has changed, and no variable now holds an older list or dict."""
        if self._arrays.state != self._state:
            return False
        for name, value in self.variables.items():
            is_container = isinstance(value, list | dict) or type(value).__name__ == "Size"
            is_old = self._watch.knows(value) or not isinstance(value, list | dict)
            if is_container and is_old and value is not self._before.get(name):
                return False
        return self._watch.is_unchanged()
