"""`symshape verify`."""

from __future__ import annotations

import argparse

from symshape.algebra import ShapeError
from symshape.cli import models
from symshape.cli.output import say
from symshape.frontends.onnx.verifying import Comparison, verify

_SHOWN = 8  # mismatches of one run


def configure(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser, kinds="an ONNX model")
    models.add_sizes(parser)


def run(args: argparse.Namespace) -> int:
    if models.is_torch(args.model):
        raise ShapeError("verify runs onnxruntime, so it takes an ONNX model and no .pt2 file")
    compared = []
    for comparison in verify(args.model, models.load(args), models.sizes(args.set)):
        _report(comparison)
        compared += [] if comparison.failure else [comparison]
    if not compared:
        raise ShapeError(f"{args.model}: onnxruntime ran at no size, so nothing was compared")
    wrong = sum(bool(comparison.mismatches) for comparison in compared)
    runs = f"{len(compared)} run{'s' * (len(compared) > 1)}"
    say(f"Mismatches in {wrong} of {runs}." if wrong else f"No mismatch in {runs}.", "bold")
    return 1 if wrong else 0


def _report(comparison: Comparison) -> None:
    sizes, agreed, unknown, mismatches, failure = comparison
    title = ", ".join(f"{name}={size}" for name, size in sizes.items()) or "fixed sizes"
    if failure:
        say(f"{title}: not compared, since onnxruntime failed: {failure}")
        return
    others = {"unknown": unknown, "differ": len(mismatches)}
    rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
    say(f"{title}: {agreed:,} shapes agree{rest}")
    for mismatch in mismatches[:_SHOWN]:
        say(f"  {mismatch}")
