"""`symshape solve`: the input sizes that give a tensor a wanted size."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator

from symshape.algebra import ShapeError
from symshape.analysis.sizes import least_sizes
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import print_json, say, sizes_text, table
from symshape.engine.ir.types import shape_text
from symshape.engine.messages import suggestions
from symshape.symbols import BoolSymbol
from symshape.symbols.tensor import Tensor

_ANY_SIZE = ("?", "_", "*", "-1")


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "goals",
        nargs="+",
        metavar="TENSOR[:AXIS]=SIZE",
        help="the size of one axis, as in mask:2=388, or a whole shape, as in mask=1,_,388,388",
    )
    arguments.add_sizes(parser)
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    engine, given = Model.of(args).infer(), arguments.sizes(args.set)
    goals = [_goal(engine, entry) for entry in args.goals]
    conditions = [condition for _, parts in goals for condition in parts]
    if not conditions:
        raise ShapeError("give a size for at least one axis")
    sizes = least_sizes(engine, conditions, given)
    if sizes is None:
        raise ShapeError(f"no legal sizes give {' and '.join(args.goals)}")
    shapes = engine.compile()(sizes)
    names = dict.fromkeys(tensor.name for tensor in (*engine.inputs, *(t for t, _ in goals)))
    if args.json:
        print_json({"sizes": sizes, "shapes": {name: shapes[name] for name in names}})
        return
    say(sizes_text(sizes), "bold")
    say()
    table(
        "Shapes at these sizes, the smallest that work",
        ["name", "size"],
        [(n, shape_text(shapes[n])) for n in names],
    )


def _goal(engine: SymbolEngine, entry: str) -> tuple[Tensor, list[BoolSymbol]]:
    target, _, wanted = (part.strip() for part in entry.replace("==", "=").rpartition("="))
    words = [word.strip() for word in re.split("[,x]", wanted.strip("[]()"))]
    if not target or not all(word.isdecimal() or word in _ANY_SIZE for word in words):
        raise ShapeError(f"a goal is TENSOR:AXIS=SIZE or TENSOR=SHAPE, not {entry!r}")
    name, _, axis = target.rpartition(":")
    # A name may itself end in ":0".
    is_axis = target not in engine.tensors and axis.removeprefix("-").isdecimal() and name != ""
    name = name if is_axis else target
    if name not in engine.tensors:
        known = [*(output.name for output in engine.outputs), *engine.tensors]
        raise ShapeError(f"no tensor is named {name!r}{suggestions(name, known)}")
    tensor = engine.tensors[name]
    return tensor, [*_conditions(tensor, int(axis) if is_axis else None, words)]


def _conditions(tensor: Tensor, axis: int | None, words: list[str]) -> Iterator[BoolSymbol]:
    shape = tensor.shape
    if shape.is_dyn_len:
        raise ShapeError(f"{tensor.name!r} has no known rank")
    rank = len(shape)
    axes = range(rank) if axis is None else [axis]
    if len(words) != len(axes) or not -rank <= axes[0] < rank:
        raise ShapeError(f"{tensor.name!r} has rank {rank}; give one of its axes, or all its sizes")
    for index, word in zip(axes, words, strict=True):
        if word not in _ANY_SIZE:
            yield shape[index] == int(word)
