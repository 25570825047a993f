""".pt2 files: they give what torch's own loader gives, and nothing in them is run."""

import io
import json
import os
import pickle
import random
import sys
from collections import defaultdict, namedtuple
from dataclasses import dataclass
from zipfile import ZipFile

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import symshape as ss
from symshape.cli import main
from tests.frontends.torch.programs import DYNAMIC, export, spelled

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:No complete tensor")
MODEL = "models/model.json"
CONSTANTS = "data/constants/model_constants_config.json"


@torch.library.custom_op("symshape_files::halves", mutates_args=())
def halves(x: torch.Tensor) -> list[torch.Tensor]:
    return [x[::2].clone(), x[1::2].clone()]


@halves.register_fake
def _(x):
    count = torch.library.get_ctx().new_dynamic_size()
    return [x.new_empty((x.shape[0] + 1) // 2, 2), x.new_empty(count, 2)]


def regions(x):
    with torch.no_grad():
        y = x + 1
    with torch.autocast("cpu"):
        y = y @ x.T
    return y, torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a + 1, (x,))


def data_sizes(x):
    count = (x > 0).sum().item()
    torch._check(count <= 9)
    return x.new_zeros(count), x[x[:, 0] > 0], x[:, torch.tensor([1, 0, 1])], count, None


def several(x):
    values, _ = x.max(1)
    scaled = nn.functional.interpolate(x.T[None], scale_factor=1.5).to("cpu", torch.float16)
    return *x.unbind(1), values.clamp(max=float("inf")), scaled, torch.empty_like(x).uniform_(1, 2)


def described(engine):
    tensors = {name: (spelled(t), t.dtype) for name, t in engine.tensors.items()}
    ends = [[tensor.name for tensor in side] for side in (engine.inputs, engine.outputs)]
    return tensors, ends, [*map(str, engine.constraints)], [d.kind for d in engine.diagnostics]


@pytest.mark.parametrize(
    ("function", "decomposed"),
    [
        (regions, False),
        (data_sizes, False),
        (several, False),
        (lambda x: halves(x), False),
        (lambda x: torch.vmap(torch.sum)(x), False),
        (nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.LayerNorm(3)), True),
    ],
)
def test_a_file_gives_what_torchs_loader_gives(function, decomposed, tmp_path):
    program = export(function, torch.ones(6, 2))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "a.pt2")
    loaded = torch.export.load(tmp_path / "a.pt2")
    assert described(ss.from_torch(tmp_path / "a.pt2")) == described(ss.from_torch(loaded))


Pair = namedtuple("Pair", "first second")
pytree._register_namedtuple(Pair, serialized_type_name="symshape_files.Pair")


@dataclass
class Batch:
    ids: torch.Tensor


torch.export.register_dataclass(Batch, serialized_type_name="symshape_files.Batch")


def test_guards_on_nested_inputs(tmp_path):
    class Nested(nn.Module):
        def forward(self, pair, batch, table):
            parts = pair.second, batch.ids, table["a"][0]
            return [part + 1 for part in parts if part.shape[0] % 2]

    inputs = Pair(torch.ones(2), torch.ones(3)), Batch(torch.ones(5))
    table = {"table": defaultdict(list, a=[torch.ones(7)])}
    dims = Pair(None, {0: Dim.AUTO}), [{0: Dim.AUTO}], defaultdict(list, a=[{0: Dim.AUTO}])
    program = torch.export.export(Nested(), inputs, table, dynamic_shapes=dims)
    torch.export.save(program, tmp_path / "a.pt2")
    for source in (program, tmp_path / "a.pt2"):
        engine = ss.from_torch(source)
        assert not engine.diagnostics
        assert [engine.legal_sizes(dim, 2, 5) for dim in engine.dims] == [[3, 5]] * 3


class Sized(nn.Module):
    """The constant is a view with an offset and a stride, and the result's shape depends on it."""

    def __init__(self):
        super().__init__()
        self.weight, self.sizes = nn.Parameter(torch.ones(1)), torch.arange(10)[3::4]

    def forward(self, x):
        y = x * self.weight if x.shape[0] % 2 else x
        return y[:, None].repeat_interleave(self.sizes[1:], 1)


@pytest.fixture(scope="module")
def program():
    return export(Sized(), torch.ones(5), dims=[{0: DYNAMIC}])


@pytest.fixture(scope="module")
def members(program):
    torch.export.save(program, file := io.BytesIO())
    with ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def written(path, members, root="archive/"):
    with ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(root + name, data)
    return path


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


class Marking:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


