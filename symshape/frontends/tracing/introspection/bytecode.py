"""Reads the bytecode of the running code, to learn what it is about to do with an answer."""

from __future__ import annotations

import builtins
import dis
import inspect
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import NamedTuple, Protocol

from symshape.frontends.tracing.introspection.sites import (
    enter,
    is_library_code,
    is_standard,
    package_of,
)

_RAISES = ("RAISE_VARARGS", "RERAISE")
_EXITS = ("RETURN_VALUE", "RETURN_CONST", "YIELD_VALUE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDING_A_STATEMENT = ("POP_TOP", "STORE_", "DELETE_", *_RAISES, *_EXITS)
_READING_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_BARE_EXCEPT = bytes([dis.opmap["PUSH_EXC_INFO"], dis.opmap["POP_TOP"]])
# These leave a truth value on top of the stack as it is.
_KEEPING_THE_TRUTH = ("CALL", "TO_BOOL", "COPY", "NOP", "EXTENDED_ARG")
# Functions whose text arguments are only shown to people.
_REPORTERS = frozenset({
    "print", "pprint", "write", "log", "debug", "info", "warn", "warning", "error", "exception",
    "critical", "warning_once", "info_once", "record_function", "named_scope",
    "_assert", "_check", "torch_compilable_check",
})  # fmt: skip
# These packages turn a size into text only to show it.
_REPORTING_PACKAGES = (
    "logging", "warnings", "traceback", "torch", "einops", "jax", "flax", "keras", "opt_einsum",
)  # fmt: skip


class RaisingTest(NamedTuple):
    """A test on which one outcome does nothing but raise, or make further such tests."""

    passing: bool  # the other outcome
    is_needed: bool  # whether the code always raises without it


class _Handler(Protocol):
    """An entry of an exception table: a range of offsets, and where its errors are handled."""

    start: int
    end: int
    target: int


class _Flow:
    """The control flow of one function. Instructions are given by their positions in a list."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = [part for whole in dis.get_instructions(code) for part in _parts(whole)]
        self._offsets = [instruction.offset for instruction in self.instructions]
        self._in_comprehensions = {
            each.argval for each in self.instructions if each.opname == "LOAD_FAST_AND_CLEAR"
        }
        self._handlers = _handlers_of(code)

    def position(self, offset: int) -> int:
        """That of the instruction at an offset, or of its first part."""
        return bisect_left(self._offsets, self._offsets[bisect_right(self._offsets, offset) - 1])

    def _ends_a_statement(self, position: int) -> bool:
        """Since Python 3.12, a comprehension also stores and pops, in the middle of a statement."""
        instruction, before = self.instructions[position], self.instructions[position - 1].opname
        if instruction.opname == "STORE_FAST" and instruction.argval in self._in_comprehensions:
            return before not in ("FOR_ITER", "SWAP")
        return instruction.opname.startswith(_ENDING_A_STATEMENT) and (
            (before, instruction.opname) != ("END_FOR", "POP_TOP")
        )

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

    def operands(self, position: int) -> list[list[dis.Instruction]]:
        """The instructions for each side of a comparison, right first, up to any branch."""
        found, end = list[list[dis.Instruction]](), position
        for _ in range(2):
            start, pushed = end, 0
            while pushed < 1:
                if self.instructions[start].is_jump_target:
                    return found
                start -= 1
                step = self.instructions[start]
                is_load = step.opname.startswith("LOAD_FAST")  # It may be half of an instruction.
                pushed += 1 if is_load else dis.stack_effect(step.opcode, step.arg)
            found.append(self.instructions[start:end])
            end = start
        return found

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
            elif position != start and name not in _KEEPING_THE_TRUTH:
                return {}
            position += 1
        if "NONE" in instruction.opname:
            return {}
        jumps_on = ("IF_TRUE" in instruction.opname) != is_negated
        following_position, target = map(self._after_jumps, self.successors(position))
        return {jumps_on: target, not jumps_on: following_position}

    def only_tests(self, start: int, end: int) -> bool:
        """Whether the code from `start` may raise, and else gets to `end` without any statement."""
        ends = [*filter(self._ends_a_statement, self.reachable(start, end))]
        return bool(ends) and all(map(self.always_raises, ends))

    # Text

    def is_report(self, position: int, follows_variables: bool = True) -> bool:
        """Whether an instruction is part of a statement that raises, prints or logs."""
        instructions, first, last = self.instructions, position, position
        while not self._ends_a_statement(last):
            last += 1

        def is_branch(at: int) -> bool:
            """Whether it may skip the statement's end, as the head of an `if` or a loop does."""
            return any(target > last for target in self.successors(at))

        while first and not (self._ends_a_statement(first - 1) or is_branch(first - 1)):
            first -= 1
        called = {
            name.argval
            for name, following in pairwise(instructions[first : position + 1])
            if name.opcode in dis.hasname and following.opname not in _READING_AN_ATTRIBUTE
        }
        if "print" in called or any(map(is_branch, range(position, last))):
            return "print" in called
        if instructions[last].opname == "POP_TOP":
            return not called.isdisjoint(_REPORTERS)
        if not (follows_variables and self._assigns_one_variable(last)):
            return False
        reads = (
            at
            for at, other in enumerate(instructions)
            if "LOAD_FAST" in other.opname and other.argval == instructions[last].argval
        )
        return all(self.always_raises(at) or self.is_report(at, False) for at in reads)

    def _assigns_one_variable(self, position: int) -> bool:
        before, own, *after = (each.opname for each in self.instructions[position - 1 :][:3])
        return own == "STORE_FAST" and before != "COPY" and not after[0].startswith("STORE_")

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
            names += [instruction.argval] if instruction.opname.startswith("LOAD_") else []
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


def _parts(instruction: dis.Instruction) -> list[dis.Instruction]:
    """Since Python 3.13, one instruction may load or store two variables. This splits it."""
    if "_FAST" not in instruction.opname or not isinstance(instruction.argval, tuple):
        return [instruction]
    opnames = re.findall(r"(?:LOAD|STORE)_FAST", instruction.opname)
    pairs = zip(opnames, instruction.argval, strict=True)
    return [instruction._replace(opname=opname, argval=name) for opname, name in pairs]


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


def running_check() -> RaisingTest | None:
    """The check that is asking for a truth value, or None if the code does more with that value."""
    frame = asking_frame()
    if frame is None or _flow_of(frame.f_code).caught(frame.f_lasti):
        return None
    flow = _flow_of(frame.f_code)
    outcomes = flow.outcomes(_position(frame))
    for answer, start in outcomes.items():
        other = outcomes[not answer]
        if not flow.always_raises(start) and flow.only_tests(other, start):
            return RaisingTest(answer, flow.always_raises(other))
    return None


def is_writing_a_report() -> bool:
    """Whether the text that is being made goes into an error, a log or the terminal."""
    frames = [*running_frames()]
    for frame in frames:
        package, code = package_of(frame), frame.f_code
        if package in _REPORTING_PACKAGES:
            return True
        if not is_standard(package):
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
        error
        for frame in running_frames()
        if frame.f_code.co_exceptiontable
        and not is_library_code(frame.f_globals.get("__name__", ""))
        and _may_catch(frame.f_code, frame.f_lasti)
        for name in _flow_of(frame.f_code).caught(frame.f_lasti)
        for error in _errors_named(name, frame.f_globals)
    }


