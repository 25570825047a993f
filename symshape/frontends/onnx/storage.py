"""Loads and saves model files, in binary or text form, together with their external weights."""

from __future__ import annotations

import filecmp
import itertools
import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from attrs import Factory, frozen
from google.protobuf.message import EncodeError, Message

from symshape.algebra import LimitError, ShapeError
from symshape.frontends.files import is_same_file, replacing, write_atomically
from symshape.frontends.onnx.tensors import external_tensors
from symshape.frontends.onnx.weights import MAX_FILE_BYTES, Weights
from symshape.ops.onnx import protos


@frozen
class Source:
    """A model, and the file that it came from, if any.

    A model from a file is an outline: `weights` reads the data of its large tensors.
    """

    model: protos.ModelProto
    path: Path | None = None
    weights: Weights = Factory(lambda self: Weights(self.path), takes_self=True)

    @property
    def folder(self) -> Path | None:
        return self.path and self.path.parent

    def about(self, cause: object) -> str:
        return str(cause) if self.path is None else f"{self.path}: {cause}"


def load(model: protos.ModelProto | str | os.PathLike[str]) -> Source:
    """Read a model without its weights, or wrap one that is already in memory."""
    if isinstance(model, protos.ModelProto):
        source = Source(model)
    elif isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        weights = Weights(path)
        source = Source(_read(path, weights), path, weights)
    else:
        raise TypeError(f"expected an onnx.ModelProto or a path, not {type(model).__name__}")
    if not source.model.HasField("graph"):
        raise ShapeError(source.about("this is not an ONNX model: it holds no graph"))
    for entry in (e for part in (source.model, *source.model.functions) for e in part.opset_import):
        if entry.version < 0:
            raise ShapeError(source.about(f"the file is damaged: it imports opset {entry.version}"))
    return source


@contextmanager
def reporting_bad_names(model: Source | Path) -> Iterator[None]:
    """Turn an unexpected exception into a ShapeError if the model has a name that is not UTF-8.

    Protobuf returns such a name as bytes. Searching for one in advance would slow down every build.
    """
    try:
        yield
    except (ShapeError, OSError):
        raise
    except Exception:
        source = model if isinstance(model, Source) else load(model)
        for field, text in _bad_texts(source.model):
            cause = f"the file is damaged: the {field} {text[:80]!r} is not UTF-8"
            raise ShapeError(source.about(cause)) from None
        raise


def _bad_texts(message: Message) -> Iterator[tuple[str, bytes]]:
    for field, value in message.ListFields():
        if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE) and field.name != "doc_string":
            for item in [value] if isinstance(value, str | bytes | Message) else value:
                if isinstance(item, bytes):
                    yield field.name, item
                elif isinstance(item, Message):
                    yield from _bad_texts(item)


def _format(path: Path) -> str:
    """The file's extension decides the format, as it does for `onnx.load`."""
    if (suffix := path.suffix.lower()) == ".onnx":
        return "protobuf"
    from onnx.serialization import registry

    found = registry.get_format_from_file_extension(suffix)
    return found or "protobuf"


