"""The ONNX simplifier, which rewrites a model wherever its inferred formulas prove that safe."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

    from symshape.api.declaring import ShapeLike

__all__ = ["simplify_onnx"]


def simplify_onnx(
    model: onnx.ModelProto | str | os.PathLike[str],
    *,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    free_batch: str | None = None,
    unchecked: bool = False,
    fuse: bool = False,
    keep: Iterable[str] | str = (),
    start: Iterable[str] | str = (),
) -> onnx.ModelProto:
    """A smaller model that gives the same outputs at every legal size. The original is not changed.

    `inputs` declares inputs anew, as for `from_onnx`. `assume` holds facts about the dims, which
    the result then needs and carries in its metadata; one such as `"seq == 128"` fixes a dim.
    Where a rewrite relies on a fact, nodes are added that fail on a request that breaks it, unless
    `unchecked` is set.
    `free_batch` names a new dim for the leading axis of a static model. If some nodes prevent that,
    ShapeError lists them.
    `fuse` adds the rewrites that change rounding, such as a BatchNormalization into its Conv.
    `keep` makes tensors or slices of them the outputs, as in `"logits[:, -1:]"`, and only what they
    need is computed. `start` makes tensors the inputs.

    External weights stay where they are, so save the result in the folder of the original. Those
    that a rewrite changes are held in the result.
    """
    from symshape.frontends.onnx.storage import load, reporting_bad_names
    from symshape.rewriting.simplifying import simplify

    # These may be iterators, and the model may be simplified twice.
    assume, keep, start = ([*x] if isinstance(x, Iterator) else x for x in (assume, keep, start))
    with reporting_bad_names(source := load(model)):
        run = functools.partial(simplify, source, inputs, assume, free_batch, unchecked)
        result = run(fuse=fuse, keep=keep, start=start)
        if not result.fits_one_file:
            result = run(fuse=fuse, keep=keep, start=start, moves_weights=False)
        return source.weights.fill(result.proto())
