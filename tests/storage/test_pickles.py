import copy
import importlib
import io
import json
import pickle
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import symshape as ss
from symshape.engine.ir import Op
from symshape.engine.ir.fallbacks import WrappingOp
from symshape.engine.ir.types import Composite
from symshape.pickling import FORMAT, RECORDS

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*/*.pickle"))
REPORTS = Path(__file__).parents[1] / "data" / "reports"
ROOT = Path(__file__).parents[2]
DECODER = ROOT / "examples" / "decoder.onnx"


def our_names_in(data):
    names = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Watching(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("symshape")}


def assert_same_answers(loaded, sample):
    program = loaded.compile() if isinstance(loaded, ss.SymbolEngine) else loaded
    answers = sample.with_name(f"{sample.name.partition('.')[0]}.answers.json")
    for request, answer in json.loads(answers.read_text()):
        if answer is None:
            with pytest.raises(ss.ShapeError):
                program(request)
            continue
        shapes = program(request)
        for name, shape in answer.items():  # What was unknown may have become known.
            if shape is not None:
                assert all(a in (None, b) for a, b in zip(shape, shapes[name], strict=True)), name


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_sample_gives_its_answers_and_is_stored_anew_without_internal_names(sample):
    loaded = ss.load(sample)
    assert type(loaded) is (ss.SymbolEngine if ".engine" in sample.name else ss.Program)
    assert_same_answers(loaded, sample)
    data = pickle.dumps(loaded)
    assert our_names_in(data) == {"symshape._restore"}
    assert_same_answers(pickle.loads(data), sample)


@pytest.mark.parametrize("sample", [path for path in SAMPLES if path.stem == "by_hand.engine"])
def test_a_new_process_opens_an_engine_with_its_values(sample):
    code = "import symshape, sys; print(symshape.load(sys.argv[1]).dims['n'].value)"
    done = subprocess.run([sys.executable, "-c", code, sample], stdout=-1)
    assert done.stdout.split() == [b"4"]


@pytest.mark.parametrize("sample", [path for path in SAMPLES if path.parent.name != "format_1"])
def test_later_formats_open_with_plain_pickle_too(sample):
    assert_same_answers(pickle.loads(sample.read_bytes()), sample)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_handles_of_the_default_engine_follow_its_updates(version):
    loaded = ss.load(Path(__file__).parent / "samples" / f"format_{version}.handles.pickle")
    for held in (loaded, pickle.loads(pickle.dumps(loaded))):
        held["engine"].update(n=4, any=(2, 3))
        kinds = ("int", "float", "bool", "shape", "dynamic", "list", "constant")
        assert [held[kind].value for kind in kinds] == [4, 2.0, True, (4, 4), (2, 3), (4, 2), 3]
        assert held["tensor"].shape.value == (3, 4) and held["csr"].indptr.shape.value == (5,)
        assert held["operation"].outputs[0].shape.value == (4, 4)
        assert held["static"] == ss.TupleShape([ss.Shape([-1, 4]), ss.NoShape()])
        assert held["any"] is ss.ANY and (held["int"] + 1).value == 5


def test_the_modules_of_old_releases_cannot_be_imported():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("symshape.algebra.expr")


def public_values():
    """Objects of every public class: those that are stored, and those that refuse."""
    engine = ss.SymbolEngine()
    n, x = engine.dim("n", min=1), engine.tensor("x", "n, 4")
    y = x.reshape(2, n // 2, 4)
    plan, builder, story = ss.plan_memory(engine), ss.GraphBuilder(), engine.why(y.shape[1])
    builder.input("x", "n")
    builder.node("vendor_op", ["x"], "y", declared=["n"])
    contexts, spying = [], ss.SymbolEngine()
    spying.rule("spy")(lambda op: contexts.append(op) or ss.TensorType([], "f4"))
    spying.apply("spy")
    branches = ss.from_onnx(REPORTS / "if_branch_on_dim.onnxtxt")
    others, rows = ss.SymbolEngine(), ss.SymbolEngine()
    rows.tensor("x", "n, 4")[1:]
    pieces = ss.plan_pieces(rows, n=2)
    stored = [
        engine, engine.compile(), engine.compile()(n=2), x, y.operation, n, n / 2, n > 2, x.shape,
        ss.StrSymbol("a"), ss.DynamicSymbol(engine=others), others.csr_tensor("a", "n, n"),
        others.coo_tensor("b", "n, n"), (n // 3).formula, x.static_shape, ss.NoShape(),
        ss.ListShape([x.static_shape]), ss.TupleShape(), ss.TensorType([2], "i8", [1, 2]),
        ss.Window(3), ss.ops.normalise_slice(slice(1, None), n), ss.rules["conv"], story.links[0],
        plan.largest("n", 1000), *plan.buffers.values(), builder.engine.diagnostics[0], ss.ANY,
        *pieces.pieces(n=5), ss.Span(0, -1, 1), ss.Read(ss.TensorType([2], "f4"), [ss.Span(0)]),
    ]  # fmt: skip
    refused = [
        engine.constraints[0], contexts[0], ss.count_flops(engine), builder, builder.subgraph(),
        *branches.inner_tensors.values(), plan, plan.at(n=2), ss.rules, story,
        plan.usage(n=2), pieces, ss.view(rows),
        object.__new__(ss.Trace),  # A real one would import torch.
    ]  # fmt: skip
    return stored, refused


def test_each_public_value_is_stored_by_tag_or_refuses(tmp_path):
    stored, refused = public_values()
    classes = [cls for name in ss.__all__ if isinstance(cls := getattr(ss, name), type)]
    errors = [cls("why") for cls in classes if issubclass(cls, Exception)]
    values = [*stored, *refused, *errors]
    assert [cls for cls in classes if not any(isinstance(value, cls) for value in values)] == []
    for value in (*stored, *errors):
        (tmp_path / "value").write_bytes(data := pickle.dumps(value))
        name = type(value).__name__ if isinstance(value, Exception) else "_restore"
        assert our_names_in(data) == {f"symshape.{name}"}
        for twin in (ss.load(tmp_path / "value"), copy.deepcopy(value)):
            assert type(twin) is type(value) and repr(twin) == repr(value)
    for value in refused:
        with pytest.raises(TypeError, match=f"{type(value).__name__} cannot be pickled"):
            pickle.dumps(value)


def test_how_a_value_is_stored_does_not_depend_on_what_was_stored_before():
    code = """
import pickle, symshape as ss
values = ss.TensorType([2], "f4"), ss.Window(3), ss.rules["conv"]
first = pickle.dumps(values)
pickle.dumps(ss.SymbolEngine())
assert pickle.dumps(values) == first and first.count(b"symshape") == 1"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_new_process_finds_the_class_of_every_tag():
    public_values(), list(ss.rules)
    code = "import sys, symshape.storage.restoring as r; [*map(r.class_of, sys.argv[1:])]"
    subprocess.run([sys.executable, "-c", code, *sorted(RECORDS, key=is_of_a_dialect)], check=True)


def is_of_a_dialect(tag):
    return tag.startswith(("aten ", "onnx "))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_handles_come_back_in_their_engine(clone):
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n, 4")
    n = x.shape[0]
    saved = engine, x[1:], 12 // n + 1, x.shape, ss.IntSymbol(3), (n + 1).operation, x.static_shape
    twin, tail, quotient, shape, three, operation, static = clone(saved)
    twin.update(n=3)
    assert (tail.shape.value, quotient.value, shape.value, three.value) == ((2, 4), 5, (3, 4), 3)
    assert operation.outputs[0].value == 4 and static == x.static_shape and not n.has_data
    twin.update(n=0)
    with pytest.raises(ZeroDivisionError):
        quotient.to_value()
    assert our_names_in(pickle.dumps(saved)) == {"symshape._restore"}


def halve(op, x):
    return ss.TensorType([x.shape[0] // 2], x.dtype)


def test_an_engine_keeps_its_own_rules():
    engine = ss.SymbolEngine()
    engine.rule(halve)
    half = engine.apply("halve", engine.tensor("x", "n"))
    twin = pickle.loads(pickle.dumps(engine))
    quarter = twin.apply("halve", twin.tensors[half.name])
    assert twin.compile()(n=9)[quarter.name] == (2,)


def test_a_loaded_model_still_answers_outside_its_assumptions():
    engine = ss.from_onnx(DECODER)
    request = {"batch": 0, "seq": 3, "past": 1, "total": 4}
    loaded = pickle.loads(pickle.dumps(engine))
    assert dict(loaded.compile()(**request)) == dict(engine.compile()(**request))
    assert [*map(str, loaded.constraints)] == [*map(str, engine.constraints)]
    assert ss.fingerprint(loaded, names=True) == ss.fingerprint(engine, names=True)


def test_a_newer_format_is_refused_by_name():
    restore, (tag, version, *fields) = ss.SymbolEngine().compile().__reduce__()
    with pytest.raises(ss.ShapeError, match="newer symshape"):
        restore(tag, version + 1, *fields)


def test_the_format_is_the_first_tag_that_an_older_release_meets(monkeypatch):
    engine = ss.SymbolEngine()
    stored = [pickle.dumps(value) for value in (engine.tensor("x", "n"), engine, engine.compile())]

    def restore(tag, *fields):
        raise LookupError(tag)

    monkeypatch.setattr(ss, "_restore", restore)
    for data in stored:
        with pytest.raises(LookupError, match=f"format {FORMAT}"):
            pickle.loads(data)


def test_no_two_classes_have_one_tag():
    files = [*ROOT.glob("symshape/**/*.py"), *ROOT.glob("ops/**/*.py")]
    sources = [path.read_text() for path in {file.resolve() for file in files}]
    tags = Counter(tag for text in sources for tag in re.findall(r'@stored_as\("(.*)"\)', text))
    assert tags and [tag for tag, count in tags.items() if count > 1] == []


def test_every_kernel_and_composite_has_a_tag():
    def below(cls):
        return [found for child in cls.__subclasses__() for found in (child, *below(child))]

    public_values(), list(ss.rules)
    tagged = RECORDS.values()
    ours = {
        (cls.__module__, cls.__name__)
        for cls in below(Op) + below(Composite)
        if cls.__module__.startswith("symshape") and "format_1" not in cls.__module__
        if "rewriting" not in cls.__module__  # No user gets the simplifier's engines.
        if cls is not WrappingOp  # It is only a base class.
    }
    assert ours - {(cls.__module__, cls.__name__) for cls in tagged} == set()
