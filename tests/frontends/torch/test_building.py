import pickle
import subprocess
import sys
from zipfile import ZipFile

import pytest
import torch
from torch import nn
from torch.export import Dim

import symshape as ss
from symshape.cli import main
from tests.frontends.torch.programs import DYNAMIC, assert_exact, export, spelled, without_guards

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 8), nn.Embedding(32, 8)
        self.project, self.norm = nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, ids, past):
        start, (batch, seq) = past.shape[2], ids.shape
        x = self.words(ids) + self.places(torch.arange(start, start + seq))
        parts = self.project(self.norm(x)).chunk(3, -1)
        query, key, _ = (part.view(batch, seq, 2, 4).transpose(1, 2) for part in parts)
        key = torch.cat([past, key], 2)
        mixed = nn.functional.scaled_dot_product_attention(query, key, key)
        return mixed.transpose(1, 2).flatten(2), key


def decoder_inputs(batch, seq, past):
    return torch.zeros(batch, seq, dtype=torch.int64), torch.zeros(batch, 2, past, 4)


@pytest.fixture(scope="module")
def decoder():
    batch = Dim("batch")
    dims = {0: batch, 1: Dim("seq", max=16)}, {0: batch, 2: Dim("cached", max=64)}
    return export(Decoder(), *decoder_inputs(2, 3, 5), dims=dims)


@pytest.mark.parametrize("decomposed", [False, True])
def test_decoder(decoder, decomposed):
    program = decoder.run_decompositions() if decomposed else decoder
    engine = ss.from_torch(program, use_meta=False)
    assert [tensor.name for tensor in engine.inputs] == ["ids", "past"]
    assert spelled(engine.outputs[1]) == ["batch", "2", "cached + seq", "4"]
    assert "cached + seq <= 32" in map(str, engine.constraints)
    for sizes in [(3, 7, 4), (1, 1, 0), (2, 16, 1)]:
        assert_exact(engine, program, *decoder_inputs(*sizes))
    with pytest.raises(ss.ShapeError, match="seq"):
        engine.update(batch=1, seq=17, cached=0)


@pytest.mark.parametrize("decomposed", [False, True])
def test_convolutional_network(decomposed):
    layers = (
        nn.Conv2d(3, 4, 3, 2),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.MaxPool2d(2, ceil_mode=True),
    )
    model = nn.Sequential(*layers, nn.Upsample(scale_factor=1.5), nn.ConvTranspose2d(4, 2, 2, 2))
    program = export(model.eval(), torch.ones(2, 3, 17, 21), dims=[{0: DYNAMIC, 2: DYNAMIC}])
    program = program.run_decompositions() if decomposed else program
    engine = ss.from_torch(without_guards(program), use_meta=False)
    assert list(engine.dims) == ["input_dim0", "input_dim2"]
    for batch, height in [(1, 3), (0, 8), (3, 30)]:
        assert_exact(engine, program, torch.ones(batch, 3, height, 21))


def test_only_the_placeholders_meta_is_read(decoder, monkeypatch):
    for node in decoder.graph.nodes:
        if node.op != "placeholder":
            monkeypatch.setattr(node, "meta", {})
    assert_exact(ss.from_torch(decoder), decoder, *decoder_inputs(3, 2, 1))


def test_program_is_pickled_without_torch(decoder):
    pickled = pickle.dumps(ss.from_torch(decoder).compile())
    script = """import pickle, sys
sys.modules["torch"] = None
print(pickle.load(sys.stdin.buffer)(batch=2, seq=0, cached=5)["cat"])
import symshape
symshape.from_torch("model.pt2")"""
    run = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert run.stdout.strip() == b"(2, 2, 5, 4)"
    assert b"pip install torch" in run.stderr


def test_pt2_file(decoder, tmp_path, capsys):
    path = tmp_path / "decoder.pt2"
    torch.export.save(decoder, path)
    engine = ss.from_torch(str(path))
    assert spelled(engine.inputs[1]) == ["ids_dim0", "2", "past_dim2", "4"]
    assert_exact(engine, decoder, *decoder_inputs(1, 2, 3))
    assert main(["infer", str(path)]) == 0
    assert "ids_dim1 + past_dim2" in capsys.readouterr().out