def _read(path: Path, weights: Weights) -> protos.ModelProto:
    if path.is_dir():
        inside = ", ".join(sorted(found.name for found in path.glob("*.onnx"))[:8])
        raise IsADirectoryError(f"{path} is a folder; name a model file{inside and f': {inside}'}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LimitError(f"{path}: an ONNX file cannot exceed 2 GB; use external data")
    data, form = b"", _format(path)
    try:
        if form == "protobuf":
            model = protos.ModelProto()
            model.ParseFromString(data := weights.read_outline(path))
            return model
        return _from_text(data := path.read_bytes(), form)
    except OSError:
        raise
    except Exception as error:  # The formats' parsers have no exception class in common.
        raise ShapeError(f"{path}: {_fault(path, data, error)}") from None


def _from_text(data: bytes, form: str) -> protos.ModelProto:
    import onnx

    with warnings.catch_warnings(action="ignore"):  # One format warns that it is experimental.
        return onnx.load_model_from_string(data.decode(json.detect_encoding(data)), form)


def _fault(path: Path, data: bytes, error: Exception) -> str:
    if data.startswith(b"version https://git-lfs"):
        return "this is a Git LFS pointer; fetch the model with `git lfs pull`"
    if _format(path) == "protobuf" and path.suffix.lower() != ".onnx":
        return (
            "this is not a complete binary ONNX model; "
            "the name of a text model ends in .onnxtxt, .textproto or .json"
        )
    return f"this is not an ONNX model, or it is cut short or nested too deeply ({_detail(error)})"


def _detail(error: Exception) -> str:
    """The start of a parser's message. The rest may quote the whole file."""
    detail = error.args[0] if len(error.args) == 1 else error
    words = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    return " ".join(words.split())[:200]


def save(model: protos.ModelProto, source: Source, destination: Path) -> None:
    """Write a model, or an outline, that was made from `source`, with its external weights."""
    refuse_overwriting(weight_files(source), destination)
    copies: list[Path] = []
    try:
        _place_weights(model, source, destination, copies)
        write_atomically(destination, _serialised(model, source.weights, destination))
    except BaseException:
        for copy in copies:
            copy.unlink()
        raise


def save_with_new_weights(
    source: Source, destination: Path, location: str | None, least_bytes: int
) -> None:
    """Write a model with its large tensors in one new file at `location`, or in one file each.

    This modifies `source.model`, but not the weight files that it was read with.
    """
    import onnx

    model, weights = source.weights.fill(source.model), weight_files(source)
    refuse_overwriting(weights, destination)
    if location is not None and (
        location == destination.name or PurePath(location).parts != (location,)
    ):
        raise ShapeError(f"the weights need a file name of their own, not {location!r}")
    with replacing(destination) as draft:
        try:
            onnx.load_external_data_for_model(model, str(source.folder))
            onnx.external_data_helper.convert_model_to_external_data(
                model, location is not None, location, least_bytes
            )
            onnx.external_data_helper.write_external_data_tensors(model, str(draft.parent))
        except (ValueError, onnx.checker.ValidationError) as error:
            raise ShapeError(f"cannot write {destination}: {error}") from None
        moves = {file: destination.with_name(file.name) for file in draft.parent.iterdir()}
        for target in moves.values():
            if any(is_same_file(target, own) for own in (*weights, source.path) if own):
                raise ShapeError(f"cannot write {target}: it holds the model or its weights")
        _refuse_foreign_files(moves, destination)
        draft.write_bytes(b"".join(_serialised(model, source.weights, destination)))
        for file, target in moves.items():
            file.replace(target)


def _refuse_foreign_files(moves: Mapping[Path, Path], destination: Path) -> None:
    """New weights may overwrite an identical file, or one that only the replaced model uses."""
    replaceable = {*_weights_of(destination)} - _weights_of_neighbours(destination)
    for file, target in moves.items():
        if target.exists() and target not in replaceable and not _is_copy(target, file):
            raise ShapeError(f"cannot write {target}: it may hold another model's weights")


def _weights_of(path: Path) -> list[Path]:
    """The weight files of the model at a path, if there is one."""
    with suppress(ShapeError, OSError):
        return weight_files(load(path)) if path.is_file() else []
    return []


def _weights_of_neighbours(path: Path) -> set[Path]:
    """The weight files that the other models in a file's folder name."""
    others = (other for other in path.parent.glob("*.onnx") if other.name != path.name)
    return {file for other in others for file in _weights_of(other)}


def _serialised(model: protos.ModelProto, weights: Weights, destination: Path) -> Iterator[bytes]:
    try:
        if (form := _format(destination)) == "protobuf":
            yield from weights.serialised(model)
        else:
            yield _as_text(weights.fill(model), form, destination)
    except (EncodeError, LimitError) as error:
        raise LimitError(f"cannot write {destination}: {error}") from None


def _as_text(model: protos.ModelProto, form: str, destination: Path) -> bytes:
    from onnx.serialization import registry

    serialiser = registry.get(form)
    try:
        with warnings.catch_warnings(action="ignore"):
            data: bytes = serialiser.serialize_proto(model)
            if form == "onnxtxt":  # Older printers do not quote a formula.
                serialiser.deserialize_proto(data, protos.ModelProto())
            return data
    # The text formats decode every tensor, and raise many kinds of error.
    except Exception as error:
        raise ShapeError(f"cannot write {destination} as text: {_detail(error)}") from None


def _locations(model: protos.ModelProto) -> list[protos.StringStringEntryProto]:
    """The `external_data` entries that name a file of weights."""
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return [entry for entry in entries if entry.key == "location" and "\0" not in entry.value]


def weight_files(source: Source) -> list[Path]:
    """The paths of a model's external weights, whether or not those files exist."""
    if source.path is None:
        return []
    # If the model is a symbolic link, its weights may be beside the link or beside its target.
    folders = {source.path.parent, source.path.resolve().parent}
    names = {entry.value for entry in _locations(source.model)}
    return [folder / name for folder in folders for name in names]


def follow_links(model: protos.ModelProto, path: Path) -> Path:
    """Return the folder in which a runtime finds the weights, and point the model at them there.

    In a download cache, the model and its weights are symbolic links into another folder.
    onnxruntime follows those links only for a model that it opens by its path.
    """
    entries, real = _locations(model), path.resolve().parent
    files = {name: (path.parent / name).resolve() for name in {entry.value for entry in entries}}
    if not all(file.is_relative_to(real) for file in files.values()):
        return path.parent.resolve()
    for entry in entries:
        entry.value = files[entry.value].relative_to(real).as_posix()
    return real


def refuse_overwriting(weights: Sequence[Path], destination: Path) -> None:
    """Raise ShapeError if the destination is one of these weight files, or one of a neighbour's."""
    if any(is_same_file(destination, file) for file in weights):
        raise ShapeError(f"cannot write {destination}: it holds the model's weights")
    may_be_weights = destination.suffix != ".onnx" and destination.is_file()
    if may_be_weights and destination in _weights_of_neighbours(destination):
        raise ShapeError(f"cannot write {destination}: it holds another model's weights")


def _place_weights(
    model: protos.ModelProto, source: Source, destination: Path, copies: list[Path]
) -> None:
    """Put the external weights beside the destination, where runtimes look for them.

    If any of them is new, they all go into one new file. Each new file is added to `copies` at
    once, so that the caller can delete it after a failure.
    """
    if not destination.parent.is_dir() or (destination.exists() and not destination.is_file()):
        return
    tensors, target = [], destination
    if source.weights.has_new_external_data(model):
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".symshape-") as folder:
            with (draft := Path(folder, f"{destination.name}.data")).open("wb") as file:
                tensors = source.weights.write_external_data(model, file)
            target = _place_for(draft, destination, _weights_of_neighbours(destination))
            if not target.exists():
                copies.append(draft.replace(target))
    if source.folder is not None:
        _copy_weights(model, source.folder, destination, copies)
    for tensor in tensors:
        tensor.external_data.add(key="location", value=target.name)


