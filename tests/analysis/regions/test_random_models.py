"""Regions and pieces of random models, against onnxruntime. Set SEEDS=N to try more."""

import os
import random

import numpy as np

import symshape as ss
from tests.oracles.dependence import check_regions, data, random_model, runner

SEEDS = range(int(os.environ.get("SEEDS", 40)))


def legal_requests(engine, rng, sizes):
    program = engine.compile()
    for low, high in sizes:
        shape = (rng.randint(1, 3), 2, rng.randint(low, high), rng.randint(low, high))
        try:
            shapes = program({"x": shape})
        except ss.ShapeError:
            continue
        if all(0 not in shape for shape in shapes.values()):
            yield {"x": data(*shape)}


def test_nothing_outside_a_region_matters():
    checked = 0
    for seed in SEEDS:
        run, engine = runner(model := random_model(seed)), ss.from_onnx(model)
        for feeds in legal_requests(engine, random.Random(seed), [(2, 20)]):
            check_regions(engine, engine.outputs[0], lambda f, r=run: r(f)[0], feeds, False, 2)
            checked += 1
    assert checked > 0.7 * len(SEEDS)


def test_pieces_give_the_whole_or_are_refused():
    split = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        run, engine = runner(model := random_model(seed)), ss.from_onnx(model)
        dims = rng.choice([["height"], ["width"], ["height", "width"], ["batch", "width"]])
        sizes = {dim: 1 if dim == "batch" else rng.randint(1, 12) for dim in dims}
        try:
            plan = ss.plan_pieces(engine, sizes, static=(is_static := rng.random() < 0.3))
        except ss.ShapeError as error:
            assert "'t" in str(error)  # It names a node.
            continue
        for feeds in legal_requests(engine, rng, [(1, 6), (7, 20), (35, 50)]):
            shapes = []
            [y] = plan.run(lambda f, r=run, s=shapes: s.append(f["x"].shape) or r(f), feeds)
            np.testing.assert_allclose(y, run(feeds)[0], 1e-5, 1e-6, err_msg=seed, strict=True)
            assert not is_static or len(set(shapes)) == 1
            split += feeds["x"].shape[3] >= 35 and len(shapes) > 1
    assert split > 0.55 * len(SEEDS)
