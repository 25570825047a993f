"""Cuts random models at random, and compares the parts with the whole in onnxruntime."""

import copy
import random

import numpy as np
import onnx

import symshape as ss
from tests.oracles import dependence, random_rewrites
from tests.oracles.random_rewrites import feeds_for, session_of

ITEMS = [
    "-1:",
    "-1:",
    ":1",
    ":2",
    "-3:",
    "1:3",
    "4:6",
    "-4:-2",
    "0",
    "-1",
    "2",
    "1:",
    "5:2",
    "::2",
    "2::-2",
]


def sliced(array, items):
    """NumPy's answer for an index that is written as text."""

    def parsed(item):
        return (
            slice(*(int(n) if n else None for n in item.split(":"))) if ":" in item else int(item)
        )

    return array[tuple(map(parsed, items))]


def random_index(rng, rank):
    items = [":"] * rank
    for _ in range(rng.choice([1, 1, 2]) if rank else 0):
        items[rng.randrange(rank)] = rng.choice(ITEMS)
    return items


def with_outputs(model, names):
    model = copy.deepcopy(model)
    own = {value.name for value in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in own)
    return model


def example(seed):
    """A model, the ranks of its outputs, and the shapes of several requests."""
    rng = random.Random(seed)
    if seed % 2:
        sizes = [
            (rng.randint(1, 3), 2, rng.randint(1, n), rng.randint(1, n)) for n in (2, 5, 9, 30, 40)
        ]
        model = dependence.random_model(seed)
        if seed % 6 == 1:
            sizes = sizes[-1:]
            for dim, size in zip(
                model.graph.input[0].type.tensor_type.shape.dim, sizes[0], strict=True
            ):
                dim.dim_value = size
        return model, {"y": 4}, [{"x": shape} for shape in sizes]
    graph, model, ranks = random_rewrites.example(seed)
    others = [graph.base | {rng.choice([*graph.base]): size} for size in (0, 1, 1, 2, 7)]
    return model, ranks, [graph.input_shapes(sizes) for sizes in (graph.base, *others)]


def legal_runs(model, names, requests):
    """The feeds and the named tensors of each request that is legal and that onnxruntime runs."""
    try:
        program, whole = ss.from_onnx(model).compile(), session_of(with_outputs(model, names))
    except Exception:
        return
    for shapes in requests:
        feeds = feeds_for(shapes)
        try:
            program(shapes)
            yield (
                feeds,
                dict(zip(names, whole.run(names, feeds, random_rewrites._QUIET), strict=True)),
            )
        except Exception:
            continue


def survives_optimiser(model, requests):
    """Whether onnxruntime's optimiser leaves a model's outputs as they are."""
    try:
        plain, optimised = session_of(model), session_of(model, True)
        for feeds in requests:
            for a, b in zip(plain.run(None, feeds), optimised.run(None, feeds), strict=True):
                np.testing.assert_allclose(a, b, 1e-5, 1e-5, strict=True)
    except Exception:
        return False
    return True


def assert_gives(model, original, cases, where):
    """Each case has the original's feeds, the model's feeds, and the outputs that it must give."""
    for optimised in {False, survives_optimiser(original, [case[0] for case in cases])}:
        session = session_of(model, optimised)
        for _, feeds, wanted in cases:
            for got, expected in zip(session.run(None, feeds), wanted, strict=True):
                np.testing.assert_allclose(got, expected, 1e-4, 1e-4, err_msg=where, strict=True)


def check_slices(seed):
    """Whether a slice was compared, and whether it has moved away from the output."""
    (model, ranks, requests), rng = example(seed), random.Random(seed)
    if model is None:
        return False, False
    indices = {name: random_index(rng, rank) for name, rank in ranks.items() if rank}
    indices = dict(rng.sample([*indices.items()], min(len(indices), 2)))
    cases = []
    for feeds, tensors in legal_runs(model, [*indices], requests) if indices else ():
        try:
            cases.append(
                (feeds, feeds, [sliced(tensors[k], index) for k, index in indices.items()])
            )
        except IndexError:
            continue
    if not cases:
        return False, False
    keep = [f"{name}[{', '.join(index)}]" for name, index in indices.items()]
    try:
        kept = ss.simplify_onnx(model, keep=keep)
    except ss.ShapeError as error:
        assert "needs opset" in str(error), f"seed {seed}: {error}"
        return False, False
    assert_gives(kept, model, cases, f"seed {seed}: {keep}")
    return True, any("_part" in name for node in kept.graph.node for name in node.output)


def check_start(seed):
    """Whether the back part of a model was compared. It also starts at the inputs that it needs."""
    (model, ranks, requests), rng = example(seed), random.Random(seed)
    inner = (
        [n for x in model.graph.node for n in x.output if x.op_type != "Constant"] if model else []
    )
    if not inner:
        return False
    start = [rng.choice(inner)]
    for _ in range(2):
        try:
            back = ss.simplify_onnx(model, start=start)
            break
        except ss.ShapeError as error:
            start += [v.name for v in model.graph.input if f"the input {v.name!r}" in str(error)]
    else:
        return False
    cases = [
        (
            feeds,
            {name: (feeds | tensors)[name] for name in start},
            [tensors[name] for name in ranks],
        )
        for feeds, tensors in legal_runs(model, [*dict.fromkeys([*ranks, start[0]])], requests)
    ]
    assert_gives(back, model, cases, f"seed {seed}: {start}")
    return bool(cases)
