"""`Weights`: the data of a model's large tensors, which stays on disk until it is needed.

A large tensor inside a model's file is as good as external data at an offset into that file. So
the model is read as an *outline*, in which such a tensor holds only a reference to its data. A
reference can also stand for data that is computed from other weights. Writing an outline then takes
no more memory than its largest computed tensor.
"""

from __future__ import annotations

import io
import itertools
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from attrs import frozen
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from symshape.algebra import LimitError, ShapeError
from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.frontends.onnx import wire
from symshape.frontends.onnx.tensors import array_of, stored_tensors
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import code_of
from symshape.ops.onnx.protos import TensorProto

Array: TypeAlias = NDArray[np.generic]

MAX_FILE_BYTES = 2**31 - 1  # This is protobuf's own limit. Larger weights must be external.
MAX_HELD_BYTES = 1 << 13  # The data of a larger tensor is not kept in memory.
_MAX_SMALL_FILE_BYTES = 1 << 22  # Such a file is read whole, which is faster than searching it.
# Once this much of smaller tensors is kept, only those are kept that inference may read.
_MAX_TOTAL_HELD_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 20
_ALIGNMENT = 4096  # Runtimes map external data into memory if it begins at a page.

_RAW = TensorProto.RAW_DATA_FIELD_NUMBER
_REFERENCE = TensorProto.EXTERNAL_DATA_FIELD_NUMBER
_DATA_FIELDS = {field.number for field in TensorProto.DESCRIPTOR.fields if "_data" in field.name}
# These fields hold the same bytes as `raw_data` would. The others hold varints.
_LIKE_RAW = {_RAW, TensorProto.FLOAT_DATA_FIELD_NUMBER, TensorProto.DOUBLE_DATA_FIELD_NUMBER}


