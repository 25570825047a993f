"""For `random_rewrites`: the patterns that rewrites of data look for, and near misses of them.

Each function takes the graph, a float tensor in it, and that tensor's rank.
"""

import numpy as np
from onnx import TensorProto, helper

END = 2**63 - 1


def floats(g, *shape, low=-1.0):
    return g.constant(np.random.default_rng(g.random.getrandbits(8)).uniform(low, 1, shape), "f4")


def matrix(g, x, columns=4):
    """A tensor of the shape [any, columns]."""
    return g.node("Mul", g.node("Reshape", x, g.constant([-1, 1])), floats(g, columns))


def stack(g, x, rows=2, columns=4):
    """A tensor of the shape [any, rows, columns]."""
    return g.node("Add", g.node("Reshape", x, g.constant([-1, 1, 1])), floats(g, rows, columns))


def image(g, x):
    """A tensor of the shape [any, 2, any, 3]."""
    flat = g.node("Unsqueeze", g.node("Flatten", x), g.constant([1, 3]))
    return g.node("Sin", g.node("Mul", flat, floats(g, 2, 1, 3)))


def fixed(g, x):
    """A tensor of the shape [2, 3, 4]."""
    total = g.node("ReduceSum", g.node("Sin", x), keepdims=0)
    return g.node("Sin", g.node("Add", total, floats(g, 2, 3, 4)))


def _sliced(g, x, start, end, axis):
    return g.node("Slice", x, *(g.constant([n]) for n in (start, end, axis)))


def _split(g, x, lengths, axis):
    g.node("Split", x, g.constant(lengths), count=len(lengths), axis=axis)
    return [*g.nodes[-1].output]


def _padded(g, x, amounts, fill):
    if g.opset < 11:
        return g.node("Pad", x, g.constant(amounts), value=fill)
    return g.node("Pad", x, g.constant(amounts), g.constant(fill, "f4"))


def padded_window(g, x, rank):
    r, x = g.random, image(g, x)
    x = g.node("Relu", x) if r.random() < 0.5 else x
    for _ in range(r.choice([1, 1, 2])):
        amounts = [r.choice([0, 0, 1, 1, 2, -1]) if axis % 4 > 1 else 0 for axis in range(8)]
        amounts[2::4] = amounts[2::4] if r.random() < 0.4 else [0, 0]
        x = _padded(g, x, amounts, r.choice([0.0, 0.0, 0.0, 0.0, 0.5]))
    own = r.choice(
        [{}, {}, {"pads": [0, 1, 1, 0]}, {"auto_pad": r.choice(["VALID", "SAME_UPPER"])}]
    )
    own |= {"kernel_shape": [2, 3], "strides": [1, r.randint(1, 2)]}
    r.choice(
        [
            lambda: g.node("Conv", x, floats(g, 2, 2, 2, 3), **own),
            lambda: g.node("AveragePool", x, count_include_pad=r.randint(0, 1), **own),
            lambda: g.node("MaxPool", x, **own),
        ]
    )()


def _elementwise(g, x, other, operand_shape):
    r = g.random
    for _ in range(r.randint(1, 3)):
        x = r.choice(
            [
                lambda x: g.node(r.choice(["Relu", "Elu", "Neg", "Tanh"]), x),
                lambda x: g.node("Mul", x, g.node("Sigmoid", x)),
                lambda x: g.node("Sub", floats(g, *operand_shape), x),
                lambda x: g.node("Add", x, other()),
            ]
        )(x)
    return x


def across_elementwise(g, x, rank):
    r, x = g.random, stack(g, x, 4, 4)
    first, second = r.sample(range(3), 3), r.sample(range(3), 3)

    def changed(value):
        if is_view:
            return g.node("Reshape", value, g.constant([-1, 2, 2, 4]))
        return g.node("Transpose", value, perm=first if r.random() < 0.9 else second)

    is_view, shape = r.random() < 0.4, r.choice([(), (1,), (4,), (4,), (4, 1), (1, 1, 1, 1)])
    y = _elementwise(g, changed(x), lambda: changed(g.node("Cos", x)), shape)
    if is_view:
        g.node("Reshape", y, g.constant(r.choice([[-1, 4, 4], [-1, 8]])))
    else:
        g.node("Transpose", y, perm=r.choice([second, np.argsort(first).tolist()]))


def transposed_views(g, x, rank):
    r = g.random
    x = g.node("Transpose", stack(g, x, 4, 6), perm=r.choice([[0, 2, 1], [0, 2, 1], [0, 1, 2]]))
    target = r.choice([[0, 2, 3, 4], [0, 24], [0, 6, 2, 2], [0, 1, 6, 4], [-1, 4], [0, 8, 3]])
    x = g.node("Reshape", x, g.constant(target))
    order = r.choice([r.sample(range(len(target)), len(target)), [0, 2, 1, 3]])
    g.node("Transpose", x, perm=order)


