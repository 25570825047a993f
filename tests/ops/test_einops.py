"""einops on symbolic tensors, against einops on arrays."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import symshape as ss

einops = pytest.importorskip("einops")

# `x` has the shape (a, b, 6), and `k` is a size too.
CALLS = """
rearrange(x, "a b c -> b (a c)")
rearrange(x, "a b (h d) -> a h b d", h=2)
rearrange(x, "a (h k) c -> (a h) k c", k=k)
rearrange(x, "a (h k) c -> a h k c", k=k, h=2)
rearrange(x, "(p i) (q j) c -> p q (i j c)", i=2, j=k)
rearrange(x, "a b c -> c b a", a=k)
rearrange(x, "a 1 c -> c a")
rearrange(x, "... c -> c (...) ()")
rearrange([x, x], "n a b c -> (n a) b c")
reduce(x, "a (b 2) c -> a b", "sum")
reduce(x, "a b c -> a 1", "max")
reduce(x, "a (b k) c -> b", "prod", k=k)
repeat(x, "a b c -> a (b k) c", k=k)
repeat(x, "a b c -> k a 2 b c", k=k + 1)
einsum(x, x, "a b c, a other c -> b other")
pack([x, x[:, :, 0]], "a b *")[0]
unpack(x, [(2, 2), (2,)], "a b *")[0]
rearrange(x.reshape(-1), "(a b c) -> b a c", **parse_shape(x, "a b c"))
""".strip().splitlines()


@pytest.mark.parametrize("call", CALLS)
def test_agrees_with_arrays(call):
    engine = ss.SymbolEngine()
    result = eval(call, {**vars(einops), "x": engine.tensor("x", "a, b, 6"), "k": engine.dim("k")})
    ran = 0
    for a, b, k in itertools.product((0, 1, 2), (0, 1, 2, 3, 4), (0, 1, 2)):
        try:
            expected = eval(call, {**vars(einops), "x": np.ones((a, b, 6), "f4"), "k": k})
        except (einops.EinopsError, ValueError, ZeroDivisionError):
            with pytest.raises(ss.ShapeError):
                engine.update(a=a, b=b, k=k)
        else:
            engine.update(a=a, b=b, k=k)
            assert (result.shape.value, result.dtype) == (expected.shape, expected.dtype)
            ran += 1
    assert ran


def test_formulas_are_short_and_each_engine_gets_its_own():
    for _ in range(2):
        engine = ss.SymbolEngine()
        x, heads = engine.tensor("x", "b, s, d"), engine.dim("heads", min=1)
        split = einops.rearrange(x, "b s (h e) -> b h s e", h=heads)
        assert str(split.shape) == "[b, heads, s, d//heads]"
        assert einops.rearrange(split, "b h s e -> b s (h e)").shape.equals(x.shape)
        assert str(einops.reduce(x, "b s d -> b d", "mean").shape) == "[b, d]"


def test_an_unknown_rank_is_named():
    with pytest.raises(ss.UndecidedError, match="rank"):
        einops.rearrange(ss.SymbolEngine().tensor("x", None), "a b -> b a")


@pytest.mark.parametrize(
    "imports",
    [
        "import einops, symshape as ss",
        "import sys, symshape as ss; assert 'einops' not in sys.modules; import einops",
    ],
)
def test_either_order_of_imports(imports):
    code = f"{imports}; print(einops.rearrange(ss.tensor('x', 'a, b'), 'a b -> (b a)').shape)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "[a*b]\n", done.stderr