@frozen
class _OnDisk:
    """Bytes in a file, which are the contents of the field `number` of a tensor."""

    path: Path
    version: tuple[int, int]  # The file's size and modification time when they were found.
    offset: int
    size: int
    is_external: bool
    number: int = _RAW

    def __len__(self) -> int:
        return self.size

    def chunks(self, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            if _version(self.path) != self.version:
                raise ShapeError(f"{self.path} has changed while it was being read")
            file.seek(self.offset)
            for done in range(0, self.size, chunk_bytes):
                yield file.read(min(chunk_bytes, self.size - done))

    def whole(self) -> bytes:
        return b"".join(self.chunks(self.size or 1))


@frozen
class _Computed:
    """An array that is computed each time it is read. `is_external` says where it belongs."""

    compute: Callable[[], Array]
    size: int
    is_external: bool
    number: int = _RAW

    def __len__(self) -> int:
        return self.size

    def chunks(self) -> Iterator[bytes]:
        yield self.whole()

    def whole(self) -> bytes:
        array = self.compute()
        return (array if np.little_endian else array.byteswap()).tobytes()


_Data: TypeAlias = _OnDisk | _Computed


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Weights:
    """Reads and writes the tensors of the model at `path`, or of a model in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        # A reference is an `external_data` entry with this key, which no file can have guessed.
        self._key = f"symshape.{os.urandom(8).hex()}"
        self._referenced: list[_Data] = []

    # Making references

    def read_outline(self, path: Path) -> bytes:
        """The serialised outline of the binary model in this file."""
        size, _ = version = _version(path)
        if size <= _MAX_SMALL_FILE_BYTES:
            return path.read_bytes()

        held = 0

        def without_data(tensor: wire.Field) -> list[bytes]:
            nonlocal held
            if _size(tensor) <= MAX_HELD_BYTES and held < _MAX_TOTAL_HELD_BYTES:
                held += _size(tensor)
                return [wire.read(file, tensor.body, tensor.end)]
            parts = [*itertools.islice(wire.fields(file, *tensor[2:]), wire.MAX_FIELDS)]
            data = [part for part in parts if part.number in _DATA_FIELDS]
            if len(data) == 1 and parts[-1].end == tensor.end and _is_large(data[0]):
                number, start, body, end = data[0]
                rest = wire.read(file, tensor.body, start) + wire.read(file, end, tensor.end)
                outline = TensorProto.FromString(rest)
                if math.prod(outline.dims) > MAX_ELEMENTS and number != _REFERENCE:
                    self._refer(outline, _OnDisk(path, version, body, end - body, False, number))
                    return [outline.SerializeToString()]
            return [wire.read(file, tensor.body, tensor.end)]

        with path.open("rb") as file:
            return b"".join(wire.with_tensors_replaced(file, size, _is_large, without_data))

    def computed(self, like: Array, compute: Callable[[], Array], is_external: bool) -> TensorProto:
        """A tensor whose data `compute` gives. That has the shape and dtype of `like`."""
        tensor = TensorProto(data_type=code_of(like.dtype), dims=like.shape)
        self._refer(tensor, _Computed(compute, like.nbytes, is_external))
        return tensor

    def _refer(self, tensor: TensorProto, data: _Data) -> None:
        tensor.external_data.add(key=self._key, value=str(len(self._referenced)))
        self._referenced.append(data)

    # Reading

    def array(self, tensor: TensorProto) -> Array | None:
        """A tensor's elements, wherever they are. None if they are absent or do not fit it."""
        data = self._data(tensor)
        if isinstance(data, _Computed):
            return data.compute()
        if data is not None:
            tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims)
            _load(tensor, data)
        try:
            is_absent = tensor.data_location == tensor.EXTERNAL
            return None if is_absent else array_of(tensor)
        except ValueError:
            return None

    def first_bytes(self, tensor: TensorProto, count: int) -> bytes | None:
        """The start of a tensor's raw data. If possible, no more than that is read."""
        data = self._data(tensor)
        if isinstance(data, _OnDisk) and data.number in _LIKE_RAW:
            return next(data.chunks(count), b"")
        array = self.array(tensor)
        return None if array is None else array.flat[:count].tobytes()[:count]

    def is_external(self, tensor: TensorProto) -> bool:
        """Whether a tensor's data lies in another file, or is computed from data that does."""
        data = self._referenced_by(tensor)
        return bool(tensor.data_location == tensor.EXTERNAL) if data is None else data.is_external

    def _referenced_by(self, tensor: TensorProto) -> _Data | None:
        entries = tensor.external_data
        is_reference = entries and entries[0].key == self._key
        return self._referenced[int(entries[0].value)] if is_reference else None

    def _data(self, tensor: TensorProto) -> _Data | None:
        is_external = tensor.data_location == tensor.EXTERNAL
        return self._external(tensor) if is_external else self._referenced_by(tensor)

    def _external(self, tensor: TensorProto) -> _OnDisk | None:
        """A tensor's external data, if all of it is in a file inside the model's folder."""
        if self._path is None:
            return None
        entries = {entry.key: entry.value for entry in tensor.external_data}
        # In a download cache, the model and its weights are both links into another folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        try:
            file = (self._path.parent / entries["location"]).resolve()
            if not any(map(file.is_relative_to, folders)) or not file.is_file():
                return None
            total, _ = version = _version(file)
            offset = int(entries.get("offset", 0))
            size = int(entries.get("length", total - offset))
        except (KeyError, OSError, RuntimeError, TypeError, ValueError):
            return None
        fits = 0 <= offset <= offset + size <= total
        return _OnDisk(file, version, offset, size, is_external=True) if fits else None

    # Writing

    def _references_in(self, model: protos.ModelProto) -> Iterator[tuple[TensorProto, _Data]]:
        for tensor in stored_tensors(model) if self._referenced else ():
            if (data := self._referenced_by(tensor)) is not None:
                yield tensor, data

    def fill(self, outline: protos.ModelProto) -> protos.ModelProto:
        """Replace each reference by its data, and return the model."""
        for tensor, data in self._references_in(outline):
            tensor.ClearField("external_data")
            _load(tensor, data)
        return outline

    def serialised(self, outline: protos.ModelProto) -> Iterator[bytes]:
        """The bytes that the filled model would have, in chunks."""
        whole: bytes = outline.SerializeToString()
        file, key = io.BytesIO(whole), self._key.encode()

        def has_reference(field: wire.Field) -> bool:
            return whole.find(key, field.body, field.end) >= 0

        def with_data(tensor: wire.Field) -> list[bytes | _Data]:
            data = self._referenced_by(TensorProto.FromString(whole[tensor.body : tensor.end]))
            assert data is not None
            parts = [f for f in wire.fields(file, *tensor[2:]) if f.number != _REFERENCE]
            before = [whole[f.start : f.end] for f in parts if f.number < data.number]
            after = [whole[f.start : f.end] for f in parts if f.number > data.number]
            return [*before, wire.header(data.number, len(data)), data, *after]

        pieces: list[bytes | _Data] = [whole]
        if key in whole:
            pieces = wire.with_tensors_replaced(file, len(whole), has_reference, with_data)
        if sum(map(len, pieces)) > MAX_FILE_BYTES:
            raise LimitError("an ONNX file cannot exceed 2 GB; use external data")
        for piece in pieces:
            yield from [piece] if isinstance(piece, bytes) else piece.chunks()

    def has_new_external_data(self, outline: protos.ModelProto) -> bool:
        """Whether the model has a tensor that is computed from external data."""
        is_possible = any(data.is_external for data in self._referenced)
        return is_possible and any(data.is_external for _, data in self._references_in(outline))

    def write_external_data(self, outline: protos.ModelProto, file: BinaryIO) -> list[TensorProto]:
        """Write all external data, old and new, into one file. Absent data is left out.

        Returns the tensors in that file. The caller must add their `location`.
        """
        written = []
        for tensor in stored_tensors(outline):
            if (data := self._data(tensor)) is not None and data.is_external:
                if len(data) > MAX_HELD_BYTES:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                tensor.ClearField("external_data")
                tensor.data_location = tensor.EXTERNAL
                tensor.external_data.add(key="offset", value=str(file.tell()))
                tensor.external_data.add(key="length", value=str(len(data)))
                file.writelines(data.chunks())
                written.append(tensor)
        return written


def _size(field: wire.Field) -> int:
    return field.end - field.body


def _is_large(field: wire.Field) -> bool:
    """Whether a field takes more room than a reference to it would."""
    return _size(field) > 4 * MAX_ELEMENTS


def _load(tensor: TensorProto, data: _Data) -> None:
    if data.number == _RAW:
        tensor.raw_data = data.whole()
        return
    try:
        tensor.MergeFromString(wire.header(data.number, len(data)) + data.whole())
    except DecodeError:
        raise ShapeError("the file is damaged: a tensor's data cannot be read") from None
