import copy
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from symshape.engine.ir import Op
from symshape.engine.ir.types import Composite
from symshape.pickling import RECORDS

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*/*.pickle"))
DECODER = Path(__file__).parents[2] / "examples" / "decoder.onnx"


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


def test_every_kernel_and_composite_has_a_tag():
    def below(cls):
        return [found for child in cls.__subclasses__() for found in (child, *below(child))]

    tagged = RECORDS.values()
    list(ss.rules), np.tanh(ss.SymbolEngine().tensor("x", "n"))
    ours = {
        (cls.__module__, cls.__name__)
        for cls in below(Op) + below(Composite)
        if cls.__module__.startswith("symshape") and "format_1" not in cls.__module__
    }
    assert ours - {(cls.__module__, cls.__name__) for cls in tagged} == set()
