"""Damaged copies of a model: bytes changed at random, or fields given odd values."""

import random

import onnx
from google.protobuf.message import Message

_NUMBERS = (0, 1, -1, 2, 3, 7, 8, 16, 99, -5, 2**31 - 1)
_HUGE = (2**40, 2**63 - 1, -(2**63))


def damaged(model: onnx.ModelProto, draw: random.Random) -> bytes:
    data = bytearray(model.SerializeToString())
    if draw.random() < 0.4:
        for _ in range(draw.choice((1, 1, 2))):
            data[draw.randrange(len(data))] = draw.choice((0, 1, 255, draw.randrange(256)))
        return bytes(data)
    copy = onnx.ModelProto.FromString(bytes(data))
    for _ in range(draw.choice((1, 1, 2))):
        fields = list(_fields(copy))
        names = [value for _, _, value in fields if isinstance(value, str)]
        _change(*draw.choice(fields), names, draw)
    return copy.SerializeToString()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.type == field.TYPE_MESSAGE:
            for item in [value] if isinstance(value, Message) else value:
                yield from _fields(item)


def _change(message, field, value, names, draw):
    others = {
        field.TYPE_STRING: ("", "a\0b", *names),
        field.TYPE_BYTES: (b"", b"\xff", bytes(3), bytes(64)),
        field.TYPE_FLOAT: (0, -1, 1e30, float("nan"), float("inf")),
        field.TYPE_INT32: _NUMBERS,
        field.TYPE_INT64: _NUMBERS + _HUGE,
        field.TYPE_ENUM: (0, 1),
    }.get(field.type)
    is_list = not isinstance(value, str | bytes | int | float | Message)
    action = draw.choice(("drop", "repeat", "replace", "replace"))
    if is_list and action == "repeat":
        value.append(draw.choice(value))
    elif is_list and others and action == "replace":
        value[draw.randrange(len(value))] = draw.choice(others)
    elif is_list:
        del value[draw.randrange(len(value))]
    elif others and action != "drop":
        setattr(message, field.name, draw.choice(others))
    else:
        message.ClearField(field.name)
