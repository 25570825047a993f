"""Adapters from ONNX operators to the rules.

An adapter is a function that is registered as `domain::Operator`. It receives the node's inputs by
position, with None for an omitted input. It receives by keyword the attributes that it has
parameters for, or all of them if it takes `**attrs`. Two more keywords are available: `outputs` is
the node's number of outputs, and `opset` is the version of its domain. An adapter for an operator
on which onnxruntime deviates from the specification also takes `caution`; see `caution.py`.
"""

import importlib
import pkgutil

from symshape.ops.onnx import contrib

for _family in (
    *pkgutil.iter_modules(__path__, f"{__name__}."),
    *pkgutil.iter_modules(contrib.__path__, f"{contrib.__name__}."),
):
    if not _family.ispkg:  # The package `regions` is loaded when a region is asked for.
        importlib.import_module(_family.name)
