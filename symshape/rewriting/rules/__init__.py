"""The rewrites, one file for each family of operators.

To add one, write a function `(editor, node)` in its family's file and register it with `@rewrite`,
which `registry.py` describes. Its docstring states the identity that makes it correct. A new file
must be imported here.
"""

from symshape.rewriting.rules import (
    elementwise,
    gathers,
    layers,
    noops,
    padding,
    reductions,
    repeats,
    sequences,
    slices,
    transposes,
    views,
)

__all__ = [
    "elementwise", "gathers", "layers", "noops", "padding", "reductions", "repeats", "sequences",
    "slices", "transposes", "views",
]  # fmt: skip
