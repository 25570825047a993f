"""Adapters from ONNX operators to the rules.

An adapter is registered as `domain::Operator`. It takes the node's inputs by position (None for
one left out), and by keyword those attributes that it names. It may also name `outputs`, how many
the node has, and `opset`, the version of its domain.
"""

import importlib
import pkgutil

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
