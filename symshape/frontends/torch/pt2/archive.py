"""Reads a .pt2 archive, in any layout that torch has written, as an `ExportedGraph`."""

from __future__ import annotations

import io
import json
import os
import pathlib
import pickle
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from zipfile import Path, ZipFile, is_zipfile

import numpy as np

from symshape.algebra import ShapeError
from symshape.engine.ir.types import DType, TensorType, is_small
from symshape.engine.messages import printable
from symshape.frontends.torch.programs import ExportedGraph, KeyPath, RecordedTensor, recorded_value
from symshape.frontends.torch.pt2.graphs import (
    Json,
    example_sizes,
    fields,
    integer,
    items,
    read_graph,
    string,
    tagged,
)
from symshape.frontends.torch.schemas import dtype_of

_SCHEMA_VERSIONS = (8, 0)  # Major versions. Torch also accepts 0, which means that none was set.
_SEQUENCES = ("builtins.tuple", "builtins.list", "collections.deque")
_DICTS = ("builtins.dict", "collections.OrderedDict")
_LFS_POINTER = b"version https://git-lfs"
_MAX_REASON = 300


def load(path: str | os.PathLike[str]) -> ExportedGraph:
    with pathlib.Path(path).expanduser().open("rb") as file:
        if not is_zipfile(file):
            file.seek(0)
            raise ShapeError(f"{path} {_fault(file.read(len(_LFS_POINTER)))}")
        try:
            with ZipFile(file) as archive:
                model, constants = _members(Path(archive))
                return _program(fields(json.loads(model.read_bytes())), Constants(constants))
        except ShapeError as error:
            raise ShapeError(f"cannot read {path}: {error}") from None
        except Exception as error:  # Any part of the file may be absent, or of the wrong type.
            reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            raise ShapeError(f"{path} is damaged: {printable(reason[:_MAX_REASON])}") from error


def _fault(start: bytes) -> str:
    """What is wrong with a file that is no zip archive, by its first bytes."""
    if start.startswith(b"PK"):
        return "is cut off or damaged; copy or download it again"
    if start == _LFS_POINTER:
        return "is a Git LFS pointer; fetch the model with `git lfs pull`"
    return "is not a .pt2 file; write one with torch.export.save" if start else "is empty"


def _members(top: Path) -> tuple[Path, Path]:
    """The program's JSON, and the index of its constants."""
    if (model := top / "serialized_exported_program.json").exists():  # up to torch 2.7
        index = top / "serialized_constants.pt"
        return model, index if index.exists() else top / "serialized_constants.json"
    roots = {
        file.name.removesuffix(".json"): root
        for root in top.iterdir()
        if (root / "models/").exists()
        for file in (root / "models/").iterdir()
    }
    if not roots:
        raise ShapeError(
            "it holds no exported program; write one with torch.export.save. The files of "
            "torch.save, torch.jit.save and AOTInductor have none"
        )
    if len(roots) > 1 and "model" not in roots:
        raise ShapeError(f"it holds the programs {sorted(roots)}, and none is named 'model'")
    name = "model" if "model" in roots else next(iter(roots))
    model, folder = roots[name] / "models" / f"{name}.json", roots[name] / "data" / "constants"
    index = folder / f"{name}.pt"  # torch 2.8
    return model, index if index.exists() else folder / f"{name}_constants_config.json"


