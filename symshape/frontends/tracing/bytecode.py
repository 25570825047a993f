"""Reads the bytecode of the running code, to learn what it is about to do with an answer."""

from __future__ import annotations

import dis
import sys
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import NamedTuple

from symshape.frontends.tracing.sites import enter, is_library_code, package_of

_RAISES = ("RAISE_VARARGS", "RERAISE")
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDING_A_STATEMENT = ("POP_TOP", "STORE_", "DELETE_", *_RAISES, *_EXITS)
# These leave a truth value on top of the stack as it is.
_KEEPING_THE_TRUTH = ("CALL", "TO_BOOL", "COPY", "NOP", "EXTENDED_ARG")
# Functions whose text arguments are only shown to people.
_REPORTERS = frozenset({
    "print", "pprint", "write", "log", "debug", "info", "warn", "warning", "error", "exception",
    "critical", "warning_once", "info_once", "record_function", "_assert", "_check",
    "torch_compilable_check",
})  # fmt: skip
_REPORTING_PACKAGES = ("logging", "warnings", "traceback")


class Check(NamedTuple):
    """A test on which one outcome does nothing but raise, or make further such tests."""

    passing: bool  # the other outcome
    is_needed: bool  # whether the code always raises without it


class _Flow:
    """The control flow of one function. Instructions are given by their positions in a list."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.instructions = [*bytecode]
        self._offsets = [instruction.offset for instruction in self.instructions]
        self._handlers = vars(bytecode)["exception_entries"]

    def position(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def successors(self, position: int) -> list[int]:
        """Where the code may go on, without an exception. A jump's target comes last."""
        instruction = self.instructions[position]
        if instruction.opname in (*_RAISES, *_EXITS):
            return []
        if instruction.opcode not in dis.hasjrel:
            return [position + 1]
        target = self.position(instruction.argval)
        return [target] if instruction.opname in _JUMPS else [position + 1, target]

    def reachable(self, start: int, end: int | None = None) -> Iterator[int]:
        pending, seen = [start], {end}
        while pending:
            if (position := pending.pop()) not in seen:
                seen.add(position)
                yield position
                pending += self.successors(position)

    def always_raises(self, start: int) -> bool:
        return not any(self.instructions[at].opname in _EXITS for at in self.reachable(start))

    def _after_jumps(self, position: int) -> int:
        while self.instructions[position].opname in (*_JUMPS, "NOP", "NOT_TAKEN", "EXTENDED_ARG"):
            (position,) = self.successors(position)
        return position

    # Checks

    def outcomes(self, position: int) -> dict[bool, int]:
        """Where the code goes on for each truth value that an instruction may get.

        The result is empty unless the next thing that the code does is to branch on that value.
        """
        start, is_negated = position, False
        while "_IF_" not in (instruction := self.instructions[position]).opname:
            name = instruction.opname
            if name in (*_EXITS, *_RAISES):
                return {}
            if name == "UNARY_NOT" or (name == "CONTAINS_OP" and position == start):
                is_negated ^= name == "UNARY_NOT" or bool(instruction.arg)
            elif (
                name == "STORE_FAST"
                and self.instructions[position + 1].argval == instruction.argval
            ):
                position += 1  # The variable is read again at once.
            elif position != start and name not in (*_KEEPING_THE_TRUTH, "STORE_FAST_LOAD_FAST"):
                return {}
            position += 1
        if "NONE" in instruction.opname:
            return {}
        jumps_on = ("IF_TRUE" in instruction.opname) != is_negated
        following_position, target = map(self._after_jumps, self.successors(position))
        return {jumps_on: target, not jumps_on: following_position}

    def only_tests(self, start: int, end: int) -> bool:
        """Whether the code from `start` may raise, and else gets to `end` without any statement."""
        ends = [
            position
            for position in self.reachable(start, end)
            if self.instructions[position].opname.startswith(_ENDING_A_STATEMENT)
        ]
        return bool(ends) and all(map(self.always_raises, ends))

    # Text

    def is_report(self, position: int, follows_variables: bool = True) -> bool:
        """Whether an instruction is part of a statement that raises, prints or logs."""
        instructions, first, last = self.instructions, position, position
        while first and not instructions[first - 1].opname.startswith(_ENDING_A_STATEMENT):
            first -= 1
        while not instructions[last].opname.startswith(_ENDING_A_STATEMENT):
            last += 1
        end = instructions[last]
        if end.opname == "STORE_FAST" and follows_variables:
            reads = (
                at
                for at, other in enumerate(instructions)
                if "LOAD_FAST" in other.opname and end.argval in _names(other)
            )
            return all(self.always_raises(at) or self.is_report(at, False) for at in reads)
        called = {i.argval for i in instructions[first:position] if i.opcode in dis.hasname}
        return not called.isdisjoint(_REPORTERS)

    # Exception handlers

    def caught(self, offset: int) -> set[str]:
        """The names of the errors after which the function goes on, if they are raised here."""
        names: set[str] = set()
        while entry := next((e for e in self._handlers if e.start <= offset < e.end), None):
            offset, position = entry.target, self.position(entry.target)
            if self.instructions[position].opname == "PUSH_EXC_INFO":
                names.update(self._clauses(position + 1))
        return names

    def _clauses(self, position: int) -> Iterator[str]:
        """The errors that the `except` clauses from here on name, unless they raise again."""
        names: list[str] = []
        while (instruction := self.instructions[position]).opname.startswith(("LOAD_", "BUILD_")):
            names.append(instruction.argval)
            position += 1
        if instruction.opname == "POP_TOP" and not self.always_raises(position):
            yield "Exception"
        elif instruction.opname == "CHECK_EXC_MATCH":
            while "_IF_" not in self.instructions[position].opname:
                position += 1
            body, next_clause = self.successors(position)
            if not self.always_raises(body):
                yield from names
            yield from self._clauses(next_clause)


