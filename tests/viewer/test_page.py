"""The page as a person uses it, in Chromium."""

import math
from pathlib import Path
from urllib.parse import urlencode

import onnx
import pytest

import symshape as ss
from symshape.cli import main
from tests.frontends.onnx.models import model

MODELS = Path(__file__).parents[1] / "data" / "models"
ATTENTION = "/net/transformer/h.0/attn"
HOSTILE = [
    "</script><script>globalThis.hacked = 1</script>",
    "<img src=x onerror='globalThis.hacked = 1'>",
    "\"'`${hacked} $script &amp; <!--",
    "__proto__",
    "constructor",
]


@pytest.fixture(scope="module")
def gpt2():
    return ss.from_onnx(MODELS / "gpt2-ts.onnx")


@pytest.fixture(scope="module")
def unet():
    return ss.from_onnx(MODELS / "unet2d-ts.onnx")


def field(tab, name):
    return tab.get_by_role("spinbutton", name=name, exact=True)


def slider(tab, name):
    return tab.get_by_role("slider", name=name, exact=True)


def rows(tab):
    """The formula and the value now in each drawn row that has them, by the row's whole name."""
    return dict(
        tab.evaluate("""[...document.querySelectorAll("#rows .row:has(.now)")].map((row) => [
          row.querySelector(".name").title,
          [".formula", ".now"].map((cell) => row.querySelector(cell).textContent),
        ])""")
    )


def verdict(tab):
    return " ".join(tab.inner_text("#verdict").split())


def offers(tab):
    return tab.locator("#verdict .fixes button").all_inner_texts()


def chosen(tab):
    return tab.inner_text("#details h3")


def test_shapes_and_totals_follow_a_slider(show, gpt2):
    sizes = {"batch": 2, "seq": 7, "past": 3, "total": 20}
    tab = show(gpt2, sizes)
    assert rows(tab)["input_ids"] == ["[batch, seq]", "[2, 7]"]
    slider(tab, "seq").press("ArrowRight")
    assert field(tab, "seq").input_value() == "8"
    assert rows(tab)["key_states.4"] == ["[batch, 2, past + seq, 12]", "[2, 2, 11, 12]"]
    sizes["seq"] = 8
    layout = ss.plan_memory(gpt2, mode="graph").at(sizes)
    assert tab.get_attribute("#peak", "title") == f"{layout.live_peak_bytes:,}"
    assert tab.get_attribute("#flops", "title") == f"{ss.count_flops(gpt2).at(sizes):,}"
    assert f"step {layout.peak_step + 1} of" in tab.inner_text("#readout")
    assert "graph\u2019s own need" in tab.inner_text("#memory-note")
    tab.get_by_role("button", name="List all").click()
    assert sum(layout.sizes[name] for name in rows(tab)) == layout.live_peak_bytes


def test_a_slider_moves_tied_sizes_unless_told_not_to(show, gpt2):
    tab = show(gpt2, {"seq": 7, "past": 3, "total": 10})
    slider(tab, "seq").fill("20")
    assert field(tab, "total").input_value() == "23" and "are legal" in verdict(tab)
    tab.uncheck("#moves-tied")
    slider(tab, "seq").fill("21")
    assert "total >= past + seq" in verdict(tab)
    assert offers(tab) == ["seq = 20", "total = 24", "past = 2"]


def test_an_illegal_size_shows_its_cause_and_the_nearest_legal_ones(show, unet):
    with pytest.raises(ss.ShapeError) as refusal:
        unet.compile()(batch=1, height=30, width=8)
    tab = show(unet, {"width": 8})
    field(tab, "height").fill("30")
    cause = tab.locator("#verdict .link")
    assert verdict(tab).startswith("height = 30 breaks height % 4 == 0")
    assert cause.inner_text() in str(refusal.value)
    assert offers(tab) == [f"height = {size}" for size in refusal.value.nearest["height"]]
    assert {now for _, now in rows(tab).values()} == {tab.inner_text("#peak")} == {"\u2013"}
    cause.click()
    assert "Concat" in chosen(tab)
    tab.get_by_role("button", name="height = 32").click()
    tab.fill("#search", "sample input")
    assert rows(tab)["sample"][1] == "[1, 3, 32, 8]"


