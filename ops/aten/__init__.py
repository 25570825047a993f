"""Adapters from ATen operators to the rules. None of them imports torch.

An adapter is registered as `namespace::operator`, or `namespace::operator.overload` where overloads
need different ones. It takes as many of the schema's leading arguments by position as it has room
for, and the others that it names by keyword, with the schema's defaults. It may also name
`outputs`, how many of a list of results the graph reads, and `device`, such as "cpu". In-place,
`out=` and `_copy` variants need no adapter of their own.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
