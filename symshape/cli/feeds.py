"""`--feed`: real inputs for the commands that run a model."""

from __future__ import annotations

import argparse
import ast
import zipfile
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from symshape.algebra import ShapeError
from symshape.cli import models


def add_feed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--feed",
        action="append",
        default=[],
        metavar="FILE|NAME=VALUE",
        help="real inputs: an .npz file by name, or one input, as in x=x.npy, speed=1 or "
        "'scales=[0.6, 1, 0.8]'",
    )


def fed_values(entries: Iterable[str]) -> dict[str, ArrayLike]:
    """The values of `--feed`, by the inputs' names."""
    values: dict[str, ArrayLike] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or models.path(entry).is_file():
            values |= _arrays(entry, None)
        elif value.lower().endswith(".npy"):
            values |= _arrays(value, name.strip())
        else:
            try:
                values[name.strip()] = np.array(ast.literal_eval(value.strip().title()))
            except (ValueError, SyntaxError):
                raise ShapeError(f"--feed takes numbers or a file, not {value!r}") from None
    return values


def _arrays(file: str, name: str | None) -> dict[str, ArrayLike]:
    """The arrays of an .npz file, or that of an .npy file under a name. Nothing is unpickled."""
    try:
        loaded = np.load(models.path(file), allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ShapeError(f"{file} is no .npz or .npy file of plain arrays") from None
    if name is None:
        raise ShapeError(f"say which input {file} is, as in --feed NAME={file}")
    return {name: loaded}
