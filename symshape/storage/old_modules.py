"""Lets `pickle` find the modules of version 0.1.0, whose names its pickles hold."""

from __future__ import annotations

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_GONE = {
    "symshape": "runtime",
    "symshape.runtime": "lowering",
    "symshape.algebra": "expr progressions ranges witnesses",
    "symshape.engine": (
        "binding caches calling default engine extremes graph program regions registry replay scope "
        "settling solver sparse state static_shapes steps tensor types variant workspace"
    ),
    "symshape.frontends.onnx": "declared nodes",
    "symshape.ops": "sequences",
    "symshape.ops.aten": "declared kernel",
    "symshape.ops.onnx": "kernel",
}


class OldModuleFinder:
    """The last finder that Python asks. What it makes takes all its names from `format_1`."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, _dot, module = name.rpartition(".")
        is_gone = module in _GONE.get(package, "").split()
        return ModuleSpec(name, self, is_package=True) if is_gone else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(import_module("symshape.storage.format_1").contents_of(module.__name__))
