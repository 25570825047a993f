"""`symshape sizes`."""

from __future__ import annotations

import argparse
import shlex

from symshape.algebra import ShapeError
from symshape.analysis.sizes import least_inputs, ranges_text
from symshape.api.symbol_engine import SymbolEngine
from symshape.cli import models
from symshape.cli.output import say
from symshape.engine.messages import printable


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument("dim", help="the name of a dim, or of a size that the data decides")
    parser.add_argument("low", type=int, help="the least size to try")
    parser.add_argument("high", type=int, help="the greatest size to try")
    models.add_sizes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--list", action="store_true", help="print every size, on one line")
    form.add_argument(
        "--trtexec",
        action="store_true",
        help="print --minShapes, --optShapes and --maxShapes for TensorRT's trtexec",
    )
    parser.add_argument(
        "--opt", type=int, metavar="SIZE", help="the size for --optShapes; by default, the middle"
    )


def run(args: argparse.Namespace) -> None:
    if args.opt is not None and not args.trtexec:
        raise ShapeError("--opt goes with --trtexec")
    engine, others = models.load(args), models.sizes(args.set)
    legal = engine.legal_sizes(args.dim, args.low, args.high, **others)
    if not legal:
        raise ShapeError(f"no size of {args.dim} from {args.low} to {args.high} is legal")
    if args.list:
        print(*legal)
    elif args.trtexec:
        usual = legal[len(legal) // 2] if args.opt is None else args.opt
        if usual not in legal:
            nearest = min(legal, key=lambda size: abs(size - usual))
            raise ShapeError(
                f"--opt {usual} is not among the legal sizes; the nearest is {nearest}"
            )
        sizes = {"min": legal[0], "opt": usual, "max": legal[-1]}
        _show_profile(engine, {end: others | {args.dim: size} for end, size in sizes.items()})
    else:
        for line in ranges_text(legal):
            say(line)


def _show_profile(engine: SymbolEngine, requests: dict[str, dict[str, int]]) -> None:
    """One flag to a line, each unfolded, so that a shell can take them as they are."""
    profile = {end: least_inputs(engine, request) for end, request in requests.items()}
    if not profile["min"]:
        raise ShapeError("no input has a size that varies, so there is no profile to print")
    for name in profile["min"]:
        for sizes in zip(*(shapes[name] for shapes in profile.values()), strict=True):
            if list(sizes) != sorted(sizes):
                raise ShapeError(f"an axis of {name!r} shrinks as the dim grows; --set its size")
    for end, shapes in profile.items():
        # trtexec reads a name with a colon only between single quotes.
        quoted = {f"'{name}'" if ":" in name else name: shape for name, shape in shapes.items()}
        entries = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in quoted.items())
        print(shlex.quote(printable(f"--{end}Shapes={','.join(entries)}")))
