"""`ss.load` opens what symshape wrote, and a file cannot make it run or change anything else."""

import functools
import io
import os
import pickle
import random
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import symshape as ss
from symshape.pickling import reduction
from tests.oracles.numpy_agreement import build

SAMPLES = Path(__file__).parent / "samples"
PROTOCOLS = range(2, pickle.HIGHEST_PROTOCOL + 1)


@pytest.fixture
def load(tmp_path):
    """Writes bytes, or the pickle of a value, to a file and loads that."""

    def write_and_load(value, protocol=None, **options):
        data = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
        (tmp_path / "file").write_bytes(data)
        return ss.load(tmp_path / "file", **options)

    return write_and_load


class Forged:
    """Pickles as a call, and perhaps a state, of the test's choice."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_engines_built_from_numpy_calls_load(load, protocol):
    for seed in range(25 * protocol, 25 * protocol + 25):
        lines, run, _ = build("chains", random.Random(seed))
        assert repr([*load(run.engine, protocol).tensors.values()]) == repr(
            [*run.engine.tensors.values()]
        ), lines


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_comes_back_unchanged(load, protocol):
    cube = np.arange(24).reshape(2, 3, 4)
    values = [
        *map(np.dtype, ("?", ">i2", "U3", "O", "M8[10s]", "m8", "c8", ml_dtypes.bfloat16)),
        np.dtypes.StringDType(), np.dtypes.StringDType(na_object=None),
        np.float16(1.5), np.str_(""), np.str_("ab"), np.bool_(True), ml_dtypes.bfloat16(2),
        cube, cube.T, cube.transpose(1, 0, 2), cube[:, ::2], cube[:0], cube.astype(">f4"),
        np.array(3), np.array(["a", None], object), np.array([["a", 1], [2, 3]], object).T,
        np.add, np.float32, float, 1j, b"", b"\xff", {1}, frozenset(), range(3), slice(1), ...,
    ]  # fmt: skip
    _, *loaded = load([ss.ANY, *values], protocol)
    assert repr(loaded) == repr(pickle.loads(pickle.dumps(values, protocol)))


def divide(op, x, by=2):
    return ss.TensorType([x.shape[0] // by], x.dtype)


@pytest.mark.parametrize("function", [divide, functools.partial(divide, by=2)])
def test_a_rule_of_one_engine_must_be_allowed(load, function):
    engine = ss.SymbolEngine()
    engine.rule("halve")(function)
    half = engine.apply("halve", engine.tensor("x", "n"))
    with pytest.raises(ss.ShapeError, match=r"test_loading.divide.*allow="):
        load(engine.compile())
    assert load(engine.compile(), allow=[divide])(n=9)[half.name] == (4,)
    with pytest.raises(TypeError, match="functions and classes"):
        load(engine, allow=["divide"])


@pytest.mark.parametrize(
    "function", [os.mkdir, eval, getattr, np.save, np.load, ss.from_onnx, ss.load, ss.reset]
)
def test_no_other_function_is_called(load, tmp_path, function):
    target = str(tmp_path / "made")
    for forged in (
        Forged(function, (target,)),
        Forged(*reduction("own rule", "r", function, 0, (), ())),
    ):
        with pytest.raises(ss.ShapeError, match="not allowed"):
            load([ss.ANY, forged])
    assert not os.path.exists(target)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("symshape", "_restore.__globals__"),
        ("symshape", "rules"),
        ("symshape", "import_module"),
        ("symshape.storage.loading", "os"),
        ("symshape.engine.registry", "importlib"),
    ],
)
def test_no_other_name_of_ours_is_reached(load, module, name):
    with pytest.raises(ss.ShapeError, match="not allowed"):
        load(b"\x80\x04c" + f"{module}\n{name}\n".encode() + b".")


@pytest.mark.parametrize("shared", [ss.rules["conv"], ss.ShapeError, ss._restore, ss.ANY])
@pytest.mark.parametrize("state", [{"marked": 1}, (None, {"marked": 1})])
def test_shared_objects_are_not_changed(load, shared, state):
    with pytest.raises(ss.ShapeError, match="damaged"):
        load(pickle.dumps(shared, 2)[:-1] + pickle.dumps(state, 2)[2:-1] + b"b.")
    assert not hasattr(shared, "marked")


def test_numpy_gets_no_forged_state(load):
    reconstruct, arguments, _ = np.empty(0).__reduce__()
    scalar, objects = np.float32(1).__reduce__()[0], np.dtype(object)
    for forged in (
        Forged(np.ndarray, ((1,), objects, bytes(8))),
        Forged(scalar, (objects, bytes(8))),
        Forged(reconstruct, arguments, (1, (1,), objects, False, bytes(8))),
        Forged(reconstruct, arguments, (1, (9,), objects, False, [])),
    ):
        with pytest.raises(ss.ShapeError, match="damaged"):
            load([ss.ANY, forged])
    without_flags = Forged(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    assert load([ss.ANY, without_flags])[1].hasobject


def test_a_path_reaches_no_attribute(load):
    engine = ss.SymbolEngine()
    y = np.zeros_like(x := engine.tensor("x", "n"), shape=x.shape[0]) + 1
    data = pickle.dumps(y.shape, 2)
    assert load(data).equals("n")
    with pytest.raises(ss.ShapeError, match="no part named 'dtype'"):
        print(load(data.replace(b"X\x05\x00\x00\x00shape", b"X\x05\x00\x00\x00dtype")))


def test_no_text_of_a_file_becomes_generated_code(load, tmp_path):
    code = ss.Formula("var", name=f"open({str(tmp_path / 'made')!r}, 'w')")
    engine = ss.SymbolEngine()
    engine.tensor("x", "n")[1:]
    ss.GraphBuilder(engine).constant("w", ss.TensorType([54321], "f4"))
    data, number = pickle.dumps(engine.compile(), 2), pickle.dumps(54321, 2)[2:-1]
    pickler = pickle.Pickler(stream := io.BytesIO(), 2)
    pickler.fast = True  # Without a memo, so that the piece fits into another pickle.
    pickler.dump(code)
    assert data.count(number) == 1
    with pytest.raises(ss.ShapeError):
        load(data.replace(number, stream.getvalue()[2:-1]))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a pickle"),
        (pickle.dumps({"a": np.ones(2)}), "no value of symshape"),
        (pickle.dumps(ss.ANY) * 2, "more data follows"),
        (pickle.dumps(Forged(*reduction("hologram"))), "newer symshape"),
        (pickle.dumps([ss.ANY, np.dtype("i4,i4")]), "structured dtype"),
    ],
)
def test_a_foreign_file_gets_a_clear_error(load, tmp_path, data, words):
    with pytest.raises(ss.ShapeError, match=f"cannot load {re.escape(str(tmp_path))}.*{words}"):
        load(data)


@pytest.mark.parametrize("version", [1, 2])
def test_a_cut_off_or_damaged_file_raises_nothing_but_shape_error(load, version):
    data = (SAMPLES / f"format_{version}" / "if_branch_on_dim.program.pickle").read_bytes()
    rng, refused = random.Random(version), 0
    for place in rng.sample(range(1, len(data)), 40):
        with pytest.raises(ss.ShapeError, match="damaged"):
            load(data[:place])
        try:
            load(data[:place] + bytes([data[place] ^ 1 << rng.randrange(8)]) + data[place + 1 :])
        except ss.ShapeError:
            refused += 1
    assert refused >= 20