def _program(source: dict[str, Json], constants: Constants) -> ExportedGraph:
    if (version := fields(source, "schema_version")["major"]) not in _SCHEMA_VERSIONS:
        raise ShapeError(
            f"its format is of version {version!r}, and only {_SCHEMA_VERSIONS[0]} can be read"
        )
    module = fields(source, "graph_module")
    signature, body = fields(module, "signature"), fields(module, "graph")
    inputs, outputs = items(signature["input_specs"]), items(signature["output_specs"])
    if (len(inputs), len(outputs)) != (len(items(body["inputs"])), len(items(body["outputs"]))):
        raise ValueError("its signature does not match its graph")
    graph, stored = read_graph(body, inputs), {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        kind, details = tagged(spec)
        if kind not in ("user_input", "constant_input"):
            # Weights and buffers may change, so only constants are read.
            name = fields(details).get("tensor_constant_name")
            constant = None if name is None else string(name)
            stored[node.name] = _stored_type(recorded_value(node), constant, constants)
    calls = items(module["module_call_graph"])
    call = fields(fields(calls[0])["signature"] or {}) if calls else {}
    guards = [*map(str, items(source.get("guards_code", [])))]
    paths: list[KeyPath] = []
    if call and guards:
        _, tree = json.loads(string(call["in_spec"]))
        paths += _leaf_paths(fields(tree), fields(module.get("treespec_namedtuple_fields", {})))
    return ExportedGraph(
        graph,
        stored,
        [tagged(spec)[0] in ("user_output", "loss_output") for spec in outputs],
        {size: _range(fields(x)) for size, x in fields(source, "range_constraints").items()},
        {},  # Torch does not save the name of a `Dim`.
        example_sizes(body) if guards else {},
        guards,
        [*map(str, items(call.get("forward_arg_names") or []))],
        dict(enumerate(paths)),
    )


def _range(bounds: dict[str, Json]) -> tuple[int | None, int | None]:
    low, high = bounds["min_val"], bounds["max_val"]
    return None if low is None else integer(low), None if high is None else integer(high)


def _stored_type(recorded: object, constant: str | None, constants: Constants) -> TensorType:
    if not isinstance(recorded, RecordedTensor):  # a token or a custom object
        return TensorType(None, None)
    shape, dtype = recorded.shape, dtype_of(recorded.dtype)
    # A symbolic size that was left over from export's own tracing.
    if not all(isinstance(size, int) for size in shape):
        return TensorType(None, dtype)
    if constant is None or dtype is None or dtype.kind not in "biu" or not is_small(shape):
        return TensorType(shape, dtype)
    return TensorType(shape, dtype, constants.elements(constant, shape, dtype))


def _leaf_paths(tree: dict[str, Json], named_tuples: dict[str, Json]) -> Iterator[KeyPath]:
    """The path to each leaf of a pytree spec. No class that the spec names is looked up."""
    if tree["type"] is None:
        yield ()
        return
    for key, child in zip(_keys(tree, named_tuples), items(tree["children_spec"]), strict=True):
        yield from ((key, *path) for path in _leaf_paths(fields(child), named_tuples))


def _keys(tree: dict[str, Json], named_tuples: dict[str, Json]) -> list[Hashable]:
    """The key of each of a container's children. An unknown key is one that no guard matches."""
    kind, context, count = tree["type"], tree["context"], len(items(tree["children_spec"]))
    if kind in _SEQUENCES:
        return [*range(count)]
    if kind == "collections.namedtuple":
        keys = fields(named_tuples.get(string(context), {})).get("field_names")
    elif kind == "collections.defaultdict":
        keys = fields(context)["dict_context"]
    elif kind in _DICTS:
        keys = json.loads(string(context))
    else:
        keys = _field_names(context)
    if not isinstance(keys, list) or len(keys) != count:
        return [object() for _ in range(count)]
    return [key if isinstance(key, str | int | float) else object() for key in keys]


def _field_names(context: Json) -> list[Json] | None:
    """A class that is registered as a pytree usually saves the names of its fields."""
    try:
        names = json.loads(string(context))
    except (TypeError, ValueError):
        return None
    match names:
        case [list(present), list()]:  # A dataclass has a second list, of the fields that are None.
            names = present
    is_named = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_named else None


# Small integer constants


class _StorageView(NamedTuple):
    """Where a tensor's elements are in a file of raw bytes. Offset and strides count elements."""

    file: Path
    offset: int
    strides: Sequence[int]


class Constants:
    """Reads constants. `index` is a JSON table of raw files or, in old archives, a saved dict."""

    def __init__(self, index: Path) -> None:
        self._index = index

    def elements(self, name: str, shape: Sequence[int], dtype: DType) -> list[int] | None:
        """A constant's elements, or None if it is not a plain tensor with saved data."""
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
    def _views(self) -> dict[str, _StorageView]:
        if self._index.name.endswith("_config.json"):
            return _listed_views(self._index)
        return _saved_views(self._index.read_bytes())


def _listed_views(table: Path) -> dict[str, _StorageView]:
    return {
        name: _StorageView(
            table.parent / entry["path_name"],
            entry["tensor_meta"]["storage_offset"]["as_int"],
            [stride["as_int"] for stride in entry["tensor_meta"]["strides"]],
        )
        for name, entry in json.loads(table.read_bytes())["config"].items()
        if not entry["use_pickle"]
    }


def _saved_views(saved: bytes) -> dict[str, _StorageView]:
    """`torch.save` writes a zip file, with the raw bytes beside a pickle that describes them."""
    if not saved:
        return {}
    (folder,) = Path(ZipFile(io.BytesIO(saved))).iterdir()
    views = {}
    for name, call in (
        _InertUnpickler(io.BytesIO((folder / "data.pkl").read_bytes())).load().items()
    ):
        if type(call).__name__ in ("_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            (_, _, key, *_), offset, _, strides, *_ = call.args
            views[name] = _StorageView(folder / "data" / key, offset, strides)
    return views


class _Placeholder:
    """Replaces any function or class that a pickle names, and only stores its arguments."""

    def __init__(self, *args: object) -> None:
        self.args = args

    def __setstate__(self, state: object) -> None:
        """Ignore the state."""

    def __setitem__(self, key: object, value: object) -> None:
        """Ignore the items."""


class _InertUnpickler(pickle._Unpickler):
    """Reads a pickle's structure without importing or calling anything that it names.

    The unpickler in C would allocate a table as large as any index that the file states.
    """

    def find_class(self, module: str, name: str) -> type[_Placeholder]:
        return type(name, (_Placeholder,), {})

    def persistent_load(self, storage: object) -> object:
        return storage
