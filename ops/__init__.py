"""Shape rules that all dialects share, and functions that apply one to symbols and tensors."""

import importlib
import pkgutil

from symshape.ops.api import (
    addn,
    broadcast_axes,
    broadcast_shapes,
    broadcast_to,
    count_leaves,
    expand_index,
    indexed_shape,
    normalise_slice,
    pad_with_ones,
    result_type,
    same_dtype,
    tensors_of,
    tile_multiples,
    to_bool,
    to_int,
    to_list,
    to_tensor,
    updates_shape,
)

# Importing a module registers its rules. A dialect is imported when its first rule is looked up.
for _family in pkgutil.iter_modules(__path__):
    if _family.name not in ("aten", "jax", "numpy", "onnx"):
        importlib.import_module(f"{__name__}.{_family.name}")
importlib.import_module(f"{__name__}.control.branch")
importlib.import_module(f"{__name__}.control.loop")

__all__ = [
    "addn", "broadcast_axes", "broadcast_shapes", "broadcast_to", "count_leaves", "expand_index",
    "indexed_shape", "normalise_slice", "pad_with_ones", "result_type", "same_dtype", "tensors_of",
    "tile_multiples", "to_bool", "to_int", "to_list", "to_tensor", "updates_shape",
]  # fmt: skip


def __dir__() -> list[str]:
    return sorted(__all__)
