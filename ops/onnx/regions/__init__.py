"""The region rules of ONNX's operators. Each decodes its arguments and calls a shared family.

Importing this package registers them.
"""

from symshape.ops.onnx.regions import attention, computing, moving, sliding
from symshape.ops.onnx.regions.dialect import OnnxDialect

__all__ = ["DIALECT", "attention", "computing", "moving", "sliding"]

DIALECT = OnnxDialect()
