"""`symshape verify`."""

from __future__ import annotations

import argparse
import ast
import zipfile
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from symshape.algebra import ShapeError
from symshape.cli import models
from symshape.cli.output import say
from symshape.frontends.onnx.verifying import Comparison, verify

_SHOWN = 8  # mismatches of one run; the later ones follow from the first


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser, kinds="an ONNX model")
    models.add_sizes(parser)
    parser.add_argument(
        "--feed",
        action="append",
        default=[],
        metavar="FILE|NAME=VALUE",
        help="real inputs: an .npz file by name, or one input, as in x=x.npy, speed=1 or "
        "'scales=[0.6, 1, 0.8]'",
    )


def run(args: argparse.Namespace) -> int:
    if models.is_torch(args.model):
        raise ShapeError("verify runs onnxruntime, so it takes an ONNX model and no .pt2 file")
    values, settings = _values(args.feed), models.settings(args.set)
    engine = models.load(args)
    inputs = {tensor.name for tensor in engine.inputs}.difference(engine.dims)
    values |= {name: number for name, number in settings.items() if name in inputs}
    sizes = models.whole({name: n for name, n in settings.items() if name not in inputs})
    runs = []
    for comparison in verify(args.model, engine, sizes, values):
        _report(comparison)
        runs.append(comparison)
    refused = sum(bool(comparison.failure) for comparison in runs)
    wrong = sum(bool(comparison.mismatches) for comparison in runs)
    if refused == len(runs):
        raise ShapeError(f"{args.model}: onnxruntime ran at no size, so nothing was compared")
    count = "1 run" if len(runs) == 1 else f"{len(runs)} runs"
    if wrong:
        say(f"Mismatches in {wrong} of {count}.", "bold")
    if refused:
        say(f"Not verified: onnxruntime refused {refused} of {count}.", "bold")
        say("Either a constraint is missing, or the made-up inputs do not suit: see --feed.")
    if not wrong and not refused:
        say(f"No mismatch in {count}.", "bold")
    return 1 if wrong or refused else 0


def _values(entries: Iterable[str]) -> dict[str, ArrayLike]:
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


def _report(run: Comparison) -> None:
    title = ", ".join(f"{name}={size}" for name, size in run.sizes.items()) or "fixed sizes"
    if run.failure:
        say(f"{title}: not compared, since onnxruntime failed: {run.failure}")
        return
    others = {"unknown": run.unknown, "differ": len(run.mismatches)}
    rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    say(f"{title}: {run.agreed:,} shapes agree{rest}")
    for mismatch in run.mismatches[:_SHOWN]:
        say(f"  {mismatch}")