def reductions(g, x, rank):
    r, axes, keeps = g.random, g.axes(rank), g.random.randint(0, 1)
    kind = r.choice(["ReduceSum", "ReduceMean", "ReduceMax"])
    if r.random() < 0.3:
        x = g.node("Transpose", fixed(g, x), perm=r.sample(range(3), 3))
        x = g.node("Unsqueeze", x, g.constant([g.axis(4)])) if r.random() < 0.5 else x
        g.node(kind, x, g.constant(g.axes(3)), keepdims=0)
        return
    if r.random() < 0.35:
        x = g.node(kind, fixed(g, x), g.constant([g.axis(3)]), keepdims=keeps)
        g.node(kind, x, g.constant([g.axis(2)]), keepdims=keeps)
        return
    x = g.node(kind, x, g.constant(axes), keepdims=keeps)
    g.node("Squeeze" if keeps else "Unsqueeze", x, g.constant(axes))


def parts(g, x, rank):
    r, x = g.random, stack(g, x, 2, 6)
    cut, axis = r.choice([2, 3, -2]), r.choice([2, -1])

    def joined(*tensors):
        return g.node("Concat", *tensors, axis=r.choice([2, -1, 2, 1]))

    def transposed():
        for part in _split(g, x, r.choice([[2, 4], [2, 2, 2]]), axis):
            order = r.choice([[1, 0, 2], [1, 0, 2], [1, 0, 2], [1, 2, 0], [2, 1, 0]])
            g.node("Neg", g.node("Transpose", part, perm=order))

    def viewed():
        for part in _split(g, x, r.choice([[2, 4], [2, 2, 2]]), axis):
            g.node("Neg", g.node("Reshape", part, g.constant([0, 2, -1, r.choice([2, 2, 2, 1])])))

    r.choice(
        [
            lambda: joined(joined(x, g.node("Neg", x)), x),
            lambda: joined(x, *_split(g, x, [1, 5], axis)[:: r.choice([1, 1, -1])]),
            lambda: _sliced(
                g, joined(x, g.node("Neg", x)), *r.choice([(6, END), (0, 6), (1, 6)]), axis
            ),
            lambda: joined(
                _sliced(g, x, cut, END, axis), _sliced(g, x, 0, r.choice([cut, 3]), axis)
            ),
            lambda: g.node("Concat", *_split(g, x, [1, 1], 1)[::-1], axis=1),
            viewed,
            transposed,
        ]
    )()


def assignment(g, x, rank):
    r, start, count = g.random, g.random.randint(0, 2), g.random.randint(1, 2)
    if r.random() < 0.5:
        x, shape = fixed(g, x), [2, 3, 4][: r.randint(2, 3)]
        ranges = [range(size) for size in shape]
        for axis in r.sample(range(len(shape)), r.choice([1, 1, 1, 2])):
            ranges[axis] = ranges[axis][start:][: count : r.choice([1, 1, 1, -1])]
        indices = g.constant(np.stack(np.meshgrid(*ranges, indexing="ij"), -1))
    else:
        x, zero, one = stack(g, x, 4, 2), g.constant(0), g.constant(1)
        rows = g.node("Range", zero, g.node("Gather", g.node("Shape", x), zero), one)
        rows = g.node("Unsqueeze", _sliced(g, rows, r.choice([0, 0, 1]), END, 0), g.constant([1]))
        columns = g.constant([*range(start, start + count)])
        box = g.node("Shape", g.node("Add", rows, columns))
        lists = [g.node("Expand", each, box) for each in (rows, columns)]
        lists = [g.node("Unsqueeze", each, g.constant([-1])) for each in lists]
        indices = g.node("Concat", *lists, axis=-1)
    g.node("ScatterND", x, indices, g.node("Neg", g.node("GatherND", x, indices)))


