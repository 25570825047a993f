"""The elements of a .pt2 file's small integer constants, which may be sizes and indices."""

from __future__ import annotations

import io
import json
import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple
from zipfile import Path, ZipFile

import numpy as np

from symshape.engine.ir.types import DType


class _View(NamedTuple):
    """Where a tensor's elements lie in a file of raw bytes, counted in elements."""

    file: Path
    offset: int
    strides: Sequence[int]


class Constants:
    """`index` is a JSON table of raw files, or in older archives what `torch.save` wrote."""

    def __init__(self, index: Path) -> None:
        self._index = index

    def elements(self, name: str, shape: Sequence[int], dtype: DType) -> list[int] | None:
        """None unless the constant is a plain tensor whose data were saved."""
        view = self._views.get(name)
        if view is None:
            return None
        if 0 in shape:
            return []
        reach = sum((size - 1) * stride for size, stride in zip(shape, view.strides, strict=True))
        with view.file.open("rb") as file:
            data = file.read((view.offset + reach + 1) * dtype.itemsize)
        if not data:  # It was a fake tensor, or one on `meta`.
            return None
        steps = [stride * dtype.itemsize for stride in view.strides]
        array = np.ndarray(shape, dtype, data, view.offset * dtype.itemsize, steps)
        return [*array.ravel().tolist()]

    @cached_property
    def _views(self) -> dict[str, _View]:
        if self._index.name.endswith("_config.json"):
            return _listed_views(self._index)
        return _saved_views(self._index.read_bytes())


def _listed_views(table: Path) -> dict[str, _View]:
    return {
        name: _View(
            table.parent / entry["path_name"],
            entry["tensor_meta"]["storage_offset"]["as_int"],
            [stride["as_int"] for stride in entry["tensor_meta"]["strides"]],
        )
        for name, entry in json.loads(table.read_bytes())["config"].items()
        if not entry["use_pickle"]
    }


def _saved_views(saved: bytes) -> dict[str, _View]:
    """`torch.save` writes a zip file, with the raw bytes beside a pickle that describes them."""
    if not saved:
        return {}
    (folder,) = Path(ZipFile(io.BytesIO(saved))).iterdir()
    views = {}
    for name, call in _Outline(io.BytesIO((folder / "data.pkl").read_bytes())).load().items():
        if type(call).__name__ in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            (_, _, key, *_), offset, _, strides, *_ = call.args
            views[name] = _View(folder / "data" / key, offset, strides)
    return views


class _Call:
    """Stands for whatever a pickle would call or build, and only keeps the arguments."""

    def __init__(self, *args: object) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None:
        """The state is not needed."""

    def __setitem__(self, key: object, value: object) -> None:
        """Neither are the items."""


class _Outline(pickle.Unpickler):
    """Reads what a pickle asks for without doing it: no name in it is imported or looked up."""

    def find_class(self, module: str, name: str) -> type[_Call]:
        return type(name, (_Call,), {})

    def persistent_load(self, storage: object) -> object:
        return storage
