"""The flags that several commands share, and the parsing of their values."""

from __future__ import annotations

import argparse
import ast
import os
import re
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from symshape.algebra import ShapeError
from symshape.frontends.files import is_same_file

_NUMBER = r"(?i:true|false)|[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_PAIR = re.compile(rf"""\s*(["']?)([^=]+?)\1\s*=\s*({_NUMBER})(?:\s*[,;]|\s+|$)\s*""")


def path(text: str) -> Path:
    return Path(text).expanduser()


def output_file(text: str | None, model: Path, suffix: str | None = None) -> Path | None:
    """The file that `-o` names. Text that ends in a slash names a folder, which is made if need be.

    The file in that folder gets the model's name, with `suffix` instead of the model's suffix.
    """
    if text is None:
        return None
    if not text.endswith(("/", os.sep)):
        if path(text).is_dir():
            raise ShapeError(f"-o takes a file, or a folder with a slash at its end, not {text!r}")
        if not (folder := path(text).parent).is_dir():
            raise ShapeError(f"cannot write {text}: there is no folder {folder}")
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
        help="replace the declared shape of an ONNX input, as in 'pixels=batch,3,224,224'; "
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
        help="rename a size that depends on the data, as in 'selected_y=boxes'",
    )


def add_sizes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="DIM=SIZE",
        help="give values to dims, flags and scalar inputs, as in 'batch=2,seq=7,use_cache=true'",
    )


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def add_feed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--feed",
        action="append",
        default=[],
        metavar="FILE|NAME=VALUE",
        help="real inputs: an .npz file of named arrays, or one input, as in x=x.npy, speed=1 or "
        "'scales=[0.6, 1, 0.8]'",
    )


def settings(entries: Iterable[str], flag: str = "--set") -> dict[str, int | float]:
    """The values of `--set`: integers, bools and floats. Commas or spaces separate the pairs."""
    found: dict[str, int | float] = {}
    for entry in entries:
        pairs = list(_PAIR.finditer(entry))
        if "".join(pair[0] for pair in pairs) != entry or not pairs:
            raise ShapeError(f"{flag} takes DIM=SIZE, as in seq=7 or flag=true, not {entry!r}")
        for _, name, word in (pair.groups() for pair in pairs):
            number = _number(word)
            if found.setdefault(name, number) != number:
                raise ShapeError(f"{name} is set to both {found[name]} and {word}")
    return found


def _number(word: str) -> int | float:
    if word.isalpha():
        return word.lower() == "true"
    return float(word) if re.search("[.eE]", word) else int(word)


def integers(numbers: Mapping[str, int | float]) -> dict[str, int]:
    for name, number in numbers.items():
        if not isinstance(number, int):
            raise ShapeError(f"{name} takes a whole number, not {number}; no float can be set here")
    return {name: number for name, number in numbers.items() if isinstance(number, int)}


def sizes(entries: Iterable[str], flag: str = "--set") -> dict[str, int]:
    """The values of `--set`, for a command that takes no floats."""
    return integers(settings(entries, flag))


def fed_values(entries: Iterable[str]) -> dict[str, ArrayLike]:
    """The values of `--feed`, by the inputs' names."""
    values: dict[str, ArrayLike] = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not equals or path(entry).is_file():
            values |= _arrays(entry, None)
        elif value.lower().endswith(".npy"):
            values |= _arrays(value, name.strip())
        else:
            try:
                values[name.strip()] = np.array(ast.literal_eval(value.strip().title()))
            except (ValueError, SyntaxError):
                raise ShapeError(f"--feed takes numbers or a file, not {value!r}") from None
    return values


def _arrays(file: str, name: str | None) -> dict[str, ArrayLike]:
    """The arrays of an .npz file, or that of an .npy file as `name`. Nothing is unpickled."""
    try:
        loaded = np.load(path(file), allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            with loaded:
                return dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise ShapeError(f"{file} is no .npz or .npy file of plain arrays") from None
    if name is None:
        raise ShapeError(f"say which input {file} is, as in --feed NAME={file}")
    return {name: loaded}
