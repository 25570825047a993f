"""The guards that export keeps beside the graph, against the program's own check of them."""

import itertools

import pytest
import torch
from torch.export import Dim

import symshape as ss
from tests.frontends.torch.programs import export

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
AUTO = {0: Dim.AUTO}


def padded(x):
    return torch.nn.functional.pad(x, (0, 8 - rest)) if (rest := x.shape[0] % 8) else x + 1


def answer(engine, request):
    try:
        return engine.compile()(request)[engine.outputs[0].name]
    except ss.ShapeError:
        return None


def truth(module, *args, **kwargs):
    try:
        return tuple(module(*args, **kwargs).shape)
    except AssertionError as error:
        assert "Guard failed" in str(error)
        return None


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (padded, {}),
        (padded, {"strict": True}),
        (lambda x: x.new_zeros(int(x.shape[0] * 0.7)), {}),
        (lambda x: x[:2] if x.shape[0] / 4 > 2.6 and x.shape[0] ** 2 < 300 else x + 1, {}),
        (lambda x: x[:2] if x.shape[0] & 3 else x + 1, {}),
    ],
)
def test_sizes_are_refused_as_by_the_program(function, options, tmp_path):
    program = export(function, torch.ones(13), **options)
    torch.export.save(program, tmp_path / "guarded.pt2")
    module = program.module()
    expected = [truth(module, torch.ones(n)) for n in range(2, 20)]
    assert None in expected and any(expected)
    for source in (program, program.run_decompositions(), tmp_path / "guarded.pt2"):
        engine = ss.from_torch(source)
        assert not engine.diagnostics
        assert [answer(engine, {"x": (n,)}) for n in range(2, 20)] == expected


def test_guards_on_nested_inputs_and_numbers():
    class Nested(torch.nn.Module):
        def forward(self, *parts, cache, count):
            odd = parts[1].shape[0] % 2 == 1 and cache["keys"][0].shape[0] > count
            return parts[1].repeat(2 if odd else 1)

    def arguments(a, b, count):
        return (torch.ones(2), torch.ones(a)), {"cache": {"keys": [torch.ones(b)]}, "count": count}

    dims = {"parts": ({}, AUTO), "cache": {"keys": [AUTO]}, "count": Dim.AUTO}
    program = torch.export.export(Nested(), *arguments(5, 9, 4), dynamic_shapes=dims)
    engine, module = ss.from_torch(program), program.module()
    assert not engine.diagnostics
    for a, b, count in itertools.product((3, 4), (3, 6), (3, 5)):
        args, kwargs = arguments(a, b, count)
        request = {"parts_1": (a,), "cache_keys_0": (b,), "count": count}
        assert answer(engine, request) == truth(module, *args, **kwargs)


@pytest.mark.parametrize(
    "test",
    [
        lambda n: n & (n - 1) != 0,
        lambda n: n | 2 == 15,
        lambda n: torch._sym_log2(n * 1.0) > 3,
    ],
)
def test_a_guard_without_a_formula_fixes_only_its_own_sizes(test, tmp_path):
    dims = ({0: Dim.AUTO, 1: Dim.AUTO},)
    program = export(lambda x: x[:2] if test(x.shape[0]) else x + 1, torch.ones(13, 5), dims=dims)
    torch.export.save(program, tmp_path / "guarded.pt2")
    assert truth(program.module(), torch.ones(8, 5)) is None
    for source in (program, tmp_path / "guarded.pt2"):
        engine = ss.from_torch(source)
        assert answer(engine, {"x": (13, 9)}) == (2, 9)
        with pytest.raises(ss.GuardError):
            engine.compile()({"x": (8, 5)})


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x + 1, torch.ones(6, 10)[:, :7]),
        (lambda x: x + 1, torch.ones(3, 6, 7)[:, :4]),
        (lambda x: torch.nn.functional.linear(x, torch.ones(4, 8)), torch.ones(3, 9, 8)[:, :-2]),
        (lambda x: x[:2] if x.storage_offset() > 8 else x + 1, torch.ones(6, 7)[2:]),
    ],
)
def test_a_program_that_takes_only_slices_has_shapes_and_says_so(function, example):
    dims = ({0: Dim.AUTO, 1: Dim.AUTO},)
    program = export(function, example, dims=dims)
    with pytest.raises((AssertionError, AttributeError)):
        program.module()(torch.ones(example.shape))
    engine = ss.from_torch(program)
    assert answer(engine, {"x": tuple(example.shape)}) == truth(program.module(), example)
    assert engine.diagnostics and all("clone()" in note.message for note in engine.diagnostics)
    assert not ss.from_torch(export(function, example.clone(), dims=dims)).diagnostics


def test_a_guard_on_strides_is_checked_for_contiguous_inputs():
    program = export(lambda x: x + 1, torch.ones(4, 9), dims=({0: Dim.AUTO, 1: Dim.AUTO},))
    program._guards_code = ["L['x'].stride()[0] % 3 == 0", "L['x'].storage_offset() == 0"]
    engine, module = ss.from_torch(program), program.module()
    for shape in itertools.product((1, 2), range(7)):
        assert answer(engine, {"x": shape}) == truth(module, torch.ones(shape))


@pytest.mark.parametrize(
    "guard",
    [
        "L['other'].size()[0] == 1",
        "L['x'].size()[7] == 1",
        "L['x'].size()[0] +",
        "L['x'].size()[0]",
        "open(PATH, 'w') is None",
        "__import__('pathlib').Path(PATH).touch() == 1",
    ],
)
def test_a_guard_that_cannot_be_read_admits_only_the_example_and_is_never_run(guard, tmp_path):
    program = export(lambda x: x + 1, torch.ones(4))
    program._guards_code = [guard.replace("PATH", repr(str(tmp_path / "ran")))]
    engine = ss.from_torch(program)
    (diagnostic,) = engine.diagnostics
    assert "cannot read export's guard" in diagnostic.message
    assert engine.legal_sizes("x_dim0", 0, 9) == [4] and not (tmp_path / "ran").exists()
