"""The ATen dialect: what torch's operators require and give. Nothing here imports torch.

`adapters/` infers the shapes, and `checks/` refuses the other arguments that torch refuses.
Importing this package registers both. `strides/` and `regions.py` are loaded when they are needed.
"""

from symshape.ops.aten import adapters, calls, checks

__all__ = ["adapters", "calls", "checks"]