def test_the_nearest_sizes_may_be_far_away(show):
    engine = ss.SymbolEngine()
    engine.tensor("x", "a, b, c, d, e")
    engine.assume("a % 4096 == 0", "b == 3*c + 1", "d*d <= 50*e")
    tab = show(engine, {"a": 5000, "b": 10**15, "c": 2, "d": 10**6, "e": 2})
    found = []
    for _ in range(3):
        found.append(offers(tab))
        tab.locator("#verdict .fixes button").first.click()
    assert sorted(found) == [
        ["a = 4096", "a = 8192"],
        ["b = 7", "c = 333333333333333"],
        ["d = 10", "e = 20000000000"],
    ]
    assert "are legal" in verdict(tab)


@pytest.mark.parametrize(
    ("fact", "start"),
    [
        ("(n + m) % 5000 == 7", 7000),
        ("n % 1000 < 3 and n // 1000 % 3 == 0", 4500),
        ("n % 700 == 0 or n*m >= 9000", 1000),
        ("floor(n*0.001) % 2 == 1 and broadcast(n, m) != 3000", 2500),
        ("(n if n > 3000 else m) % 1111 == 0", 3900),
    ],
)
def test_the_search_passes_over_no_legal_size(show, fact, start):
    engine = ss.SymbolEngine()
    engine.tensor("x", "n, m")
    engine.assume(fact)
    legal = engine.legal_sizes("n", 0, 11_000, m=2)
    nearest = max(n for n in legal if n < start), min(n for n in legal if n > start)
    offered = offers(show(engine, {"n": start, "m": 2}))
    assert [offer for offer in offered if offer[0] == "n"] == [f"n = {n}" for n in nearest]


def test_large_sizes_are_exact_and_other_text_gives_no_values(show):
    engine = ss.SymbolEngine()
    engine.tensor("x", "n*n + 1, (n + 2)//3")
    tab, n = show(engine), 2**60 + 1
    field(tab, "n").fill(str(n))
    assert rows(tab)["x"][1] == f"[{n * n + 1}, {(n + 2) // 3}]"
    assert tab.get_attribute("#peak", "title") == f"{4 * (n * n + 1) * ((n + 2) // 3):,}"
    for text, message in [("1.5", "n needs a whole number"), ("", "n needs"), ("-1", "n >= 0")]:
        field(tab, "n").fill(text)
        assert message in verdict(tab) and rows(tab)["x"][1] == "\u2013"


def test_a_float_has_a_field(show):
    ss.reset()
    n, scale = ss.IntSymbol(name="n"), ss.FloatSymbol(name="scale")
    ss.tensor("x", [math.floor(n * scale)])
    tab = show(ss.default_engine(), {"n": 10})
    ss.reset()
    field(tab, "scale").fill("0.75")
    assert rows(tab)["x"][1] == "[7]"
    field(tab, "scale").fill("-2")
    assert rows(tab)["x"][1] == "\u2013"


def test_a_size_that_depends_on_how_a_power_is_rounded_is_unknown(show):
    engine = ss.SymbolEngine()
    n = engine.dim("n")
    engine.tensor("side", [math.floor(n**0.5), math.floor(n ** (1 / 3))])
    engine.assume(math.floor(n ** (1 / 3)) != 4)
    tab = show(engine, {"n": 49})
    assert rows(tab)["side"][1] == "[7, 3]"
    field(tab, "n").fill("1000")
    assert rows(tab)["side"][1] == "[31, ?]" and "legal" in verdict(tab)
    field(tab, "n").fill("125")
    assert rows(tab)["side"][1] == "\u2013" and "only the engine can tell" in verdict(tab)


def test_a_dim_is_followed_through_a_sequence(show):
    nodes = "s = SequenceConstruct(x, x)  y = SequenceAt(s, one)"
    tab = show(ss.from_onnx(model("float[n] x", nodes)))
    assert "n from input x" in tab.inner_text(".origins")


def test_outside_an_assumption_there_are_no_values(show):
    engine = ss.from_onnx(MODELS / "gpt2-dynamo.onnx")
    assert "batch >= 1" in map(str, engine.assumptions)
    tab = show(engine, {"batch": 0})
    assert "these formulas do not cover it" in verdict(tab) and offers(tab) == ["batch = 1"]
    assert rows(tab)["input_ids"][1] == "\u2013"


