import itertools

import numpy as np
import pytest
import torch

import symshape as ss


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.filterwarnings("ignore:Sparse")
def test_shapes_agree_with_torch(engine):
    csr = engine.csr_tensor("a", "r, c")
    coo = csr.to_coo()
    right, left = engine.tensor("right", "c, m"), engine.tensor("left", "m, r")
    back, scaled = coo.to_csr(), csr * engine.tensor("row", "c") / 2 * csr.nnz
    built = [
        *csr.lower()[:3], coo.indices, coo.values, *back.lower()[:3], scaled.values, csr @ right,
        coo.matmul(left, adjoint=True, adjoint_dense=True), csr @ right.sum(axis=1),
        csr.sum(axis=1), coo.to_dense(), engine.apply("expand_rows", csr.indptr, csr.nnz),
    ]  # fmt: skip
    for r, c, m in itertools.product((0, 1, 3), repeat=3):
        dense = torch.ones(r, c).tril()
        a, b = dense.to_sparse_csr(), dense.to_sparse_coo()
        parts = a.crow_indices(), a.col_indices(), a.values()
        expected = [
            *parts, b.indices().T, b.values(), *parts, a.values(), b @ torch.ones(c, m),
            b.T @ torch.ones(r, m), dense @ torch.ones(c), dense.sum(1, keepdim=True), dense,
            b.indices()[0],
        ]  # fmt: skip
        engine.update(r=r, c=c, m=m, a_nnz=len(a.values()))
        assert [(x.shape.value, x.dtype) for x in built] == [
            (x.shape, x.numpy().dtype) for x in expected
        ]


def test_nnz_is_at_most_the_element_count(engine):
    tensor = engine.coo_tensor("a", "n, 4, 2", "int8")
    assert engine.prove(tensor.nnz <= 8 * tensor.shape[0]) and tensor.values.name == "a.values"
    engine.update({"a.indices": (8, 3), "n": 1})
    assert tensor.values.shape.value == (8,)
    assert repr(tensor) == "COOTensor(int8[n, 4, 2], nnz=a_nnz)"
    with pytest.raises(ss.ShapeError):
        tensor.nnz.update(9)


def test_gather_and_dense_dims(engine):
    blocks = engine.csr_tensor("a", "r, c, 4", nnz="k")
    assert str(blocks.values.shape) == "[k, 4]"
    assert str(blocks.gather(engine.tensor("x", "r, c, 5, 6")).shape) == "[k, 5, 6]"


def test_an_operand_of_unknown_rank(engine):
    matrix, x = engine.csr_tensor("a", "r, 4"), engine.tensor("x", None)
    product, scaled = matrix @ x, matrix * x
    engine.update(r=4, a_nnz=2, x=(4, 1))
    assert (product.shape.value, scaled.values.shape.value) == ((4, 1), (2,))
    with pytest.raises(ss.ShapeError):
        engine.update(x=(4, 3))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda e, a: a @ np.ones((5, 2), "f4"),
        lambda e, a: a @ np.ones((4, 2), "i4"),
        lambda e, a: a * np.ones((2, 3, 4), "f4"),
        lambda e, a: a.sum(axis=0),
        lambda e, a: a.gather(np.ones((3, 5))),
        lambda e, a: e.apply("csr_mv", a, np.ones((4, 2), "f4")),
        lambda e, a: e.csr_tensor("b", [3]),
        lambda e, a: e.coo_tensor("b", [2, 2], nnz=5),
    ],
)
def test_what_does_not_fit_is_refused(engine, misuse):
    with pytest.raises(ss.ShapeError):
        misuse(engine, engine.csr_tensor("a", [3, 4]))


def test_the_registry_tells_the_sparse_operators():
    assert ss.rules.tagged("makes sparse") == ["make_coo", "make_csr"]
    assert ss.rules["sparse_values"].tags == {"reads sparse"}
    assert "csr_mv" in ss.rules.tagged("computes sparse") and not ss.rules["matmul"].tags
