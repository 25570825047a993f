"""`symshape sizes`: the legal sizes of one dim, as ranges or as a TensorRT profile."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Collection, Sequence

from symshape.algebra import ShapeError
from symshape.analysis.sizes import profile_shapes, ranges_text, some_legal_sizes
from symshape.cli import arguments
from symshape.cli.model import Model
from symshape.cli.output import print_json, say
from symshape.engine.messages import printable


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "ranges",
        nargs="+",
        metavar="DIM LOW HIGH",
        help="a dim, or a size that the data decide, with the least and the greatest size to try; "
        "--trtexec takes several",
    )
    arguments.add_sizes(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--list", action="store_true", help="print every size, on one line")
    form.add_argument(
        "--trtexec",
        action="store_true",
        help="print --minShapes, --optShapes and --maxShapes for TensorRT's trtexec",
    )
    parser.add_argument(
        "--opt",
        action="append",
        default=[],
        metavar="[DIM=]SIZE",
        help="the sizes for --optShapes, as in batch=8,seq=128; by default, the middle",
    )
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> None:
    ranges = _ranges(args.ranges)
    if not args.trtexec and (args.opt or len(ranges) > 1):
        raise ShapeError(f"{'--opt' if args.opt else 'a second dim'} goes with --trtexec")
    engine, others = Model.of(args).infer(), arguments.sizes(args.set)
    if args.trtexec:
        profile = profile_shapes(engine, ranges, _usual_sizes(args.opt, ranges), others)
        (print_json if args.json else _show_profile)(profile)
        return
    [(dim, (low, high))] = ranges.items()
    legal = some_legal_sizes(engine, dim, low, high, others)
    if args.json:
        print_json({"dim": dim, "sizes": legal})
    elif args.list:
        print(*legal)
    else:
        for line in ranges_text(legal):
            say(line)


def _ranges(words: Sequence[str]) -> dict[str, tuple[int, int]]:
    try:
        triples = zip(words[::3], map(int, words[1::3]), map(int, words[2::3]), strict=True)
        ranges = {dim: (low, high) for dim, low, high in triples}
    except ValueError:
        raise ShapeError(f"give DIM LOW HIGH, as in seq 1 512, not {' '.join(words)}") from None
    if 3 * len(ranges) < len(words):
        raise ShapeError("give only one range for each dim")
    return ranges


def _usual_sizes(entries: Sequence[str], dims: Collection[str]) -> dict[str, int]:
    """The values of `--opt`. If only one dim has a range, its name may be left out."""
    if len(dims) == 1:
        entries = [entry if "=" in entry else f"{next(iter(dims))}={entry}" for entry in entries]
    sizes = arguments.sizes(entries, "--opt")
    for name in sizes.keys() - set(dims):
        raise ShapeError(f"--opt names {name!r}, which has no range; fix it with --set")
    return sizes


def _show_profile(profile: dict[str, dict[str, tuple[int, ...]]]) -> None:
    """Print one flag on each line, without wrapping, so that a shell can use the output."""
    for end, shapes in profile.items():
        # trtexec reads a name with a colon only between single quotes.
        quoted = {f"'{name}'" if ":" in name else name: shape for name, shape in shapes.items()}
        entries = (f"{name}:{'x'.join(map(str, shape))}" for name, shape in quoted.items())
        print(shlex.quote(printable(f"--{end}Shapes={','.join(entries)}")))