def test_a_trace_holds_within_its_guards(show):
    trace = ss.trace(lambda x: x[::2] if x.shape[0] > 16 else x, "n", example={"n": 41})
    tab = show(trace)
    assert rows(tab)[trace.outputs.name] == ["[(n + 1)//2]", "[21]"]
    field(tab, "n").fill("8")
    assert "guard from test_page.py" in verdict(tab) and offers(tab) == ["n = 17"]
    assert rows(tab)[trace.outputs.name][1] == "\u2013"


def test_a_flag_switches_branches_and_ranks(show):
    nodes = """y = If(cached) <
        then_branch = t () => (float[] a) { a = Concat<axis=0>(x, x) },
        else_branch = e () => (float[] b) { b = Unsqueeze(x, zeros) }>"""
    tab = show(ss.from_onnx(model("float[n] x, bool cached", nodes)), {"n": 3, "cached": True})
    tab.fill("#search", "y")
    names = ["y/then_branch/a", "y/else_branch/b", "y"]
    assert [rows(tab)[name][1] for name in names] == ["[6]", "not run", "[6]"]
    tab.get_by_role("switch", name="cached").press("Space")
    assert [rows(tab)[name][1] for name in names] == ["not run", "[1, 3]", "[1, 3]"]


def test_a_size_that_the_data_decide_is_open_until_it_is_set(show):
    engine = ss.from_onnx(model("float[n] x", "y = NonZero(x)", "int64[] y"))
    count = str(engine.outputs[0].shape[1])
    tab = show(engine, {"n": 10})
    assert (rows(tab)["y"][1], tab.inner_text("#peak")) == ("[1, ?]", "≤ 120 B")
    assert "from the data, in NonZero" in tab.inner_text(".origins")
    assert slider(tab, count).get_attribute("max") == "10"
    field(tab, count).fill("4")
    assert (rows(tab)["y"][1], tab.inner_text("#peak")) == ("[1, 4]", "72 B")
    field(tab, count).fill("11")
    assert offers(tab) == ["n = 11", f"{count} = 10"]
    tab.get_by_role("button", name=f"Leave {count} open").click()
    assert rows(tab)["y"][1] == "[1, ?]"


def test_a_node_without_a_rule_is_not_called_legal(show):
    tab = show(ss.from_onnx(model("float[n] x", "y = local.Strange(x)")))
    assert verdict(tab).startswith("No known condition is broken")
    assert rows(tab)["y"] == ["unknown rank", "?"]
    assert tab.inner_text("#peak").endswith("+ ?") and "no rule" in tab.inner_text("#details")


def test_search(show, gpt2):
    tab = show(gpt2, {"batch": 3, "seq": 7, "past": 4, "total": 11})
    found = {}
    for query in ["SOFTMAX", "h.1 softmax", "total", "[batch,total]", "3x2x7x11", "[3, 2, 7, 11]"]:
        tab.fill("#search", query)
        found[query] = rows(tab)
    assert [*found["SOFTMAX"]] == [f"{ATTENTION}/Softmax_output_0", *found["h.1 softmax"]]
    assert len(found["h.1 softmax"]) == 1
    assert all("total" in formula for formula, _ in found["total"].values())
    assert "attention_mask" in found["total"].keys() & found["[batch,total]"].keys()
    assert found["3x2x7x11"] == found["[3, 2, 7, 11]"]
    assert {now for _, now in found["3x2x7x11"].values()} == {"[3, 2, 7, 11]"}
    tab.fill("#search", "(no such*")
    assert tab.inner_text("#rows") == "No tensor matches."


def test_the_graph_is_walked_by_keyboard(show, gpt2):
    tab = show(gpt2)
    tab.keyboard.type("/h.0 softmax")
    for key in ("Enter", "Enter"):
        tab.keyboard.press(key)
    assert chosen(tab) == f"{ATTENTION}/Softmax_output_0"
    maker = gpt2.why(f"{chosen(tab)}:3").links[-1].operation
    assert f"past + seq from {maker.name} {maker.label}" in " ".join(
        tab.inner_text(".origins").split()
    )
    tab.focus(".card.chosen")
    for key in ("ArrowUp", "Enter"):
        tab.keyboard.press(key)
    assert chosen(tab) == f"{ATTENTION}/Add_output_0"
    for key in ("ArrowDown", "Enter"):
        tab.keyboard.press(key)
    assert chosen(tab) == f"{ATTENTION}/Softmax_output_0"
    tab.focus("#chart")
    for key in ("End", "Enter"):
        tab.keyboard.press(key)
    assert chosen(tab) == gpt2.outputs[0].name


