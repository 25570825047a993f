"""A trace's summary, its printed outputs, and its `dynamic_shapes`."""

import pytest
import torch
from torch import distributions, nn
from torch.export import Dim

import symshape as ss


def blocks():
    def block():
        return nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))

    return nn.Sequential(block(), block(), block(), nn.Unflatten(0, (-1, 2)))


def test_the_summary_folds_layers_and_counts():
    assert str(ss.trace(blocks(), "n, 4")).splitlines()[:8] == [
        "Module                   Input          Output               Parameters  FLOPs",
        "Sequential               float32[n, 4]  float32[n//2, 2, 4]         228  384*n",
        "├─ 3 x 0-2 (Sequential)  float32[n, 4]  float32[n, 4]                76  128*n",
        "│  ├─ 0 (Linear)         float32[n, 4]  float32[n, 8]                40  64*n",
        "│  └─ 1 (Linear)         float32[n, 8]  float32[n, 4]                36  64*n",
        "└─ 3 (Unflatten)         float32[n, 4]  float32[n//2, 2, 4]",
        "",
        "Legal sizes",
    ]
    shallow = str(ss.trace(blocks(), "n, 4").summary(depth=1))
    assert "Linear" not in shallow and "n % 2 == 0" in shallow


def test_names_stay_text():
    module = nn.Sequential()
    module.add_module("<b>\x1b[2J", nn.ReLU())
    trace = ss.trace(module, "n")
    assert "\x1b" not in str(trace) and "&lt;b&gt;" in trace._repr_html_()


class Patches(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(50, 4)

    def forward(self, x, scale=1):
        patches = x.unflatten(1, (-1, 4))
        return scale * (patches + self.positions(torch.arange(patches.shape[1])))


def test_export_accepts_the_ranges_and_multiples():
    trace = ss.trace(Patches(), {"x": "batch, n"}, options={"scale": 2})
    shapes = trace.dynamic_shapes()
    assert (shapes["x"][1].max, shapes["x"][1].root.max, shapes["scale"]) == (200, 50, None)
    inputs = {"x": torch.ones(3, 16), "scale": 2}
    program = torch.export.export(Patches(), (), inputs, dynamic_shapes=shapes).module()
    assert program(x=torch.ones(5, 200), scale=2).shape == (5, 50, 4)
    with pytest.raises(Exception, match=r"_n|200|% 4"):
        program(x=torch.ones(5, 204), scale=2)


def test_what_export_cannot_prove_is_left_to_it():
    (shapes,) = ss.trace(nn.Conv1d(2, 2, 5, stride=3), "batch, 2, n").dynamic_shapes()
    assert isinstance(shapes[0], Dim) and shapes[2] == Dim.AUTO(min=5)
    (shapes,) = ss.trace(nn.GRU(2, 2, batch_first=True), "batch, n, 2").dynamic_shapes()
    assert isinstance(shapes[0], Dim) and shapes[1] == Dim.AUTO()


class Variadic(nn.Module):
    def forward(self, first, *others):
        return torch.cat([first, *others])


def test_export_accepts_variadic_arguments():
    a, b = torch.ones(3, 2), torch.ones(5, 2)
    shapes = ss.trace(Variadic(), ("n, 2", "n + 2, 2", "m, 2")).dynamic_shapes()
    program = torch.export.export(Variadic(), (a, b, a + 1), dynamic_shapes=shapes)
    assert program.module()(b, torch.ones(7, 2), a).shape == (15, 2)


class Shifted(nn.Module):
    def forward(self, x, y):
        return x[1:] + y


@pytest.mark.parametrize(
    ("shapes", "example", "other"),
    [
        (("N + 1", "N"), 4, 7),
        (("S + 1", "S"), 4, 7),
        (("gamma + 3", "gamma + 2"), 6, 7),
        (("len", "len - 1"), 4, 7),
        (("n", "n - 1"), 4, 7),
        (("n - 2", "n - 3"), 4, 7),
        (("2*E", "2*E - 1"), 5, 9),
    ],
)
def test_export_accepts_derived_dims(shapes, example, other):
    dynamic = ss.trace(Shifted(), shapes).dynamic_shapes()
    assert all(isinstance(axes[0], Dim) for axes in dynamic)
    inputs = torch.ones(example + 1), torch.ones(example)
    program = torch.export.export(Shifted(), inputs, dynamic_shapes=dynamic)
    assert program.module()(torch.ones(other + 1), torch.ones(other)).shape == (other,)


def test_a_root_does_not_take_the_name_of_another_dim():
    (x,), (y,) = (
        axes.values() for axes in ss.trace(lambda x, y: y, ("N + 1", "_N")).dynamic_shapes()
    )
    assert x.root.__name__ != y.__name__


@pytest.mark.parametrize("order", [1, -1])
def test_export_accepts_options_in_any_order(order):
    class Scaled(nn.Module):
        def forward(self, x, factor=1, pads=(0, 0)):
            return nn.functional.pad(x * factor, pads)

    options = {"pads": (1, 2), "factor": 3}
    dynamic = ss.trace(Scaled(), "n", options=options).dynamic_shapes()
    given = dict([*options.items()][::order])
    program = torch.export.export(Scaled(), (torch.ones(5),), given, dynamic_shapes=dynamic)
    assert program.module()(torch.ones(7), **given).shape == (10,)


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x

    def __repr__(self):
        return f"mean {self.x.float().mean():.2f}"


class Computing:
    def __init__(self, x):
        self.x = x

    def __call__(self):
        return self.x

    def __repr__(self):
        return f"largest {self.x.max()}"


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda x: distributions.Categorical(logits=x), distributions.Categorical),
        (lambda x: distributions.Normal(x, x), distributions.Normal),
        (
            lambda x: distributions.Independent(distributions.Normal(x, 1), 1),
            distributions.Independent,
        ),
        (Slotted, Slotted),
        (Computing, Computing),
    ],
)
def test_any_object_that_is_returned_prints(make, kind):
    trace = ss.trace(lambda x: make(x), "b, 5")
    graph = len(trace.engine.operations), len(trace.engine.constraints)
    assert isinstance(trace.outputs, kind)
    for shown in (repr(trace.outputs), str(trace.outputs)):
        assert shown.startswith(f"{kind.__name__}(") and "[b, 5]" in shown
    assert (len(trace.engine.operations), len(trace.engine.constraints)) == graph
    assert trace.verify(count=1)