def _may_catch(code: CodeType, offset: int) -> bool:
    """A quick test for a handler at this offset, which spares disassembling most functions."""
    return any(entry.start <= offset < entry.end for entry in _handlers_of(code))


@lru_cache(maxsize=256)
def _handlers_of(code: CodeType) -> Sequence[_Handler]:
    """Its exception table, or nothing if that only serves `with` and `finally`."""
    steps = code.co_code[::2]
    is_catching = dis.opmap["CHECK_EXC_MATCH"] in steps or _BARE_EXCEPT in steps
    return vars(dis.Bytecode(code))["exception_entries"] if is_catching else ()


def _errors_named(name: str, namespace: Mapping[str, object]) -> list[str]:
    """A global may be another name for an error, or for a tuple of them."""
    value = namespace.get(name)
    kinds = value if isinstance(value, tuple) else [value]
    return [kind.__name__ for kind in kinds if isinstance(kind, type)] or [name]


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


def compares_identities(frame: FrameType) -> bool:
    """Whether the function that a frame runs may apply `is` to two arrays."""
    return any(
        all(_may_be_an_array(path, frame.f_globals) for path in paths)
        for paths in _identity_tests(frame.f_code)
    )


@lru_cache(maxsize=1024)
def _identity_tests(code: CodeType) -> list[list[list[str]]]:
    """For each `is` that may compare arrays, those of its operands that are globals, as paths."""
    if not {"is_", "is_not"}.isdisjoint(code.co_names):
        return [[]]
    if dis.opmap["IS_OP"] not in code.co_code[::2]:
        return []
    flow = _flow_of(code)
    tests = [flow.operands(at) for at, x in enumerate(flow.instructions) if x.opname == "IS_OP"]
    return [
        [[step.argval for step in operand] for operand in operands if _is_a_global(operand)]
        for operands in tests
        if not any(map(_is_no_array, operands))
    ]


def _is_no_array(operand: Sequence[dis.Instruction]) -> bool:
    """Whether an expression is a constant, `self`, or a class from `type` or its attribute."""
    first = operand[0]
    if len(operand) == 1:
        return first.opname == "LOAD_CONST" or first.argval == "self"
    return (first.opname, first.argval) == ("LOAD_GLOBAL", "type")


def _is_a_global(operand: Sequence[dis.Instruction]) -> bool:
    """Whether an expression reads a global, or an attribute of one."""
    return operand[0].opname == "LOAD_GLOBAL" and all(x.opname == "LOAD_ATTR" for x in operand[1:])


def _may_be_an_array(path: Sequence[str], namespace: Mapping[str, object]) -> bool:
    """A global that is None or is missing may become one."""
    value = namespace.get(path[0], getattr(builtins, path[0], None))
    for name in path[1:]:
        value = inspect.getattr_static(value, name, None)
    return value is None or hasattr(type(value), "shape") or inspect.isdatadescriptor(value)