def test_scopes_fold_by_keyboard(show, gpt2):
    tab = show(gpt2)
    tab.focus("#table")
    tab.keyboard.press("ArrowLeft")
    assert "input_ids" not in rows(tab)
    for key in ("ArrowRight", "ArrowDown", "Enter"):
        tab.keyboard.press(key)
    assert chosen(tab) == "input_ids"
    outline = "getComputedStyle(document.querySelector('.cursor')).outlineStyle"
    assert tab.evaluate(outline) == "solid"


def test_a_link_shows_the_same(show, gpt2):
    tab = show(gpt2, fragment=urlencode({"tensor": f"{ATTENTION}/Mul_output_0"}))
    field(tab, "batch").fill("5")
    tab.wait_for_url("**/*dim.batch=5*")
    before = rows(tab)
    assert before[f"{ATTENTION}/Mul_output_0"][1].startswith("[5, ")
    tab.reload()
    assert rows(tab) == before and chosen(tab) == f"{ATTENTION}/Mul_output_0"
    tab.goto(f"{tab.url}&dim.batch=6")
    tab.locator("#details dd", has_text="[6, ").wait_for()


def test_names_and_links_stay_text(show):
    proto = model("float[n] x", "y = Relu(x)")
    del proto.graph.input[:], proto.graph.node[:], proto.graph.output[:]
    for name in HOSTILE:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, [name]))
        proto.graph.node.append(onnx.helper.make_node("Relu", [name], [f"{name}/{name}"], name))
    link = {f"dim.{name}": 5 + i for i, name in enumerate(HOSTILE)} | {"tensor": HOSTILE[1]}
    junk = urlencode({"__proto__": 1, HOSTILE[0]: HOSTILE[1], "dim.constructor": "9" * 5000})
    tab = show(ss.from_onnx(proto), fragment=f"{urlencode(link)}&{junk}&%E0%A4", title=HOSTILE[0])
    assert [rows(tab)[name][1] for name in HOSTILE] == ["[5]", "[6]", "[7]", "[8]", "[9]"]
    assert tab.locator(".control label").all_inner_texts() == HOSTILE
    assert (tab.inner_text("h1"), chosen(tab)) == (HOSTILE[0], HOSTILE[1])
    assert HOSTILE[1] in tab.inner_text("#link-notice")
    assert tab.evaluate("[globalThis.hacked, document.images.length]") == [None, 0]


def test_a_model_that_fails_is_shown_up_to_its_failure(tab, tmp_path):
    proto = model("float[n,3] x, float[n,4] z", "a = Relu(x)  b = Exp(z)  y = Add(a, b)")
    onnx.save(proto, tmp_path / "bad.onnx")
    page = tmp_path / "bad.html"
    assert main(["view", str(tmp_path / "bad.onnx"), "-o", str(page), "--set", "n=5"]) == 1
    assert str(tmp_path) not in page.read_text()
    tab.goto(page.as_uri())
    assert "sizes 3 and 4 do not broadcast" in tab.inner_text("#failure")
    assert rows(tab)["b"] == ["[n, 4]", "[5, 4]"] and "legal" not in verdict(tab)


def test_it_works_in_a_notebook(tab, tmp_path, gpt2):
    (tmp_path / "notebook.html").write_text(ss.view(gpt2)._repr_html_(), "utf-8-sig")
    tab.goto((tmp_path / "notebook.html").as_uri())
    frame = tab.frame_locator("iframe")
    field(frame, "batch").fill("3")
    assert frame.locator("#rows .now").first.inner_text().startswith("[3, ")


def test_a_narrow_window_needs_no_sideways_scrolling(show, unet):
    tab = show(unet, {"height": 30})
    for width in (340, 760, 1000):
        tab.set_viewport_size({"width": width, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.locator("#rows .now").first.is_visible()


def test_dark_mode_follows_the_system(show):
    tab = show(ss.SymbolEngine())
    red = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    tab.emulate_media(color_scheme="dark")
    dark = tab.evaluate(red)
    tab.emulate_media(color_scheme="light")
    assert dark < 64 and tab.evaluate(red) > 192