_flow_of = lru_cache(maxsize=256)(_Flow)


def _names(instruction: dis.Instruction) -> tuple[str, ...]:
    """Since Python 3.13, one instruction may load two variables."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def running_frames() -> Iterator[FrameType]:
    """The frames of the traced code and of the libraries that it calls, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not enter.__code__:
        if package_of(frame) != "symshape":
            yield frame
        frame = frame.f_back


def asking_frame() -> FrameType | None:
    """The innermost frame, except those of a library's own conversions such as `__bool__`."""
    for frame in running_frames():
        name = frame.f_code.co_name
        is_conversion = name.startswith("__") or name == "handle_torch_function"
        if not (is_conversion and is_library_code(package_of(frame))):
            return frame
    return None


def running_check() -> Check | None:
    """The check that is asking for a truth value, or None if the code does more with that value."""
    frame = asking_frame()
    if frame is None or _flow_of(frame.f_code).caught(frame.f_lasti):
        return None
    flow = _flow_of(frame.f_code)
    outcomes = flow.outcomes(_position(frame))
    for answer, start in outcomes.items():
        other = outcomes[not answer]
        if not flow.always_raises(start) and flow.only_tests(other, start):
            return Check(answer, flow.always_raises(other))
    return None


def is_writing_a_report() -> bool:
    """Whether the text that is being made goes into an error, a log or the terminal."""
    frames = [*running_frames()]
    for frame in frames:
        package, code = package_of(frame), frame.f_code
        if package in _REPORTING_PACKAGES or package in ("torch", "einops"):
            return True
        if package not in sys.stdlib_module_names:
            if _flow_of(code).is_report(_position(frame)):
                return True
            # The text of a comprehension or of a `__repr__` is used by the caller.
            if not code.co_name.endswith(("comp>", "genexpr>", "repr__", "str__")):
                break
    return any(_flow_of(frame.f_code).always_raises(_position(frame)) for frame in frames)


def _position(frame: FrameType) -> int:
    return _flow_of(frame.f_code).position(frame.f_lasti)


def caught_errors() -> set[str]:
    """The names of the errors that the traced code would now catch, and then go on."""
    return {
        name
        for frame in running_frames()
        if frame.f_code.co_exceptiontable
        and not is_library_code(frame.f_globals.get("__name__", ""))
        for name in _flow_of(frame.f_code).caught(frame.f_lasti)
    }


def is_raised_on_purpose(error: BaseException) -> bool:
    """Whether an error comes from a `raise` or an `assert` statement outside symshape."""
    link = error.__traceback__
    while link is not None and link.tb_next is not None:
        link = link.tb_next
    if link is None or package_of(link.tb_frame) == "symshape":
        return False
    return dis.opname[link.tb_frame.f_code.co_code[link.tb_lasti]] in _RAISES


def is_loading_a_callee(frame: FrameType) -> bool:
    """Whether the frame is looking up a global name in order to call it."""
    operations, position = frame.f_code.co_code, frame.f_lasti
    # The lowest bit of the argument asks for the empty slot that goes with a function.
    return dis.opname[operations[position]] == "LOAD_GLOBAL" and bool(operations[position + 1] & 1)


@lru_cache(maxsize=256)
def compares_variables_by_identity(code: CodeType) -> bool:
    """Whether it has a test such as `a is b`, where both are local variables."""
    pairs = pairwise(_flow_of(code).instructions)
    return any("LOAD_FAST" in a.opname and b.opname == "IS_OP" for a, b in pairs)
