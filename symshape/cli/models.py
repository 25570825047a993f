"""The arguments with which every command names a model and its sizes."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from attrs import frozen

from symshape.algebra import ShapeError
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.messages import suggestions
from symshape.frontends.facts import stated_facts
from symshape.frontends.files import is_same_file
from symshape.frontends.loading import from_onnx
from symshape.frontends.onnx import storage
from symshape.frontends.torch import from_torch

_NUMBER = r"(?i:true|false)|[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(rf"""\s*(["']?)([^=]+?)\1\s*=\s*({_NUMBER})(?:\s*[,;]|\s+|$)\s*""")
# A shape as TensorRT and papers write it: 1x3x224x224, -1x3x224x224 or Nx3xHxW. A longer name
# counts only before two more sizes, since `max2` is one name.
_SIZE = r"(?:\d+|-1|\?|[A-Z])"
_PRODUCT = re.compile(rf"({_SIZE}|\w+?(?=(?:x{_SIZE}){{2}}))((?:x{_SIZE})+)")


def path(text: str) -> Path:
    return Path(text).expanduser()


def output_file(text: str | None, model: Path, suffix: str | None = None) -> Path | None:
    """The file that `-o` names. Text that ends in a slash names a folder, which is made if need be.

    The file in that folder has the model's name, with `suffix` in the place of the model's own.
    """
    if text is None:
        return None
    if not text.endswith(("/", os.sep)):
        return path(text)
    file = path(text) / model.with_suffix(suffix or model.suffix).name
    if is_same_file(file, model):
        raise ShapeError(f"{text} is the model's own folder; name a file, or another folder")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def add_model(
    parser: argparse.ArgumentParser,
    optional: bool = False,
    kinds: str = "an ONNX model or a .pt2 file",
) -> None:
    parser.add_argument("model", type=path, nargs="?" if optional else None, help=kinds)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=SHAPE",
        help="declare an ONNX input's shape anew, as in 'pixels=batch,3,224,224'; "
        "* and ? in the name are wildcards",
    )
    parser.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="FACT",
        help="add a fact about the dims, as in 'seq <= 512'",
    )
    parser.add_argument(
        "--rename",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="give a size that the data decides a name of your own, as in 'selected_y=boxes'",
    )


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="DIM=SIZE",
        help="give values to dims, flags and scalar inputs, as in 'batch=2,seq=7,use_cache=true'",
    )


def overrides(args: argparse.Namespace) -> dict[str, str]:
    """The values of `--input`, by the name of each input. A later one replaces an earlier one."""
    shapes: dict[str, str] = {}
    for entry in args.input:
        pattern, equals, shape = entry.rpartition("=" if "=" in entry else ":")
        if not equals:
            raise ShapeError(f"--input takes NAME=SHAPE, as in 'x=batch,3', not {entry!r}")
        if product := _PRODUCT.fullmatch(shape.strip()):
            shape = product[1] + product[2].replace("x", ",")
        shapes |= dict.fromkeys(_inputs_matching(args.model, pattern.strip()), shape)
    return shapes


def _inputs_matching(model: Path, pattern: str) -> list[str]:
    if "*" not in pattern and "?" not in pattern:
        return [pattern]
    graph = storage.load(model).model.graph
    weights = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    found = [pattern] if pattern in names else [name for name in names if matches(name, pattern)]
    if not found:
        raise ShapeError(f"no input matches {pattern!r}{suggestions(pattern, names)}")
    return found


def matches(name: str, pattern: str) -> bool:
    """Only * and ? are wildcards: brackets are common in names."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def is_torch(model: Path) -> bool:
    return model.suffix.lower() == ".pt2"


def load(args: argparse.Namespace) -> SymbolEngine:
    renamed, stated = _renamed(args.rename), stated_facts(args.assume)
    if is_torch(args.model):
        if args.input:
            raise ShapeError(
                "--input is for ONNX models; a .pt2 file's sizes are fixed by its export"
            )
        engine, late = from_torch(args.model), stated
    else:  # A new name exists only once the model is built.
        late = [fact for fact in stated if {*re.findall(r"\w+", fact)} & {*renamed.values()}]
        early = [fact for fact in stated if fact not in late]
        engine = from_onnx(args.model, inputs=overrides(args), assume=early)
    for old, new in renamed.items():
        engine.name(engine.parse(old), new)
    engine.assume(*late)
    return engine


def _renamed(entries: Iterable[str]) -> dict[str, str]:
    renamed = {}
    for pair in (pair for entry in entries for pair in entry.split(",")):
        old, _, new = (part.strip() for part in pair.rpartition("="))
        if not old or not new.isidentifier():
            raise ShapeError(f"--rename takes OLD=NEW, with one word for NEW, not {pair!r}")
        renamed[old] = new
    return renamed


@frozen
class Broken:
    """A model with a node that cannot run: what was built before it, and the tensors it reads."""

    engine: SymbolEngine
    operands: list[str]

    @staticmethod
    def of(error: ShapeError) -> Broken | None:
        engine, operands = getattr(error, "engine", None), getattr(error, "operands", None)
        return Broken(engine, [*dict.fromkeys(operands)]) if engine and operands else None


def protect(model: Path, output: Path | None, is_model: bool = True) -> None:
    """Refuse an output that would destroy the model. Only another model may take its place."""
    if output is None:
        return
    if not is_model and is_same_file(output, model):
        raise ShapeError(f"{output} is the model itself; name another file")
    if not is_torch(model):
        storage.spare(storage.weight_files(storage.load(model)), output)


def settings(entries: Iterable[str], flag: str = "--set") -> dict[str, float]:
    """The values of `--set`: integers, bools and floats. Commas or spaces may part the pairs."""
    found: dict[str, float] = {}
    for entry in entries:
        pairs = list(_PAIR.finditer(entry))
        if "".join(pair[0] for pair in pairs) != entry or not pairs:
            raise ShapeError(f"{flag} takes DIM=SIZE, as in seq=7 or flag=true, not {entry!r}")
        for _, name, word in (pair.groups() for pair in pairs):
            number = _number(word)
            if found.setdefault(name, number) != number:
                raise ShapeError(f"{name} is set to both {found[name]} and {word}")
    return found


def _number(word: str) -> float:
    if word.isalpha():
        return word.lower() == "true"
    return float(word) if re.search("[.eE]", word) else int(word)


def whole(numbers: Mapping[str, float]) -> dict[str, int]:
    for name, number in numbers.items():
        if not isinstance(number, int):
            raise ShapeError(f"{name} takes a whole number, not {number}")
    return {name: number for name, number in numbers.items() if isinstance(number, int)}


def sizes(entries: Iterable[str], flag: str = "--set") -> dict[str, int]:
    """The values of `--set`, where only sizes, flags and integer inputs make sense."""
    return whole(settings(entries, flag))