def _copy_weights(
    model: protos.ModelProto, folder: Path, destination: Path, copies: list[Path]
) -> None:
    """Copy the weight files that the model names from `folder` to the destination's folder."""
    entries = _locations(model)
    originals = {entry.value: folder / entry.value for entry in entries}
    places = {destination.parent, Path(os.path.realpath(destination)).parent}  # It may be a link.
    is_beside = destination.parent.samefile(folder)
    moved = {} if is_beside else _copied(originals, destination, copies)
    for location, original in originals.items():
        for found in (place / moved.get(location, location) for place in places):
            is_foreign = found.exists() and found not in copies and not _is_copy(found, original)
            if is_foreign or (not original.is_file() and found in (*copies, destination)):
                raise ShapeError(
                    f"cannot write {destination}: it would take {found} for its weights, "
                    f"which are in {original}; name another folder"
                )
    for entry in entries:
        entry.value = moved.get(entry.value, entry.value)


def _is_copy(file: Path, original: Path) -> bool:
    if is_same_file(file, original):
        return True
    return original.is_file() and filecmp.cmp(original, file, shallow=False)


def _copied(files: Mapping[str, Path], destination: Path, copies: list[Path]) -> dict[str, str]:
    """Copy those files that exist to the destination's folder. Returns the new name of each."""
    originals = {location: path for location, path in files.items() if path.is_file()}
    for location in originals:
        if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
            raise ShapeError(f"the weights at {location!r} lie outside the model's folder")
    named = _weights_of_neighbours(destination) if originals else set()
    moved = {}
    for location, original in originals.items():
        target = _place_for(original, destination, named)
        moved[location] = target.name
        if not target.exists():
            with replacing(target) as draft:
                shutil.copyfile(original, draft)
            copies.append(target)
    return moved


def _place_for(original: Path, destination: Path, named: set[Path]) -> Path:
    """A path beside the destination that is free, or that already holds the same weights.

    The paths `named` by other models are not free, as those would take the new file for their own.
    """
    numbered = (f"{original.stem}.{number}{original.suffix}" for number in itertools.count(1))
    return next(
        target
        for target in map(destination.with_name, itertools.chain([original.name], numbered))
        if target != destination
        and not target.is_symlink()
        and (_is_copy(target, original) if target.exists() else target not in named)
    )
