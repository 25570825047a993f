"""Finds and replaces the tensors in a serialised model, without decoding or copying the rest.

Protobuf's parser copies every byte that it is given. But in its wire format a message is only a
list of fields, each of which states its number and its length, so a large field can be skipped.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sized
from typing import BinaryIO, NamedTuple, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from symshape.ops.onnx import protos

# The fields that lead from a model to its tensors.
_LEADING_TO_TENSORS = frozenset(
    {"graph", "functions", "node", "attribute", "g", "t", "initializer"}
    | {"sparse_initializer", "sparse_tensor", "values", "indices"}
)
_VARINT, _DELIMITED = 0, 2  # Two of protobuf's wire types.
_FIXED_BYTES = {1: 8, 5: 4}  # The wire types that have a fixed size.
# An attribute or a tensor with more fields lists its elements one by one, and is not searched.
MAX_FIELDS = 128

_Piece = TypeVar("_Piece", bound=Sized)


class Field(NamedTuple):
    """Where a field lies in a file: its header begins at `start`, and its contents at `body`."""

    number: int
    start: int
    body: int
    end: int


def read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a field that holds a message or other bytes."""
    return _encoded(number << 3 | _DELIMITED) + _encoded(size)


def _encoded(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _varint(file: BinaryIO) -> int:
    number = shift = 0
    while shift < 64 and (byte := file.read(1)):
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
        shift += 7
    raise DecodeError("a number has no end")


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    """The fields of the message between two offsets. Raises DecodeError if it is damaged."""
    while start < end:
        file.seek(start)
        number, kind = divmod(_varint(file), 8)
        if kind in _FIXED_BYTES:
            size = _FIXED_BYTES[kind]
        elif kind == _DELIMITED:
            size = _varint(file)
        elif kind == _VARINT:
            _varint(file)
            size = 0
        else:
            raise DecodeError(f"the field at byte {start} is of no known kind")
        body = file.tell()
        if body + size > end or not number:
            raise DecodeError(f"the field at byte {start} is incomplete")
        yield Field(number, start, body, body + size)
        start = body + size


def with_tensors_replaced(
    file: BinaryIO,
    size: int,
    may_change: Callable[[Field], bool],
    replace: Callable[[Field], list[bytes | _Piece]],
) -> list[bytes | _Piece]:
    """The pieces of a model in which `replace` gives the contents of some tensors.

    Only the messages and tensors that `may_change` accepts are looked at.
    """

    def pieces_of(message: Descriptor, start: int, end: int) -> list[bytes | _Piece]:
        pieces: list[bytes | _Piece] = []
        most = MAX_FIELDS if message.name == "AttributeProto" else None
        for field in filter(may_change, itertools.islice(fields(file, start, end), most)):
            declared = message.fields_by_number.get(field.number)
            if declared is None or declared.name not in _LEADING_TO_TENSORS:
                continue
            if (inner := declared.message_type) is None:
                continue
            is_tensor = inner.name == "TensorProto"
            body = replace(field) if is_tensor else pieces_of(inner, field.body, field.end)
            pieces += [read(file, start, field.start), header(field.number, sum(map(len, body)))]
            pieces += body
            start = field.end
        return [*pieces, read(file, start, end)]

    return pieces_of(protos.ModelProto.DESCRIPTOR, 0, size)
