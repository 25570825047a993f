"""Shape rules, free of any dialect. The names exported here apply one to symbols and tensors."""

import importlib
import pkgutil

# Importing a family registers its rules. A dialect's load when one of them is first asked for.
for _family in pkgutil.iter_modules(__path__):
    if _family.name not in ("aten", "numpy", "onnx"):
        importlib.import_module(f"{__name__}.{_family.name}")
importlib.import_module(f"{__name__}.control.subgraphs")

# After the families, so that the function `addn` takes that name from its module.
from symshape.ops.api import (  # noqa: E402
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

__all__ = [
    "addn", "broadcast_axes", "broadcast_shapes", "broadcast_to", "count_leaves", "expand_index",
    "indexed_shape", "normalise_slice", "pad_with_ones", "result_type", "same_dtype", "tensors_of",
    "tile_multiples", "to_bool", "to_int", "to_list", "to_tensor", "updates_shape",
]  # fmt: skip


def __dir__() -> list[str]:
    return sorted(__all__)
