"""Adapters from ONNX operators to the rules.

An adapter is a function that is registered as `domain::Operator`. It receives the node's inputs by
position, with None for an omitted input. It receives by keyword the attributes that it has
parameters for, or all of them if it takes `**attrs`. Two more keywords are available: `outputs` is
the node's number of outputs, and `opset` is the version of its domain. An adapter for an operator
on which onnxruntime deviates from the specification also takes `caution`; see `caution.py`.
"""

import importlib
import pkgutil

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    if not _family.name.endswith("regions"):  # Region rules are loaded when they are asked for.
        importlib.import_module(_family.name)