def test_bad_input(decoder, tmp_path):
    with pytest.raises(TypeError, match=r"torch\.export\.export"):
        ss.from_torch(Decoder())
    with pytest.raises(FileNotFoundError):
        ss.from_torch(tmp_path / "absent.pt2")
    (tmp_path / "text.pt2").write_text("no archive")
    torch.save({"weight": torch.ones(1)}, tmp_path / "weights.pt2")
    for name in ("text.pt2", "weights.pt2"):
        with pytest.raises(ss.ShapeError, match=name):
            ss.from_torch(tmp_path / name)
    with pytest.raises(ss.ShapeError, match="already"):
        ss.from_torch(decoder, engine=ss.from_torch(decoder))


@pytest.mark.parametrize("strict", [False, True])
def test_derived_dims_keep_their_names(strict):
    n, half = Dim("n", min=3, max=50), Dim("half")
    inputs = torch.ones(9), torch.ones(4), torch.ones(6)
    dims = {0: 2 * n + 1}, {0: n}, {0: 2 * half}
    program = export(lambda x, y, z: (x[1::2] + y, z * 2), *inputs, dims=dims, strict=strict)
    engine = ss.from_torch(program)
    assert [spelled(tensor) for tensor in engine.inputs] == [["2*n + 1"], ["n"], ["2*half"]]
    assert engine.prove("3 <= n and n <= 50")


def test_derived_dim_without_a_name_is_the_axis_itself(tmp_path):
    program = export(lambda x: x + 1, torch.ones(6), dims=[{0: 2 * Dim("n", max=9)}])
    torch.export.save(program, tmp_path / "even.pt2")
    engine = ss.from_torch(tmp_path / "even.pt2")
    assert engine.legal_sizes("x_dim0", 1, 30) == list(range(2, 19, 2))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("factor", "offset", "least"),
    [(4, 0, 1), (2, 0, 0), (2, 1, 0), (3, 1, 2), (2, 3, 3), (1, 3, 0)],
)
def test_the_root_of_a_derived_dim_has_the_declared_range(factor, offset, least, saved, tmp_path):
    dim = Dim("k", min=least, max=9)
    dim = (factor * dim if factor > 1 else dim) + offset
    program = export(lambda x: x + 1, torch.ones(4 * factor + offset), dims=[{0: dim}])
    if saved:
        torch.export.save(program, tmp_path / "derived.pt2")
    shapes = ss.from_torch(tmp_path / "derived.pt2" if saved else program).compile()
    for k in range(11):
        size = factor * k + offset
        if least <= k <= 9:
            assert shapes({"x": (size,)})["add"] == program.module()(torch.ones(size)).shape
        elif size > 2:  # Torch checks no minimum up to 2.
            with pytest.raises(ss.ShapeError):
                shapes({"x": (size,)})


def test_numbers_as_inputs_and_outputs():
    def function(x, count, fixed):
        return x.new_zeros(count + fixed), x.shape[0] // 2, None, x

    engine = ss.from_torch(
        export(function, torch.ones(4), 5, 3, dims=[{0: DYNAMIC}, DYNAMIC, None])
    )
    assert [spelled(tensor) for tensor in engine.outputs] == [["count + 3"], ["x_dim0"]]
    assert engine.compile()({"x": (2,)}, count=4)[engine.outputs[0].name] == (7,)


def test_default_dtype_is_torchs():
    torch.set_default_dtype(torch.float64)
    try:
        program = export(lambda x: x / 2 + torch.ones(1), torch.ones(3, dtype=torch.int32))
        assert_exact(ss.from_torch(program), program, torch.ones(2, dtype=torch.int32))
    finally:
        torch.set_default_dtype(torch.float32)


def test_file_with_an_operator_that_is_not_defined(tmp_path):
    torch.export.save(export(lambda x: x.tanh(), torch.ones(3)), saved := tmp_path / "a.pt2")
    with ZipFile(saved) as old, ZipFile(changed := tmp_path / "b.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"ops.aten.tanh", b"ops.absent.gate"))
    with pytest.raises(ss.ShapeError, match=r"absent\.gate.*import the module"):
        ss.from_torch(changed)


def test_sizes_that_export_has_related():
    inputs = torch.ones(3), torch.ones(4), torch.ones(7)
    dims = {0: DYNAMIC}, {0: DYNAMIC}, {0: DYNAMIC(max=20)}
    engine = ss.from_torch(export(lambda x, y, z: torch.cat([x, y]) + z, *inputs, dims=dims))
    assert engine.compile()({"x": (1,), "y": (0,), "z": (1,)})["add"] == (1,)
    for sizes in [(2, 2, 5), (11, 10, 21)]:
        with pytest.raises(ss.ShapeError):
            engine.update({name: (size,) for name, size in zip("xyz", sizes, strict=True)})
