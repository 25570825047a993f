"""`symshape sizes`: the legal sizes of one dim, as ranges or as a TensorRT profile."""

from __future__ import annotations

import argparse
import shlex

from symshape.algebra import ShapeError
from symshape.analysis.sizes import profile_shapes, ranges_text
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import say
from symshape.engine.messages import printable


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("dim", help="the name of a dim, or of a size that the data decides")
    parser.add_argument("low", type=int, help="the least size to try")
    parser.add_argument("high", type=int, help="the greatest size to try")
    arguments.add_sizes(parser)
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
    engine, others = Model.of(args).infer(), arguments.sizes(args.set)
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
        requests = {end: others | {args.dim: size} for end, size in sizes.items()}
        _show_profile(profile_shapes(engine, requests))
    else:
        for line in ranges_text(legal):
            say(line)


def _show_profile(profile: dict[str, dict[str, tuple[int, ...]]]) -> None:
    """Print one flag on each line, without wrapping, so that a shell can use the output."""
    for end, shapes in profile.items():
        # trtexec reads a name with a colon only between single quotes.
        quoted = {f"'{name}'" if ":" in name else name: shape for name, shape in shapes.items()}
        entries = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in quoted.items())
        print(shlex.quote(printable(f"--{end}Shapes={','.join(entries)}")))
