"""What an exported program needs of strides, against running its graph."""

import itertools

import pytest
import torch
from torch.export import Dim

import symshape as ss
from tests.frontends.torch.programs import export, without_guards

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
BOTH = ({0: Dim.AUTO, 1: Dim.AUTO},)


def verdicts(program, engine, make=torch.ones):
    """Check each size against a run of the graph, and return the outcomes that occurred."""
    found = set()
    for shape in itertools.product((0, 1, 2, 6, 7), repeat=2):
        try:
            expected = tuple(program.graph_module(make(*shape))[0].shape)
        except RuntimeError:
            with pytest.raises(ss.ShapeError):
                engine.compile()({"x": shape})
            found.add("refused")
        else:
            assert engine.compile()({"x": shape})[engine.outputs[0].name] == expected
            found.add("runs")
    assert not engine.diagnostics
    return found


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x[:, ::3].view(-1), (4, 9)),
        (lambda x: x[:1].expand(x.shape[0], -1).add_(1), (3, 4)),
        (lambda x: x.as_strided((2, 2), (2, 1)), (3, 4)),
    ],
)
def test_what_the_strides_forbid_is_refused(function, example, tmp_path):
    program = without_guards(export(function, torch.ones(example), dims=BOTH))
    assert verdicts(program, ss.from_torch(program)) == {"runs", "refused"}
    torch.export.save(program, tmp_path / "model.pt2")
    engine = ss.from_torch(tmp_path / "model.pt2")
    assert [str(c) for c in engine.constraints] == [
        str(c) for c in ss.from_torch(program).constraints
    ]


def test_an_input_has_the_order_of_axes_that_it_was_exported_with(tmp_path):
    program = export(lambda x: x.t().view(-1), torch.ones(4, 3).t(), dims=BOTH)
    torch.export.save(program, tmp_path / "model.pt2")
    for source in (program, tmp_path / "model.pt2"):
        engine = ss.from_torch(source)
        assert verdicts(program, engine, lambda a, b: torch.ones(b, a).t()) == {"runs"}


def test_a_weight_has_its_own_strides():
    class Flat(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4, 3).t())

        def forward(self, x):
            return x[:, None] * self.weight.t().view(-1)

    engine = ss.from_torch(export(Flat(), torch.ones(5)))
    assert str(engine.outputs[0].shape) == "[x_dim0, 12]" and not engine.constraints


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: torch.fft.fft(x, dim=0).t().view(-1), torch.ones(3, 4)),
        (lambda x: x.t().view(-1), torch.ones(4, 6).t()[::2]),
        (
            lambda x: torch.cond(x.sum() > 0, lambda x: -x.view(-1), lambda x: x.ravel() + 1, (x,)),
            torch.ones(3, 4),
        ),
    ],
)
def test_a_view_that_cannot_be_checked_has_a_diagnostic(function, example):
    (diagnostic,) = ss.from_torch(export(function, example, dims=(None,))).diagnostics
    assert "not known" in diagnostic.message


def test_the_mask_of_an_empty_dropout_has_the_dtype_that_the_kernel_gives():
    trace = ss.trace(lambda x: torch.native_dropout(x, 0.5, True)[1], "n")
    for size in (0, 1):
        mask = torch.native_dropout(torch.ones(size), 0.5, True)[1]
        assert f"torch.{trace.at(n=size).outputs.dtype}" == str(mask.dtype)