@pytest.mark.parametrize("layout", ["2.7", "2.8", "current"])
def test_no_pickle_is_run_and_constants_are_still_read(layout, program, members, tmp_path, capsys):
    marking = Marking(tmp_path / "marker")
    pickled, constants = saved({"m": marking}), saved({**program.constants, "m": marking})
    if layout == "2.7":
        changed = {
            "version": "8.2",
            "serialized_exported_program.json": members[MODEL],
            "serialized_state_dict.pt": pickled,
            "serialized_constants.pt": constants,
            "serialized_example_inputs.pt": pickled,
        }
    elif layout == "2.8":
        changed = {name: data for name, data in members.items() if not name.startswith("data/")}
        changed |= {"data/weights/model.pt": pickled, "data/constants/model.pt": constants}
        changed["data/sample_inputs/model.pt"] = pickled
    else:
        changed = members | {"data/sample_inputs/model.pt": pickled}
        for table, file, data in [
            ("data/weights/model_weights_config.json", "weight_9", pickled),
            (CONSTANTS, "opaque_obj_0", pickle.dumps(marking)),
        ]:
            config = json.loads(members[table])
            entry = {"path_name": file, "is_param": False, "use_pickle": True, "tensor_meta": None}
            config["config"]["m"] = entry
            changed |= {table: json.dumps(config), f"{os.path.dirname(table)}/{file}": data}
    path = written(tmp_path / "a.pt2", changed, "" if layout == "2.7" else "archive/")
    assert main(["infer", str(path)]) == 0
    assert "[x_dim0, 7]" in capsys.readouterr().out
    assert not marking.marker.exists()


def texts_in(value):
    """Each container that holds a string, with the string's key."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, str):
            yield value, key
        elif isinstance(item, dict | list):
            yield from texts_in(item)


def test_no_text_is_run_or_imported(members, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    code = f"__import__('os').mkdir({str(marker)!r})"
    (tmp_path / "marking_module.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    enum = json.dumps([{"__enum__": True, "fqn": "marking_module:Kind", "name": "A"}])
    leaf = {"type": None, "context": None, "children_spec": []}
    spec = json.dumps([1, {"type": "builtins.dict", "context": enum, "children_spec": [leaf]}])
    texts = [code, f"Max({code!r}, 1)", f"x={code}", "marking_module.function", spec]
    model, read = json.loads(members[MODEL]), 0
    for node in model["graph_module"]["graph"]["nodes"]:
        node["metadata"] = {}
    for holder, key in [*texts_in(model)]:
        original = holder[key]
        for holder[key] in texts:
            path = written(tmp_path / "a.pt2", members | {MODEL: json.dumps(model)})
            try:
                read += bool(ss.from_torch(path))
            except ss.ShapeError:
                continue
        holder[key] = original
    assert read > 10
    assert not marker.exists() and "marking_module" not in sys.modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({MODEL: b"{"}, "damaged: Expecting"),
        ({MODEL: b"{}"}, "damaged: 'schema_version' is missing"),
        ({MODEL: b'{"schema_version": {"major": 99}}'}, "version 99"),
        ({CONSTANTS: b"[]"}, "damaged"),
        ({"data/constants/tensor_0": b"short"}, "damaged"),
    ],
)
def test_a_damaged_file_is_named(change, message, members, tmp_path):
    with pytest.raises(ss.ShapeError, match=rf"a\.pt2.*{message}"):
        ss.from_torch(written(tmp_path / "a.pt2", members | change))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda whole: whole[:-5], "cut off"),
        (lambda whole: b"", "is empty"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (lambda whole: pickle.dumps(1), "not a .pt2 file"),
        (lambda whole: saved({}), "no exported program"),
    ],
)
def test_another_file_is_named_for_what_it_is(content, message, members, tmp_path, capsys):
    path = written(tmp_path / "a.pt2", members)
    path.write_bytes(content(path.read_bytes()))
    assert main(["infer", str(path)]) == 1
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_program_under_another_name(members, tmp_path):
    path = written(tmp_path / "a.pt", members)
    assert main(["infer", str(path)]) == 0
    with pytest.raises(ss.ShapeError, match="from_torch"):
        ss.load(path)


def test_any_damage_to_the_graph_is_a_shape_error(members, tmp_path):
    def places(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            if isinstance(item, dict | list):
                yield from places(item)

    model, choices, refused = json.loads(members[MODEL]), random.Random(0), 0
    for holder, key in [*places(model)]:
        original, holder[key] = holder[key], choices.choice([None, -1, [], {}, {"as_int": 3}])
        try:
            ss.from_torch(written(tmp_path / "a.pt2", members | {MODEL: json.dumps(model)}))
        except ss.ShapeError:
            refused += 1
        holder[key] = original
    assert refused > 100


def test_sizes_as_older_versions_wrote_them(members, tmp_path):
    model = json.loads(members[MODEL])
    model["range_constraints"] = {"s0": {"min_val": 3, "max_val": 9}}
    size = model["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]
    size["expr_str"] = "2*s0 + 1"
    engine = ss.from_torch(written(tmp_path / "a.pt2", members | {MODEL: json.dumps(model)}))
    assert engine.legal_sizes("x_dim0", 0, 10) == [7, 9]