def sequences(g, x, rank):
    r, axis = g.random, g.axis(rank)

    def held(kind, *inputs, **attributes):
        return g.node(kind, *inputs, stem="held", **attributes)

    def position():
        return g.constant(r.choice([0, 0, 1, -1]))

    def measured():
        first = g.size(0)
        lengths = g.vector([first, g.node("Sub", g.dim(x, axis), first)])
        return held("SplitToSequence", x, lengths, axis=axis)

    items = r.choice(
        [
            lambda: held("SequenceConstruct", x, g.node("Neg", x)),
            lambda: held("SequenceInsert", held("SequenceEmpty"), x),
            lambda: held("SplitToSequence", x, axis=axis, keepdims=r.randint(0, 1)),
            lambda: held("SplitToSequence", x, g.constant(2), axis=axis),
            measured,
        ]
    )()
    if r.random() < 0.4:
        items = held("SequenceInsert", items, g.node("Cos", x), *[position()][: r.randint(0, 1)])
    if r.random() < 0.2:
        items = held("SequenceErase", items, *[position()][: r.randint(0, 1)])
    if r.random() < 0.6:
        g.node("SequenceAt", items, position())
    else:
        g.node("ConcatFromSequence", items, axis=g.axis(rank), new_axis=r.randint(0, 1))


def optional(g, x, rank):
    held = g.node("Optional", x, stem="held")
    g.node("Where", g.node("OptionalHasElement", held), g.node("OptionalGetElement", held), x)


def one_trip(g, x, rank):
    nodes, result = g.segment(x)
    index, going, state, still, number, item = (g.name("loop") for _ in range(6))
    nodes[0].input[0] = state
    nodes.append(helper.make_node("Not", [going], [still]))
    nodes.append(helper.make_node("Cast", [index], [number], to=TensorProto.FLOAT))
    nodes.append(helper.make_node("Sub", [state, number], [item]))
    declared, count = helper.make_tensor_value_info, g.random.randint(1, 2)
    inputs = [declared(index, 7, []), declared(going, 9, []), declared(state, 1, None)]
    outputs = [declared(still, 9, []), declared(result, 1, None), declared(item, 1, None)]
    body = helper.make_graph(nodes, "body", inputs, outputs[: 1 + count])
    g.node("Loop", g.constant(1), g.constant(True, "bool"), x, body=body, count=count)