def test_a_summary_at_sizes_has_numbers():
    trace = ss.trace(nn.Conv1d(3, 8, 5, stride=2), "batch, 3, n")
    row = str(trace.summary(batch=4, n=101)).splitlines()[1]
    assert row.split("  ")[1:3] == ["float32[4, 3, 101]", "float32[4, 8, 49]"] and "47,040" in row
    assert "[batch, 8, 49]" in str(trace.summary(n=101))
    with pytest.raises(ss.ShapeError, match="n >= 5"):
        trace.summary(n=4)
    halving = ss.trace(lambda x: x[::2] if len(x) > 16 else x + 1, "depth")
    assert "[9]" in str(halving.summary(sizes={"depth": 9}))


HEAD = nn.Linear(4, 1)


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize(
    ("function", "inputs", "is_odd"),
    [
        (lambda guess, target: ((guess - target) ** 2).mean(), ("b, 1", "b"), True),
        (lambda x, y: nn.functional.mse_loss(HEAD(x).sigmoid(), y), ("b, 4", "b"), True),
        (lambda x, y: y == x.argmax(1, keepdim=True), ("8, 4", "int64[8]"), True),
        (lambda x: x / x.sum(1), "b, n", True),
        (lambda x, mask: x * mask, ("b, s, 1", "b, s"), True),
        (lambda x: x[:, None] * 2 - x, "n", False),
        (lambda x: x.view(-1, 1) >= x, "n", False),
        (lambda x, bias: x + bias, ("n, n", "n"), False),
        (lambda x, rows: x[rows], ("b, 4", "int64[b]"), False),
        (lambda x, y: x + y, ("1, s, s", "1, s"), False),
    ],
)
def test_a_broadcast_that_looks_like_a_mistake_is_pointed_out(function, inputs, is_odd):
    assert ("Broadcasts that may be mistakes" in str(ss.trace(function, inputs))) == is_odd
