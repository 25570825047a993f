"""Adapters from ONNX operators to the rules.

An adapter is registered as `domain::Operator`. It takes the node's inputs by position (None for
one left out), and by keyword those attributes that it names. It may also name `outputs`, how many
the node has, and `opset`, the version of its domain.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
