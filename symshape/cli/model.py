"""The model that a command reads, with what the command line says about it."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.api.declaring import ShapeLike
from symshape.api.facts import stated_facts
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.messages import suggestions
from symshape.frontends.files import is_same_file
from symshape.frontends.onnx import storage
from symshape.frontends.onnx.building import build
from symshape.frontends.torch import from_torch
from symshape.symbols import IntSymbol

# A shape as TensorRT and papers write it: 1x3x224x224, -1x3x224x224 or Nx3xHxW. The first size may
# be a longer name only if two more sizes follow, so that `max2` is not read as `ma` by 2.
_SIZE = r"(?:\d+|-1|\?|[A-Z])"
_PRODUCT = re.compile(rf"({_SIZE}|\w+?(?=(?:x{_SIZE}){{2}}))((?:x{_SIZE})+)")


@frozen
class Model:
    """A model file, and the values of the flags that `arguments.add_model` adds."""

    path: Path
    inputs: Sequence[str]
    facts: Sequence[str]
    renames: Sequence[str]

    @staticmethod
    def of(args: argparse.Namespace) -> Model:
        return Model(args.model, args.input, args.assume, args.rename)

    @property
    def is_torch(self) -> bool:
        return is_torch(self.path)

    @cached_property
    def source(self) -> storage.Source:
        """An ONNX model without its weights. It is read only once."""
        return storage.load(self.path)

    def infer(self, shapes: Mapping[str, ShapeLike] = {}) -> SymbolEngine:
        """Read the model and infer its shapes. `--input` overrides the inputs' `shapes`."""
        new_names, facts = self._new_names(), stated_facts(self.facts)
        if self.is_torch:
            if self.inputs:
                raise ShapeError(
                    "--input is for ONNX models; a .pt2 file's sizes are fixed by its export"
                )
            engine, late = from_torch(self.path), facts
        else:  # A fact that uses a new name has to wait until the size has been renamed.
            late = [fact for fact in facts if {*re.findall(r"\w+", fact)} & {*new_names.values()}]
            early = [fact for fact in facts if fact not in late]
            engine = build(self.source, {**shapes, **self.input_shapes()}, early)
        for old, new in new_names.items():
            size = engine.parse(old)
            if not isinstance(size, IntSymbol):
                raise ShapeError(f"--rename takes the name of a size, not {old!r}")
            engine.name(size, new)
        engine.assume(*late)
        return engine

    def input_shapes(self) -> dict[str, str]:
        """The shapes that `--input` gives, by input. A later flag overrides an earlier one."""
        shapes: dict[str, str] = {}
        for entry in self.inputs:
            pattern, equals, shape = entry.rpartition("=" if "=" in entry else ":")
            if not equals:
                raise ShapeError(f"--input takes NAME=SHAPE, as in 'x=batch,3', not {entry!r}")
            if product := _PRODUCT.fullmatch(shape.strip().replace("\N{MULTIPLICATION SIGN}", "x")):
                shape = product[1] + product[2].replace("x", ",")
            shapes |= dict.fromkeys(self._inputs_matching(pattern.strip()), shape)
        return shapes

    def protect_from(self, output: Path | None, is_model: bool = False) -> None:
        """Refuse an output that would overwrite the weights, or the model unless it is a model."""
        if output is None:
            return
        if not is_model and is_same_file(output, self.path):
            raise ShapeError(f"{output} is the model itself; name another file")
        if not self.is_torch:
            storage.refuse_overwriting(storage.weight_files(self.source), output)

    def _inputs_matching(self, pattern: str) -> list[str]:
        if "*" not in pattern and "?" not in pattern:
            return [pattern]
        graph = self.source.model.graph
        weights = {tensor.name for tensor in graph.initializer}
        names = [value.name for value in graph.input if value.name not in weights]
        found = [pattern] if pattern in names else [n for n in names if matches(n, pattern)]
        if not found:
            raise ShapeError(f"no input matches {pattern!r}{suggestions(pattern, names)}")
        return found

    def _new_names(self) -> dict[str, str]:
        new_names = {}
        for pair in (pair for entry in self.renames for pair in entry.split(",")):
            old, _, new = (part.strip() for part in pair.rpartition("="))
            if not old or not new.isidentifier():
                raise ShapeError(f"--rename takes OLD=NEW, with one word for NEW, not {pair!r}")
            new_names[old] = new
        return new_names


@frozen
class FailedBuild:
    """The shapes up to a node that cannot run, and the names of the tensors that it reads."""

    engine: SymbolEngine
    operands: list[str]

    @staticmethod
    def of(error: ShapeError) -> FailedBuild | None:
        """From what `GraphBuilder` attaches to its errors. None if no node is to blame."""
        engine, operands = getattr(error, "engine", None), getattr(error, "operands", None)
        return FailedBuild(engine, [*dict.fromkeys(operands)]) if engine and operands else None


def is_torch(path: Path) -> bool:
    """Torch writes zip archives under any name, and no ONNX model begins as one does."""
    is_named = path.suffix.lower() == ".pt2"
    if is_named or not path.is_file():
        return is_named
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def matches(name: str, pattern: str) -> bool:
    """Only * and ? are wildcards, because brackets are common in names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))
