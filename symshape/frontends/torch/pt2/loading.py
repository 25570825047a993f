"""From a .pt2 archive, in any layout that torch has written, to a `Program`."""

from __future__ import annotations

import json
import operator
import os
import pathlib
from collections.abc import Hashable, Iterator
from zipfile import Path, ZipFile, is_zipfile

from symshape.algebra import ShapeError
from symshape.engine.ir.types import TensorType, is_small
from symshape.engine.messages import printable
from symshape.frontends.torch.programs import KeyPath, Program, RecordedTensor, recorded_value
from symshape.frontends.torch.pt2.constants import Constants
from symshape.frontends.torch.pt2.graphs import Json, read_graph, tagged
from symshape.frontends.torch.schemas import dtype_of

_SCHEMA_VERSIONS = (8, 0)  # Major versions. Torch also accepts 0, which means that none was set.
_SEQUENCES = ("builtins.tuple", "builtins.list", "collections.deque")
_DICTS = ("builtins.dict", "collections.OrderedDict")
_MAX_REASON = 300


def load(path: str | os.PathLike[str]) -> Program:
    with pathlib.Path(path).expanduser().open("rb") as file:
        if not is_zipfile(file):
            raise ShapeError(f"{path} is no .pt2 file; write one with torch.export.save")
        try:
            with ZipFile(file) as archive:
                model, constants = _members(Path(archive))
                return _program(json.loads(model.read_bytes()), Constants(constants))
        except ShapeError as error:
            raise ShapeError(f"cannot read {path}: {error}") from None
        except Exception as error:  # Any part of the file may be absent, or of the wrong type.
            reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            raise ShapeError(f"{path} is damaged: {printable(reason[:_MAX_REASON])}") from error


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
        raise ShapeError("it holds no exported program; write one with torch.export.save")
    if len(roots) > 1 and "model" not in roots:
        raise ShapeError(f"it holds the programs {sorted(roots)}, and none is named 'model'")
    name = "model" if "model" in roots else next(iter(roots))
    model, folder = roots[name] / "models" / f"{name}.json", roots[name] / "data" / "constants"
    index = folder / f"{name}.pt"  # torch 2.8
    return model, index if index.exists() else folder / f"{name}_constants_config.json"


def _program(source: Json, constants: Constants) -> Program:
    if (version := source["schema_version"]["major"]) not in _SCHEMA_VERSIONS:
        raise ShapeError(
            f"its format is of version {version!r}, and only {_SCHEMA_VERSIONS[0]} can be read"
        )
    module = source["graph_module"]
    inputs, outputs = module["signature"]["input_specs"], module["signature"]["output_specs"]
    if (len(inputs), len(outputs)) != tuple(len(module["graph"][k]) for k in ("inputs", "outputs")):
        raise ValueError("its signature does not match its graph")
    graph, stored = read_graph(module["graph"], inputs), {}
    for node, spec in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
        kind, details = tagged(spec)
        if kind not in ("user_input", "constant_input"):
            # Weights and buffers may change, so only constants are read.
            name = details.get("tensor_constant_name")
            stored[node.name] = _stored_type(recorded_value(node), name, constants)
    call = next((entry["signature"] for entry in module["module_call_graph"]), None) or {}
    guards = [*map(str, source.get("guards_code", ()))]
    paths: list[KeyPath] = []
    if call and guards:
        _, tree = json.loads(call["in_spec"])
        paths += _leaf_paths(tree, module.get("treespec_namedtuple_fields", {}))
    return Program(
        graph,
        stored,
        [tagged(spec)[0] in ("user_output", "loss_output") for spec in outputs],
        {
            size: (_bound(ends["min_val"]), _bound(ends["max_val"]))
            for size, ends in source["range_constraints"].items()
        },
        {},  # Torch does not save the name of a `Dim`.
        guards,
        [*map(str, call.get("forward_arg_names") or ())],
        dict(enumerate(paths)),
    )


def _bound(value: Json) -> int | None:
    return None if value is None else operator.index(value)


def _stored_type(recorded: object, constant: str | None, constants: Constants) -> TensorType:
    if not isinstance(recorded, RecordedTensor):  # a token or a custom object
        return TensorType(None, None)
    shape, dtype = recorded.shape, dtype_of(recorded.dtype)
    if not all(isinstance(size, int) for size in shape):  # left over from tracing
        return TensorType(None, dtype)
    if constant is None or dtype is None or dtype.kind not in "biu" or not is_small(shape):
        return TensorType(shape, dtype)
    return TensorType(shape, dtype, constants.elements(constant, shape, dtype))


def _leaf_paths(tree: Json, named_tuples: Json) -> Iterator[KeyPath]:
    """The path to each leaf of a pytree spec. No class that the spec names is looked up."""
    if tree["type"] is None:
        yield ()
        return
    for key, child in zip(_keys(tree, named_tuples), tree["children_spec"], strict=True):
        yield from ((key, *path) for path in _leaf_paths(child, named_tuples))


def _keys(tree: Json, named_tuples: Json) -> list[Hashable]:
    """What a container's children go by. No guard can name a child that has no key here."""
    kind, context, count = tree["type"], tree["context"], len(tree["children_spec"])
    if kind in _SEQUENCES:
        return [*range(count)]
    if kind == "collections.namedtuple":
        keys = named_tuples.get(context, {}).get("field_names")
    elif kind == "collections.defaultdict":
        keys = context["dict_context"]
    elif kind in _DICTS:
        keys = json.loads(context)
    else:
        keys = _field_names(context)
    if keys is None or len(keys) != count:
        keys = [None] * count
    return [key if isinstance(key, str | int | float) else object() for key in keys]


def _field_names(context: Json) -> list[str] | None:
    """A class that is registered as a pytree usually saves the names of its fields."""
    try:
        names = json.loads(context)
    except (TypeError, ValueError):
        return None
    match names:
        case [list(present), list()]:  # A dataclass lists the fields that are None apart.
            names = present
    is_named = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return names if is_named else None
