"""The page's verdicts, shapes, memory and FLOPs, against the engine's at random sizes."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

import symshape as ss
from symshape.analysis.access import all_shapes

DATA = Path(__file__).parents[1] / "data"
# The other models add time, but no kind of formula.
NAMES = "bert-ts fasterrcnn-ts gpt2-dynamo gpt2-ts lstm-ts moe-top2-ts resnet-ts"
NAMES += " scripted-generator-ts swin-dynamo t5-dynamo unet2d-ts wav2vec2-ts"
MODELS = [DATA / "models" / f"{name}.onnx" for name in NAMES.split()]
SMALL = sorted([*DATA.glob("reports/*.onnxtxt"), *DATA.glob("converted/*.onnxtxt")])

# A hidden frame costs a fraction of a tab's navigation, and is never drawn. Gives each role.
LOAD = """async (html) => {
  const frame = Object.assign(document.createElement("iframe"), { hidden: true, srcdoc: html });
  document.body.replaceChildren(frame);
  await new Promise((done) => (frame.onload = done));
  return frames[0].symshape.model.controls.map((control) => control.role);
}"""

# Types each point into the fields. Where it is illegal, the first of the nearest sizes is clicked.
VISIT = """(points) => {
  const { document, symshape } = frames[0];
  const { model } = symshape;
  const text = (value) => (value == null ? null : `${value}`);
  const state = () => {
    const { now, memory } = symshape;
    const sizes = model.controls.filter((c) => now.sizes[c.index] !== null);
    const shape = (type) => now.sideOf(type)?.dims?.map((dim) => text(now.value(dim))) ?? null;
    return {
      sizes: sizes.map((c) => [c.name, c.kind, text(now.sizes[c.index])]),
      verdict: document.getElementById("verdict").className,
      shapes: now.isLegal ? model.types.map(shape) : null,
      peak: text(memory?.peak),
      isExact: memory !== null && !memory.isBound && memory.uncounted === 0,
      flops: model.flops?.unknown === 0 ? text(now.value(model.flops.total)) : null,
    };
  };
  const states = [state()];
  for (const point of points) {
    for (const [index, size] of point.entries()) {
      const field = document.getElementById(`control-${index}`);
      if (field.type === "checkbox") field.checked = size % 2 === 1;
      else field.value = size ?? "";
      field.dispatchEvent(new Event(field.type === "checkbox" ? "change" : "input"));
    }
    states.push(state());
    for (let clicks = 0; clicks < 4 && document.querySelector("#verdict .fixes"); clicks++) {
      document.querySelector("#verdict .fixes button").click();
      states.push(state());
    }
  }
  return JSON.stringify([states, model.tensors]);
}"""


def random_points(roles, draw):
    """Every other point leaves the sizes that the data decide open."""
    for number, limit in enumerate((2, 9, 40, 300)):
        is_open = number % 2 == 0
        sizes = [draw.randint(0, 3 if role == "data" else limit) for role in roles]
        yield [None if r == "data" and is_open else n for r, n in zip(roles, sizes, strict=True)]


def compare(tab, path, counts):
    engine = ss.from_onnx(path)
    roles = tab.evaluate(LOAD, ss.view(engine).html)
    points = [*random_points(roles, random.Random(path.name))]
    states, tensors = json.loads(tab.evaluate(VISIT, points))
    plan, flops = ss.plan_memory(engine, mode="graph"), ss.count_flops(engine)
    assert states[0]["verdict"] in ("legal", "unsure"), path.name
    for state in states:
        sizes = {name: n == "1" if kind == "flag" else int(n) for name, kind, n in state["sizes"]}
        verdict, where = state["verdict"], (path.name, sizes)
        counts[verdict] += 1
        if verdict == "outside":
            assert state["shapes"] is None, where
            continue
        try:
            expected = all_shapes(engine, sizes)
        except ss.ShapeError:
            assert verdict != "legal", where
            continue
        assert verdict != "illegal", where
        for name, type_ in zip(tensors["names"], tensors["types"], strict=True):
            shown, shape = state["shapes"][type_], expected.get(name)
            counts["ranks left out"] += shown is None and shape is not None
            for size, exact in zip(shown, shape, strict=True) if shown and shape else ():
                assert None in (size, exact) or int(size) == exact, (*where, name)
                counts["dims"] += exact is not None
                counts["dims left out"] += exact is not None and size is None
        if state["isExact"]:
            assert int(state["peak"]) == plan.at(sizes).live_peak_bytes, where
            counts["peaks"] += 1
        elif verdict == "legal" and len(sizes) == len(engine.dims):
            assert int(state["peak"]) == plan.at(sizes).live_peak_bytes, where
            counts["bounded peaks"] += 1
        if state["flops"] is not None:
            assert int(state["flops"]) == flops.at(sizes), where
            counts["flops"] += 1


@pytest.mark.parametrize("paths", [MODELS, SMALL], ids=["models", "small models"])
def test_the_page_agrees_with_the_engine(tab, paths):
    tab.goto("about:blank")
    counts = Counter()
    for path in paths:
        compare(tab, path, counts)
    assert min(counts["legal"], counts["flops"], counts["peaks"]) >= 3 * len(paths)
    assert counts["illegal"] >= len(paths) / 2 and counts["bounded peaks"] > 0
    assert counts["dims left out"] + counts["ranks left out"] <= counts["dims"] / 100
