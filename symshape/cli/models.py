"""The arguments with which every command names a model and its sizes."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from symshape.algebra import ShapeError
from symshape.engine.symbol_engine import SymbolEngine
from symshape.frontends.loading import from_onnx
from symshape.frontends.torch import from_torch

_PAIR = re.compile(r"""\s*(["']?)([^=]+?)\1\s*=\s*([-+]?\d+(?:_\d+)*)(?:\s*[,;]|\s+|$)\s*""")


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_model(
    parser: argparse.ArgumentParser,
    optional: bool = False,
    kinds: str = "an ONNX model or a .pt2 file",
) -> None:
    parser.add_argument("model", type=path, nargs="?" if optional else None, help=kinds)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="declare an ONNX input's shape anew, as in 'pixels=batch,3,224,224'",
    )
    parser.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="FACT",
        help="add a fact about the dims, as in 'seq <= 512'",
    )


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="DIM=SIZE",
        help="give dims a size, as in 'batch=2,seq=7'",
    )


def _overrides(entries: Iterable[str]) -> dict[str, str]:
    shapes = {}
    for entry in entries:
        name, equals, shape = entry.rpartition("=" if "=" in entry else ":")
        if not equals:
            raise ShapeError(f"--input takes NAME=SHAPE, as in 'x=batch,3', not {entry!r}")
        is_product = re.fullmatch(r"\s*\d+(x\d+)+\s*", shape)  # 1x3x224x224, as TensorRT has it
        shapes[name.strip()] = shape.replace("x", ",") if is_product else shape
    return shapes


def _facts(entries: Iterable[str]) -> Iterator[str]:
    """The values of `--assume`. A comma after a whole comparison begins another fact."""
    for entry in entries:
        fact, *parts = entry.rstrip(", ").split(",")
        for part in parts:
            if re.search("[<>=]", fact) and fact.count("(") == fact.count(")"):
                yield fact
                fact = part
            else:
                fact += f",{part}"
        yield fact


def is_torch(model: Path) -> bool:
    return model.suffix.lower() == ".pt2"


def load(args: argparse.Namespace) -> SymbolEngine:
    if not is_torch(args.model):
        return from_onnx(args.model, inputs=_overrides(args.input), assume=_facts(args.assume))
    if args.input:
        raise ShapeError("--input is for ONNX models; a .pt2 file's sizes are fixed by its export")
    engine = from_torch(args.model)
    engine.assume(*_facts(args.assume))
    return engine


def sizes(entries: Iterable[str], flag: str = "--set") -> dict[str, int]:
    """The values of `--set`. Commas or spaces may part the pairs."""
    found: dict[str, int] = {}
    for entry in entries:
        pairs = list(_PAIR.finditer(entry))
        if "".join(pair[0] for pair in pairs) != entry or not pairs:
            raise ShapeError(
                f"{flag} takes DIM=SIZE with a whole number, as in seq=7, not {entry!r}"
            )
        for _, name, size in (pair.groups() for pair in pairs):
            if found.setdefault(name, int(size)) != int(size):
                raise ShapeError(f"{name} is set to both {found[name]} and {size}")
    return found
