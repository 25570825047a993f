"""Generated code that unpacks a request into sizes, several times faster than a loop does.

It takes only requests that consist of plain ints, or of tuples of them. An `Unpacker` returns None
for any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import TypeAlias, TypeVar

from symshape.algebra import Truth
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import Result
from symshape.codegen.python import PythonWriter, defined_by

Answer = TypeVar("Answer")
Unpacker: TypeAlias = Callable[[Iterable[object]], Answer | None]

_ABSENT = object()  # the value of a keyword that a call omits


def of_sizes(run: Callable[..., Answer | None], order: Sequence[int]) -> Unpacker[Answer]:
    """A function that passes a request's sizes to `run`, in this order."""
    given = [f"a{i}" for i in range(len(order))]
    return _compiled(run, [f"[{', '.join(given)}] = request"], [given[i] for i in order])


def of_shapes(
    run: Callable[..., Answer | None], ranks: Sequence[int], leaders: Sequence[int]
) -> Unpacker[Answer]:
    """A function that passes the leaders' sizes to `run`, if the other shapes equal theirs.

    `leaders` gives, for each input, the index of the first input with the same declared shape.
    """
    given = [f"s{i}" for i in range(len(ranks))]
    # From rank 2 on, a follower needs no type test: if it is an array, comparing it raises.
    typed = [given[i] for i, leader in enumerate(leaders) if leader == i or ranks[i] < 2]
    followers = [i for i, leader in enumerate(leaders) if leader != i]
    axes = {i: [f"a{i}_{axis}" for axis in range(ranks[i])] for i in dict.fromkeys(leaders)}
    alike = " and ".join([f"{given[i]} == {given[leaders[i]]}" for i in followers]) or "True"
    lines = [
        f"[{', '.join(given)}] = request",
        f"if not ({_all_are('tuple', typed)}): return None",
        "try:",
        f"    if not ({alike}): return None",
        *(f"    [{', '.join(names)}] = {given[i]}" for i, names in axes.items()),
        "except (TypeError, ValueError): return None",
    ]
    return _compiled(run, lines, [name for names in axes.values() for name in names])


def of_keywords(
    names: Sequence[str],
    schedule: Schedule,
    conditions: Sequence[Truth],
    results: Result,
    namespace: Mapping[str, object],
) -> FunctionType:
    """A function `(inputs=None, /, **dims)` whose keywords are the schedule's parameters.

    If it is given just these `names`, and the conditions hold, it gives a `Shapes` that has the
    results and the `provenance`. It passes any other request on to `answer(inputs, dims)`.
    `namespace` defines those three names.
    """
    writer = PythonWriter(schedule)
    sizes, listed = writer.parameters, ", ".join(writer.parameters)
    pass_on = f"return answer(None, dict(zip(names, [{listed}])))"
    writer.check(conditions, pass_on)
    lines = [
        f"def call(inputs=None, /, *, {listed}, **dims):",
        f"if inputs is not None or dims or not ({_all_are('int', sizes)}):",
        *(f"    if {a} is not ABSENT: dims[names[{i}]] = {a}" for i, a in enumerate(sizes)),
        "    return answer(inputs, dims)",
        "shapes = Shapes()",
        "shapes._provenance = provenance",
        *writer.body(f"shapes._results = {writer.value(results)}", pass_on),
        "return shapes",
    ]
    call = defined_by("\n    ".join(lines), {**namespace, "names": names, "ABSENT": _ABSENT})
    # A dim's name may be any text, so it is given to its parameter only after compiling.
    renamed = dict(zip(sizes, names, strict=True))
    variables = tuple([renamed.get(name, name) for name in call.__code__.co_varnames])
    call.__code__ = call.__code__.replace(co_varnames=variables)
    call.__kwdefaults__ = dict.fromkeys(names, _ABSENT)
    return call


def _all_are(kind: str, names: Iterable[str]) -> str:
    return " and ".join([f"type({name}) is {kind}" for name in names]) or "True"


def _compiled(
    run: Callable[..., Answer | None], lines: list[str], sizes: Sequence[str]
) -> Unpacker[Answer]:
    last = f"return run({', '.join(sizes)}) if {_all_are('int', sizes)} else None"
    return defined_by("\n    ".join(["def unpack(request):", *lines, last]), {"run": run})
