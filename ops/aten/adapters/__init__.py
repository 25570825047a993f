"""Adapters from ATen operators to the shape rules, one file for each family of operators.

An adapter is registered as `namespace::operator`, or as `namespace::operator.overload` if the
overloads need different adapters. Its positional parameters receive the schema's leading arguments,
and any further ones are dropped. Its keyword parameters receive the arguments with those names, or
the schema's defaults. Two more keywords are available: `outputs` is how many of a list of results
the graph reads, and `device` is a string such as "cpu". In-place, `out=` and `_copy` variants need
no adapter of their own.
"""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
