"""The arguments with which every command names a model and its sizes."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable
from pathlib import Path

from symshape.algebra import ShapeError
from symshape.engine.engine import SymbolEngine
from symshape.frontends.loading import from_onnx
from symshape.frontends.torch import from_torch


def path(text: str) -> Path:
    return Path(text).expanduser()


def add_model(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    parser.add_argument(
        "model", type=path, nargs="?" if optional else None, help="an ONNX model or a .pt2 file"
    )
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


def overrides(args: argparse.Namespace) -> dict[str, str]:
    shapes = {}
    for entry in args.input:
        name, equals, shape = entry.rpartition("=")
        if not equals:
            raise ShapeError(f"--input takes NAME=SHAPE, as in 'x=batch,3', not {entry!r}")
        shapes[name.strip()] = shape
    return shapes


def is_torch(model: Path) -> bool:
    return model.suffix.lower() == ".pt2"


def load(args: argparse.Namespace) -> SymbolEngine:
    if not is_torch(args.model):
        return from_onnx(args.model, inputs=overrides(args), assume=args.assume)
    if args.input:
        raise ShapeError("--input is for ONNX models; a .pt2 file's sizes are fixed by its export")
    engine = from_torch(args.model)
    engine.assume(*args.assume)
    return engine


def sizes(entries: Iterable[str]) -> dict[str, int]:
    """The values of `--set`. Commas or spaces may part the pairs."""
    found: dict[str, int] = {}
    for entry in entries:
        pairs = list(re.finditer(r"\s*([^=,]+?)\s*=\s*([-+]?\d+(?:_\d+)*)(?:\s*,|\s+|$)\s*", entry))
        if "".join(pair[0] for pair in pairs) != entry or not pairs:
            raise ShapeError(
                f"--set takes DIM=SIZE with a whole number, as in seq=7, not {entry!r}"
            )
        for name, size in (pair.groups() for pair in pairs):
            if found.setdefault(name, int(size)) != int(size):
                raise ShapeError(f"{name} is set to both {found[name]} and {size}")
    return found
