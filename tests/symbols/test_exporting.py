import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import symshape as ss
from symshape.algebra.expressions.operators import FORMULA_OPERATORS
from tests.oracles.formulas import OPS, check


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_tree_subs_and_c_agree_with_python(tmp_path):
    counts, wrong = check(range(400), tmp_path)
    assert wrong == [] and counts["points"] > 1000 and counts["negative"] > 200


def test_the_documented_operators_are_all_that_there_are():
    page = (Path(__file__).parents[2] / "docs" / "compilers.md").read_text()
    table = page.partition("| `op` |")[2].partition("\n\n")[0]
    assert {
        op for row in table.splitlines() for op in re.findall(r"`(\w+)`", row.split("|")[1])
    } == OPS
    tree_names = {row.tree_name or op for op, row in FORMULA_OPERATORS.items()}
    assert tree_names | {"var", "add", "mul", "mod"} == OPS


def test_a_tree_suits_match(engine):
    n, flag = engine.dim("n"), ss.BoolSymbol(name="flag", engine=engine)
    match ((n + 127) // 128).formula:
        case ss.Formula("floordiv", (ss.Formula("add", (ss.Formula("var", name=name), 127)), 128)):
            assert name == "n"
        case other:
            pytest.fail(repr(other))
    assert repr((n % 8).formula) == "mod(n, 8)" and (n - n + 3).formula == 3
    assert repr((~flag | (n < 5)).formula) in ("or(not(flag), ge(4, n))", "or(ge(4, n), not(flag))")
    assert {(2 * n).formula, (n + n).formula} == {ss.Formula("mul", (2, n.formula))}


def test_lists_have_free_symbols_and_subs(engine):
    shape = engine.tensor("x", "b, s + 1, 4").shape
    b, s = engine.dims.values()
    assert list(map(str, shape.free_symbols)) == ["b", "s"] and shape.free_symbols == {s, b}
    assert shape.subs({b: s, "s": b}).equals("s, b + 1, 4")
    assert shape.subs({b: 2, s: 3}).value == (2, 4, 4) and shape.formula[2] == 4


def test_subs_uses_no_fact_that_the_new_value_breaks(engine):
    n, k = engine.dim("n", min=4), engine.dim("k")
    assert ss.minimum(n, 4).formula == 4
    assert int(ss.minimum(n, 4).subs({n: 1})) == 1
    assert ss.minimum(n, 4).subs({n: k}).equals("min(k, 4)")
    head = engine.tensor("x", (n,))[:4].shape[0]
    with pytest.raises(ss.ShapeError, match="breaks n >= 4"):
        head.subs({n: 1})
    with pytest.raises(ss.UndecidedError, match="assume k >= 4"):
        head.subs({n: k})
    with pytest.raises(ZeroDivisionError):
        (k // k).subs({k: 0})


def test_what_has_no_formula_hands_out_none(engine):
    n, m = engine.dim("n"), engine.dim("m")
    for ask in (lambda: (2**n).subs({n: 3}), (2**n + 1).to_c, lambda: (n & m).free_symbols):
        with pytest.raises(ss.UndecidedError, match="has no formula"):
            ask()


def test_c_divides_plainly_where_signs_are_proven(engine):
    n, k = engine.dim("n"), engine.dim("k")
    assert ((n // k).to_c(), (n % 8).to_c()) == ("(n / k)", "(n % 8)")
    assert "< 0" in ((n - 9) // k).to_c()


@pytest.mark.parametrize("name", ["n); abort(", "int", "größe"])
def test_a_name_that_c_lacks_is_refused(engine, name):
    with pytest.raises(ss.ShapeError, match="no name in C"):
        (engine.dim(name) + 1).to_c()


def test_affine_maps_parse_and_mean_the_same(engine):
    ir = pytest.importorskip("jaxlib.mlir.ir")
    n, m, odd = engine.dim("n", None), engine.dim("m", min=1), engine.dim("mod")
    values = {"n": -7, "m": 3, "mod": 5}
    for symbol in [
        (n + 127) // 128 - 2 * m,
        n % 8,
        n // m,
        n * m - 1,
        odd - n,
        ss.IntSymbol(-4),
        5 - (n - 1) // 3,
    ]:
        with ir.Context():
            parsed = str(ir.AffineMapAttr(ir.Attribute.parse(symbol.to_mlir())).value)
        source = parsed.partition("->")[2].replace("floordiv", "//").replace("mod", "%")
        point = {f"s{i}": values[str(v)] for i, v in enumerate(symbol.free_symbols)}
        assert eval(source, point) == int(symbol.subs(values))


def test_what_has_no_affine_map_says_why(engine):
    n, m = engine.dim("n"), engine.dim("m", min=None)
    assert (
        ss.ListSymbol([n // 4, m + 1]).to_mlir() == "affine_map<()[n, m] -> (n floordiv 4, m + 1)>"
    )
    for symbol, cause in [(ss.minimum(n, 4), "no min"), (n // m, "not to be negative")]:
        with pytest.raises(ss.ShapeError, match=cause):
            symbol.to_mlir()


def run_in_c(folder, symbol, **point):
    variables = "".join(f"volatile int64_t {name} = {value};" for name, value in point.items())
    (folder / "f.c").write_text(
        "#include <stdint.h>\n#include <stdio.h>\n"
        f'int main(void) {{ {variables} printf("%lld", (long long){symbol.to_c()}); }}'
    )
    strict = ["-std=c99", "-pedantic", "-Werror"]
    subprocess.run(["gcc", *strict, "f.c", "-o", "f"], cwd=folder, check=True)
    return int(subprocess.check_output([folder / "f"]))


@pytest.mark.parametrize("most", [2**31 - 1, None])
def test_c_that_may_overflow_is_refused(engine, most):
    n, m = engine.dim("n", max=most), engine.dim("m", max=most)
    for symbol in (n * n * m // (m * m + 1), n**3 % 7, n * n * m >= m + 5, round(n * 1e30) % 3):
        with pytest.raises(ss.LimitError, match="may not fit int64_t"):
            symbol.to_c()


def test_c_is_given_where_the_ranges_or_the_size_of_a_tensor_rule_out_overflow(engine):
    b, s, h, i = map(engine.dim, "bshi")
    n, wide = engine.dim("n", max=2**20), engine.dim("wide", max=2**32)
    for symbol in (n**3 % 7, (12 * b * s * s + 255) // 256, i // (b * s * h), s * s - b):
        assert symbol.to_c()
    with pytest.raises(ss.LimitError):
        (wide * wide).to_c()


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize("source", ["(n + 127)//128", "n*n//(m + 1)", "(n*m*n - 5) % 7 - n"])
def test_c_is_right_up_to_the_limit_that_it_states(engine, tmp_path, source):
    engine.dim("m", max=2**20 if "%" not in source else 1)
    engine.dim("n")
    symbol = engine.parse(source)
    bits = re.search(r"/\* may overflow unless n <= 2\^(\d+) \*/$", symbol.to_c())[1]
    point = {"n": 2 ** int(bits), "m": 1}
    assert int(bits) >= 31 and run_in_c(tmp_path, symbol, **point) == eval(source, {}, point)


def test_c_states_no_limit_if_only_the_result_can_overflow(engine):
    n, m, small = engine.dim("n"), engine.dim("m"), engine.dim("small", max=2**20)
    assert not any("/*" in symbol.to_c() for symbol in (n * m, 4 * n + m, n // m, small**3 - 1))
    assert "n, m, |z| <=" in (n * m - engine.dim("z", min=None)).to_c()


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_c_of_nested_max_is_short_and_right(engine, tmp_path):
    size, expected, point = engine.dim("h"), 9000, {"h": 9000}
    for layer in range(12):
        size = ss.maximum((size - 3) // 2 + engine.dim(f"part{layer}"), 0)
        expected = max((expected - 3) // 2 + layer, 0)
        point[f"part{layer}"] = layer
    assert len(size.to_c()) < 20 * len(str(size))
    assert run_in_c(tmp_path, size, **point) == expected


def test_c_of_a_delinearised_index_keeps_the_modulo(engine):
    x, k, n = engine.dim("x"), engine.dim("K", min=1), engine.dim("N", min=1)
    assert (x // k % n).to_c() == "((x / K) % N)" and (x // 4 % 8).to_c() == "((x / 4) % 8)"
    assert (x % k % 4).to_c() == "((x % K) % 4)" and " / " not in ((x % 12 + n) % 5).to_c()


def test_a_dim_named_as_a_keyword_parses_in_mlir(engine):
    ir = pytest.importorskip("jaxlib.mlir.ir")
    for name in ("symbol", "floordiv", "min", "loc", "dense", "i32", "a.b"):
        with ir.Context():
            assert ir.Attribute.parse((engine.dim(name) + 1).to_mlir())


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_c_names_a_part_that_repeats(engine, tmp_path):
    def layers(x, k, choose):
        for layer in range(9):
            x = choose(x >= layer, x // k, x + 3) if layer < 2 else x // 3 + x // (layer + 5) + 7
        return x

    size = layers(engine.dim("x"), engine.dim("k", min=1), ss.select)
    assert len(size.to_c()) < 4000 < len(str(size))
    assert run_in_c(tmp_path, size, x=10**7, k=2) == layers(10**7, 2, lambda c, a, b: [b, a][c])


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_c_leaves_a_shared_division_behind_its_guard(engine, tmp_path):
    k = engine.dim("k")
    part = engine.dim("x") // k
    for layer in range(7):
        part = part // 3 + part // (layer + 5) + 7
    assert run_in_c(tmp_path, ss.select(k >= 1, part, 5), x=9, k=0) == 5


def test_maps_over_dims_are_accepted_in_affine_loops(engine):
    ir = pytest.importorskip("jaxlib.mlir.ir")
    n, k, i, j = engine.dim("n"), engine.dim("k", min=1), engine.dim("i"), engine.dim("j")
    at = {"n": 21, "k": 4, "i": 5, "j": 2}
    for symbol, combine, count in [
        (i * k + j % 4 - ss.ceildiv(n, k), None, 1),
        (ss.minimum(4 * i + 4, n) - 4 * i, "min", 2),
        (n - ss.maximum(i, j, 3) + ss.minimum(i, k) // 2, "min", 6),
        (k * ss.maximum(2 * i - 3, 0), "max", 2),
    ]:
        with ir.Context():
            source = symbol.to_mlir([j, "i"], combine=combine)
            parsed = ir.AffineMapAttr(ir.Attribute.parse(source)).value
            assert (parsed.n_dims, len(parsed.results)) == (2, count)
            results = [str(r).replace("floordiv", "//").replace("mod", "%") for r in parsed.results]
        symbols = [name for name in map(str, symbol.free_symbols) if name not in "ij"]
        point = {"d0": 2, "d1": 5} | {f"s{p}": at[name] for p, name in enumerate(symbols)}
        found = (max if combine == "max" else min)(eval(result, point) for result in results)
        assert found == int(symbol.subs(at))
    assert ss.IntSymbol(0).to_mlir([i]) == "affine_map<(i) -> (0)>"
    for symbol, cause in [(i * j, "one factor"), (n // (i + 1), "divisor"), (abs(i - n), "no max")]:
        with pytest.raises(ss.ShapeError, match=cause):
            symbol.to_mlir([i, j], combine="min")


def test_c_divides_truly_only_what_a_double_holds(engine):
    n, wide = engine.dim("n"), engine.dim("wide", max=2**60)
    assert math.floor(float(2**53 + 1) / 3) != math.floor((2**53 + 1) / 3)
    assert math.floor(n / 3).to_c().endswith("unless n <= 2^53 */")
    assert "/*" not in math.floor(wide / 4).to_c()
    with pytest.raises(ss.LimitError, match=r"beyond 2\*\*53"):
        math.floor(wide / 3).to_c()


def test_a_delinearised_index_keeps_its_modulo_in_mlir():
    engine = ss.SymbolEngine()
    x, k, n = engine.dim("x"), engine.dim("K", min=1), engine.dim("N", min=1)
    assert (x // k % n).to_mlir() == "affine_map<()[x, K, N] -> ((x floordiv K) mod N)>"
