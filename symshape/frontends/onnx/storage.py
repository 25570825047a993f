"""Model files, binary or text, and the external weights beside them."""

from __future__ import annotations

import filecmp
import itertools
import json
import os
import shutil
import warnings
from pathlib import Path, PurePath
from typing import NamedTuple

import onnx
from google.protobuf.message import EncodeError

from symshape.algebra import LimitError, ShapeError
from symshape.frontends.files import replacing, write_atomically
from symshape.frontends.onnx.tensors import external_tensors

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own limit; larger weights are external


class Source(NamedTuple):
    """A model, and the file that it came from, if any."""

    model: onnx.ModelProto
    path: Path | None = None

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def about(self, cause: object) -> str:
        return str(cause) if self.path is None else f"{self.path}: {cause}"


def load(model: onnx.ModelProto | str | os.PathLike[str]) -> Source:
    """Without the external weights."""
    if isinstance(model, onnx.ModelProto):
        source = Source(model)
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        source = Source(_read(path), path)
    else:
        raise TypeError(f"expected an onnx.ModelProto or a path, not {type(model).__name__}")
    if not source.model.HasField("graph"):
        raise ShapeError(source.about("this is no ONNX model: it holds no graph"))
    return source


def _format(path: Path) -> str:
    """The extension tells, as it does for `onnx.load`."""
    found = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return found or "protobuf"


def _read(path: Path) -> onnx.ModelProto:
    if path.is_dir():
        inside = ", ".join(sorted(found.name for found in path.glob("*.onnx"))[:8])
        raise IsADirectoryError(f"{path} is a folder; name a model file{inside and f': {inside}'}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LimitError(f"{path}: no ONNX file is over 2 GB; larger weights are external data")
    data, form = path.read_bytes(), _format(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # One text form is "experimental".
            content = data if form == "protobuf" else data.decode(json.detect_encoding(data))
            return onnx.load_model_from_string(content, form)
    except Exception as error:  # Each form has a parser of its own, and they share no error.
        raise ShapeError(f"{path}: {_fault(path, data, error)}") from None


def _fault(path: Path, data: bytes, error: Exception) -> str:
    if data.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer; fetch the model with `git lfs pull`"
    if _format(path) == "protobuf" and path.suffix.lower() != ".onnx":
        return (
            "this is no whole binary ONNX model; one in text ends in .onnxtxt, .textproto or .json"
        )
    detail = error.args[0] if len(error.args) == 1 else error
    detail = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    detail = " ".join(detail.split())[:200]
    return f"this is no ONNX model, or it is cut short or nested too deeply ({detail})"


def save(model: onnx.ModelProto, source: Path, destination: Path) -> None:
    """Write a model that came from `source`. Its external weights follow it to another folder."""
    copies = _bring_weights(model, source.parent, destination)
    try:
        with warnings.catch_warnings(action="ignore"):
            data = onnx.serialization.registry.get(_format(destination)).serialize_proto(model)
        write_atomically(destination, data)
    except BaseException as error:
        for copy in copies:
            copy.unlink()
        if isinstance(error, ValueError | EncodeError):
            raise LimitError(f"cannot write {destination}: {error}") from None
        raise


def _bring_weights(model: onnx.ModelProto, folder: Path, destination: Path) -> list[Path]:
    """Runtimes follow no path or link out of a model's folder, so the files are copied."""
    if not destination.parent.is_dir() or (destination.exists() and not destination.is_file()):
        return []
    entries = [e for t in external_tensors(model) for e in t.external_data if e.key == "location"]
    originals = {entry.value: folder / entry.value for entry in entries}
    originals = {location: path for location, path in originals.items() if path.is_file()}
    if destination.exists() and any(map(destination.samefile, originals.values())):
        raise ShapeError(f"cannot write {destination}: it holds the model's weights")
    if destination.parent.samefile(folder):
        return []
    for location in originals:
        if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise ShapeError(f"the weights at {location!r} lie outside the model's folder")
    copies, moved = [], {}
    for location, original in originals.items():
        target = _place_for(original, destination)
        moved[location] = target.name
        if not target.exists():
            with replacing(target) as draft:
                shutil.copyfile(original, draft)
            copies.append(target)
    for entry in entries:
        entry.value = moved.get(entry.value, entry.value)
    return copies


def _place_for(original: Path, destination: Path) -> Path:
    """A name beside the destination that is free, or has these very weights."""
    numbered = (f"{original.stem}.{number}{original.suffix}" for number in itertools.count(1))
    return next(
        target
        for target in map(destination.with_name, itertools.chain([original.name], numbered))
        if target != destination
        and not target.is_symlink()
        and (not target.exists() or filecmp.cmp(original, target, shallow=False))
    )
