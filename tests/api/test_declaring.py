import math

import numpy as np
import pytest
import torch

import symshape as ss


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ("int64[b, s]", "float32", "int64"),
        (" bfloat16 [b s]", "float32", "bfloat16"),
        ("torch.float16[b, s]", None, "float16"),
        ("b, s", torch.bfloat16, "bfloat16"),
        ("[b, s]", torch.bool, "bool"),
    ],
)
def test_dtypes_as_people_write_them(engine, shape, dtype, expected):
    x = engine.tensor("x", shape, dtype)
    assert x.shape.equals("b, s") and x.dtype.name == expected


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ("flot[n]", None, "'flot' .* is not a dtype"),
        ("int64[n]", "int8", "says int64"),
        ("..., n, ...", None, "one ellipsis"),
    ],
)
def test_a_bad_declaration_declares_nothing(engine, shape, dtype, message):
    with pytest.raises(ss.ShapeError, match=message):
        engine.tensor("x", shape, dtype)
    assert not engine.dims and not engine.tensors


@pytest.mark.parametrize("shape", ["..., d", "float32[... d]", (..., "d")])
def test_a_shape_with_an_ellipsis(engine, shape):
    x = engine.tensor("x", shape)
    y = x @ engine.tensor("w", "d, 5")
    assert x.shape[-1].equals("d") and repr(x) == "Tensor('x', float32[..., d])"
    for given in ((3,), (2, 3), (0, 1, 3)):
        engine.update(x=given)
        assert y.shape.value == (np.ones(given) @ np.ones((3, 5))).shape
    for request in ({"x": ()}, {"x": (2, 4), "w": (3, 5)}):
        with pytest.raises(ss.ShapeError):
            engine.compile()(request)


def test_a_repr_names_the_long_parts_that_str_spells_out(engine):
    height, width = engine.dim("height", 1), engine.dim("width", 1)
    scale = ss.minimum(800 / ss.minimum(height, width), 1333 / ss.maximum(height, width))
    x = engine.tensor("x", (math.floor(height * scale), math.floor(width * scale)))
    head, definition = repr(x).splitlines()
    name = definition.split()[0]
    assert head == f"Tensor('x', float32[floor(height*{name}), floor(width*{name})])"
    assert "1333" in str(x.shape[0]) and repr(x.shape).endswith(definition)


def test_a_shape_equals_its_text(engine):
    x = engine.tensor("x", "b, s")
    assert x.shape.equals("b, s") and x[0].shape.equals("s") and (x.shape[0] * 2).equals("b + b")
    assert not any(map(x.shape.equals, ["s, b", "b", "b, nope", "b,, s"]))


def test_a_dense_tensor_times_a_sparse_one(engine):
    matrix = engine.csr_tensor("a", "k, m")
    assert (engine.tensor("x", "n, k") @ matrix).shape.equals("n, m")
    assert (engine.tensor("v", "k") @ matrix).shape.equals("m")


def test_other_libraries_name_the_call_that_works(engine):
    x = engine.tensor("x", "s, 4")
    s = x.shape[0]
    with pytest.raises(ss.UndecidedError, match="like=x"):
        np.ones((s, s))
    assert np.ones((s, s), like=x).shape.equals("s, s")
    with pytest.raises(TypeError, match=r"ss\.trace"):
        torch.nn.Linear(4, 2)(x)


def test_jax_names_the_call_that_works(engine):
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(ss.UndecidedError, match=r"np\.tanh\(x\)"):
        jnp.tanh(engine.tensor("x", "s, 4"))


def test_a_dynamic_symbol_s_target_and_length(engine):
    symbol = ss.DynamicSymbol(engine=engine)
    length = symbol.length
    assert symbol.target is None
    symbol.update([4, 5, 6])
    assert (len(symbol), length.value, symbol.target.value) == (3, 3, (4, 5, 6))
    symbol.update(7)
    assert isinstance(symbol.target, ss.IntSymbol) and not length.has_data


@pytest.mark.parametrize("shape", ["_, _, 3", "_ _ 3", ["_", "_", 3]])
def test_each_underscore_is_a_dim_of_its_own(shape):
    engine = ss.SymbolEngine()
    x = engine.tensor("x", shape)
    assert engine.compile()({x: (1, 2, 3)})[x] == (1, 2, 3)


@pytest.mark.parametrize("shape", ["_ + 1, 3", "2*?"])
def test_a_placeholder_takes_no_arithmetic(shape):
    with pytest.raises(ss.ShapeError, match="stands for a whole dim"):
        ss.SymbolEngine().tensor("x", shape)


def test_a_declared_size_without_a_formula_follows_its_symbol(engine):
    engine.tensor("table", (2 ** engine.dim("bits"), engine.tensor("x", None).shape[0]))
    program = engine.compile()
    assert program({"x": (5, 1)}, bits=3)["table"] == (8, 5)
    for table in ((7, 5), (8, 4)):
        with pytest.raises(ss.ShapeError):
            program({"x": (5, 1), "table": table}, bits=3)