def constants(g, x, rank):
    r = g.random
    if r.random() < 0.3:
        weight = np.random.default_rng(0).uniform(-1, 1, (9, 9))
        other = g.constant(weight if r.random() < 0.7 else weight + np.eye(9)[-1], "f4")
        g.node("MatMul", g.node("MatMul", matrix(g, x, 9), g.constant(weight, "f4")), other)
        return
    table, sizes = floats(g, 1, 2, 2, 3), [1, 2, r.randint(1, 6), r.randint(1, 9)]
    modes = {
        "mode": r.choice(["nearest", "nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": r.choice(["half_pixel", "asymmetric", "align_corners"]),
        "nearest_mode": r.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    }
    r.choice(
        [
            lambda: g.node("Resize", table, "", "", g.constant(sizes), **modes),
            lambda: g.node("Resize", table, "", "", g.constant(sizes), **modes),
            lambda: g.node("Resize", table, "", g.constant([1, 1, 1.5, 3], "f4"), **modes),
            lambda: g.node("Softmax", table, axis=g.axis(4)),
            lambda: g.node("LayerNormalization", table, floats(g, 3), floats(g, 3)),
            lambda: g.node("Gemm", floats(g, 2, 2), floats(g, 2, 2), floats(g, 2), transA=1),
        ]
    )()


def repeated_functions(g, x, rank):
    r, kind = g.random, g.random.choice(["Neg", "Relu", "Abs", "Floor"])

    def cast(value, *codes):
        return cast(g.node("Cast", value, to=codes[0]), *codes[1:]) if codes else value

    test = g.node("Less", x, g.constant(1.5, "f4"))
    causal = g.constant(np.reshape([True, False], [2] + [1] * rank), "bool")
    r.choice(
        [
            lambda: g.node(kind, g.node(kind, x)),
            lambda: g.node("CastLike", test, x),
            lambda: g.node("Where", g.node("And", test, causal), floats(g), floats(g)),
            lambda: g.node("Where", g.node("Not", test), x, g.node("Neg", x)),
            lambda: cast(r.choice([x, test]), *r.sample([11, 6, 7, 3, 9], 2), 1),
        ]
    )()


def _arithmetic(g, x, shapes):
    r, kind = g.random, g.random.choice(["Add", "Sub", "Mul", "Div"])
    shape = r.choice(shapes)
    operand = floats(g, *shape, low=0.5) if r.random() < 0.8 else g.constant(np.zeros(shape), "f4")
    is_swapped = kind != "Div" and r.random() < 0.3
    return g.node(kind, *([operand, x] if is_swapped else [x, operand]))


def chains(g, x, rank):
    x = matrix(g, x)
    for _ in range(g.random.randint(2, 4)):
        x = _arithmetic(g, x, [(), (4,), (1, 4), (1, 1, 1)])


def _batch_norm(g, x, channels):
    statistics = [floats(g, channels) for _ in "gbm"] + [floats(g, channels, low=0.1)]
    return g.node("BatchNormalization", x, *statistics, epsilon=g.random.choice([1e-5, 0.1]))


def convolution(g, x, rank):
    r, x, groups = g.random, image(g, x), g.random.randint(1, 2)
    x = _arithmetic(g, x, [(), (2, 1, 1), (3,)]) if r.random() < 0.5 else x
    bias, own = [floats(g, 4)][: r.randint(0, 1)], {"group": groups, "pads": [0, 1, 0, 0]}
    x = r.choice(
        [
            lambda: g.node("Conv", x, floats(g, 4, 2 // groups, 1, 1), *bias, **own),
            lambda: g.node("ConvTranspose", x, floats(g, 2, 4 // groups, 1, 3), *bias, **own),
            lambda: _batch_norm(g, g.node("Concat", x, x, axis=1), 4),
        ]
    )()
    for _ in range(r.randint(1, 2)):
        shapes = [(), (4, 1, 1), (1, 4, 1, 1), (4,)]
        x = _batch_norm(g, x, 4) if r.random() < 0.4 else _arithmetic(g, x, shapes)


def products(g, x, rank):
    r = g.random
    flags = {"transB": r.randint(0, 1), "alpha": r.choice([1.0, 0.5]), "beta": r.choice([1.0, 2.0])}
    has_bias, is_gemm = r.random() < 0.6, r.random() < 0.5

    def product(data):
        if is_gemm:
            return g.node("Gemm", data, floats(g, 4, 4), *[floats(g, 4)][:has_bias], **flags)
        return g.node("MatMul", data, floats(g, 4, 4))

    if r.random() < 0.2:
        x = g.node("Reshape", stack(g, x, 4, 4), g.constant([-1, 2, 2, 4]))
        g.node("Reshape", g.node("MatMul", x, floats(g, 4, 2)), g.constant([-1, 8]))
        return
    if r.random() < 0.6:
        x = matrix(g, x)
        if r.random() < 0.3:
            x, flags["transA"], is_gemm = g.node("Transpose", x, perm=[1, 0]), 1, True
        x = product(x)
        for _ in range(r.randint(1, 2)):
            x = (
                _batch_norm(g, x, 4)
                if r.random() < 0.2
                else _arithmetic(g, x, [(), (4,), (1, 1, 4)])
            )
        return
    x = matrix(g, x) if is_gemm else fixed(g, x)
    for _ in range(3):
        y = g.node("Add", product(x), floats(g, 4)) if has_bias and not is_gemm else product(x)
        g.node("Neg", g.node("Reshape", y, g.constant([-1, 2, 2])))


def spelled_out(g, x, rank):
    """Functions that have an operator of their own in newer opsets."""
    r, x = g.random, stack(g, x)

    def op(kind, *operands):
        names = [each if isinstance(each, str) else g.constant(each, "f4") for each in operands]
        return g.node(kind, *(r.sample(names, 2) if kind in ("Add", "Mul") else names))

    def mean(value):
        return g.node("ReduceMean", value, g.constant([r.choice([-1, -1, -1, 2, 1])]))

    def deviation(value):
        return op("Sqrt", op("Add", mean(op("Pow", value, 2)), 0.01))

    def layer_norm():
        centred = op("Sub", x, mean(x))
        op("Add", op("Mul", op("Div", centred, deviation(centred)), floats(g, 4)), floats(g, 4))

    half = r.choice([0.5, 0.5, 0.5, 0.4])
    r.choice(
        [
            layer_norm,
            lambda: op("Mul", op("Mul", x, op("Reciprocal", deviation(x))), floats(g, 4)),
            lambda: op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, 2**0.5)), 1)), half),
            lambda: op("Div", op("Mul", x, op("Clip", op("Add", x, 3), 0, 12 * half)), 6),
        ]
    )()


def decided_arguments(g, x, rank):
    """A Squeeze without axes, or a Slice up to a computed end."""
    if g.random.random() < 0.5:
        g.node("Squeeze", g.node("Neg", g.node("Unsqueeze", fixed(g, x), g.constant([0]))))
    else:
        g.node("Slice", x, g.constant([1]), g.dim(x, 0), g.constant([0]))


PATTERNS = [
    decided_arguments, spelled_out,
    padded_window, padded_window, padded_window, across_elementwise, across_elementwise,
    transposed_views, transposed_views, reductions, reductions, parts, parts, parts, assignment,
    assignment, sequences, sequences, sequences, optional, one_trip, constants, constants,
    repeated_functions, repeated_functions, chains, convolution, convolution, products, products,
    products, spelled_out, spelled_out, spelled_out,
]  # fmt: skip
