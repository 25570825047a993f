"""What an output really reads, found by changing its inputs, and random models to ask that of."""

import itertools
import random

import numpy as np
import onnx

import symshape as ss
from tests.oracles.sessions import new_session

HUGE = 1e6


def parse(text, opset=21, **weights):
    """A model from ONNX's text form, with positive weights of these shapes."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "my": 1]>'
    model, rng = onnx.parser.parse_model(f"{header} {text}"), np.random.default_rng(0)
    for name, shape in weights.items():
        is_array = isinstance(shape, np.ndarray)
        array = shape if is_array else rng.uniform(0.1, 0.3, shape).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def data(*shape):
    return np.random.default_rng(1).uniform(0.5, 1, shape).astype("f4")


def runner(model):
    """A function from feeds to the list of outputs, for a model or its path."""
    session = new_session(model)
    return lambda feeds: session.run(None, feeds)


def spans(region):
    """A region as `(start, stop)` for each axis at the last update, or None if it is empty."""
    if region is None:
        return None
    ends = [[e if isinstance(e, int) else e.value for e in (s.start, s.stop)] for s in region]
    return None if any(start >= stop for start, stop in ends) else [*map(tuple, ends)]


def really_read(run, feeds, name, index):
    """The least box of an input on which `run(feeds)[index]` depends, as `spans` gives it."""
    x, before, found = feeds[name], run(feeds)[index], []
    for axis, size in enumerate(x.shape):
        hits = []
        for position in range(size):
            changed = x.copy()
            row = np.moveaxis(changed, axis, 0)[position : position + 1]
            row += HUGE * np.random.default_rng(position).uniform(1, 2, row.shape).astype(x.dtype)
            if not np.array_equal(run(feeds | {name: changed})[index], before):
                hits.append(position)
        if not hits:
            return None
        found.append((hits[0], hits[-1] + 1))
    return found


def scrambled_outside(feeds, regions):
    """The feeds with every element changed that the regions say is not read."""
    changed = {}
    for name, x in feeds.items():
        changed[name] = np.asarray(x + np.asarray(100, x.dtype))
        if (box := spans(regions.get(name))) is not None:
            inside = tuple(itertools.starmap(slice, box))
            changed[name][inside] = x[inside]
    return changed


def random_index(rng, shape):
    """A basic index that selects something, spelled in any of the ways that NumPy takes."""
    index = []
    for size in shape:
        start = rng.randrange(size)
        stop = rng.randint(start + 1, min(size, start + 4))
        index.append(rng.choice([
            slice(None), start, start - size, slice(start, stop), slice(start - size, None),
            slice(None, stop), slice(start, stop), slice(start, stop - size or None),
        ]))  # fmt: skip
    return tuple(index)


def check_regions(engine, output, run, feeds, exact=True, count=6):
    """Compare the regions of random parts of an output with what `run` reads for them."""
    rng, shape = random.Random(0), run(feeds).shape
    corners = [(slice(0, 1),) * len(shape), (slice(-1, None),) * len(shape)]
    for index in [*corners, *(random_index(rng, shape) for _ in range(count))]:
        regions = ss.input_regions(output, index)
        engine.update(**{name: x.shape for name, x in feeds.items()})
        np.testing.assert_array_equal(
            run(scrambled_outside(feeds, regions))[index], run(feeds)[index], f"{index} {regions}"
        )
        for name in feeds if exact else ():
            assert spans(regions.get(name)) == really_read(run, feeds, name, index), (index, name)


# Small models of the usual kinds


def vocoder():
    return parse(
        """g (float[batch,4,frames] x) => (float[batch,1,samples] y) {
        a = Conv<pads=[3,3]>(x, pre)  b = LeakyRelu(a)
        c = ConvTranspose<strides=[4], pads=[2,2]>(b, up)
        d = Conv<dilations=[3], pads=[3,3]>(c, res)  e = Add(c, d)
        y = Conv<pads=[1,1]>(e, post) }""",
        pre=(4, 4, 7), up=(4, 4, 8), res=(4, 4, 3), post=(1, 4, 3),
    )  # fmt: skip


def unet():
    return parse(
        """g (float[batch,2,height,width] x) => (float[batch,1,height,width] y)
        <float[4] twice = {1,1,2,2}> {
        a = Conv<pads=[1,1,1,1]>(x, first)
        b = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)
        c = Conv<pads=[1,1,1,1]>(b, middle)  d = Resize(c, "", twice)
        e = Concat<axis=1>(a, d)  y = Conv<pads=[1,1,1,1]>(e, last) }""",
        first=(2, 2, 3, 3), middle=(2, 2, 3, 3), last=(1, 4, 3, 3),
    )  # fmt: skip


def causal():
    return parse(
        """g (float[batch,2,time] x) => (float[batch,2,steps] y)
        <int64[6] left = {0,0,4,0,0,0}> {
        p = Pad(x, left)  a = Conv<dilations=[2]>(p, w)  b = Relu(a)
        y = Conv<strides=[2], pads=[2,0]>(b, w) }""",
        w=(2, 2, 3),
    )


def decoder():
    """Attention mixes the tokens; the layers after it take each by itself."""
    return parse(
        """g (float[batch,seq,8] x) => (float[batch,seq,500] y)
        <int64[4] split = {0,0,2,4}, int64[3] join = {0,0,8}> {
        q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm=[0,2,1,3]>(q1)
        k = Transpose<perm=[0,2,3,1]>(q1)
        [scores] s = MatMul(q, k)  [weights] p = Softmax(s)  [mix] c0 = MatMul(p, q)
        c1 = Transpose<perm=[0,2,1,3]>(c0)  c = Reshape(c1, join)  hidden = Add(c, x)
        u = MatMul(hidden, up)  v = Relu(u)  y = MatMul(v, head) }""",
        wq=(8, 8), up=(8, 32), head=(32, 500),
    )  # fmt: skip


# Random models on images of shape (batch, 2, height, width)


class _Builder:
    def __init__(self, rng):
        self.rng, self.lines, self.weights = rng, [], {}

    def add(self, call):
        self.lines.append(f"t{len(self.lines)} = {call}")
        return f"t{len(self.lines) - 1}"

    def weight(self, shape):
        self.weights[name := f"w{len(self.weights)}"] = shape
        return name

    def ints(self, *values):
        return self.weight(np.array(values, "int64"))

    def pick(self, *choices, count=2):
        return [self.rng.choice(choices) for _ in range(count)]

    def conv(self, x):
        kernel, group = self.pick(1, 2, 3), self.rng.choice([1, 2])
        padding = f"pads={self.pick(0, 1, 2, count=4)}, dilations={self.pick(1, 1, 2)}"
        if self.rng.random() < 0.3:
            kernel = self.pick(2, 3, 4)
            padding = f'auto_pad="SAME_{self.rng.choice(["UPPER", "LOWER"])}"'
        weight = self.weight((2, 2 // group, *kernel))
        return self.add(
            f"Conv<{padding}, strides={self.pick(1, 1, 2)}, group={group}>({x}, {weight})"
        )

    def conv_transpose(self, x):
        attrs = f"strides={self.pick(1, 2, 3)}, pads={self.pick(0, 1, count=4)}"
        return self.add(f"ConvTranspose<{attrs}>({x}, {self.weight((2, 2, *self.pick(3, 4)))})")

    def pool(self, x):
        attrs = f"kernel_shape={self.pick(2, 3)}, strides={self.pick(1, 2)}"
        attrs += f", pads={self.pick(0, 1, count=4)}, ceil_mode={self.rng.randrange(2)}"
        return self.add(f"{self.rng.choice(['MaxPool', 'AveragePool'])}<{attrs}>({x})")

    def pad(self, x):
        mode = self.rng.choice(["constant", "constant", "edge", "reflect", "wrap"])
        pads = self.ints(0, 0, *self.pick(0, 1, 2), 0, 0, *self.pick(0, 1, 2))
        return self.add(f'Pad<mode="{mode}">({x}, {pads})')

    def slice(self, x):
        ends = [self.pick(0, 1, 2), self.pick(-1, -2, 2**62), [2, 3], self.pick(1, 1, 2)]
        return self.add(f"Slice({x}, {', '.join(self.ints(*end) for end in ends)})")

    def resize(self, x):
        mode = self.rng.choice(["nearest", "linear", "cubic"])
        transform = self.rng.choice(["half_pixel", "asymmetric", "half_pixel", "align_corners"])
        scales = self.weight(np.array([1, 1, *self.pick(0.5, 2, 2, 1)], "f4"))
        attrs = f'mode="{mode}", coordinate_transformation_mode="{transform}"'
        return self.add(f'Resize<{attrs}>({x}, "", {scales})')

    def residual(self, x):
        inner = self.add(f"Conv<pads=[2,1,0,1]>({x}, {self.weight((2, 2, 3, 3))})")
        return self.add(f"Add({x}, {self.add(f'Tanh({inner})')})")

    def skip(self, x):
        padded = self.add(f"Pad({x}, {self.ints(0, 0, 2, 0, 0, 0, 0, 2)})")
        inner = self.add(f"MaxPool<kernel_shape=[3,3]>({padded})")
        joined = self.add(f"Concat<axis=1>({inner}, {x})")
        return self.add(f"Conv({joined}, {self.weight((2, 4, 1, 1))})")

    def linear(self, x):
        """A matrix product over the channels, on rows that merge all other axes."""
        last = self.add(f"Transpose<perm=[0,2,3,1]>({x})")
        rows = self.add(f"Reshape({last}, {self.ints(-1, 2)})")
        product = self.add(f"MatMul({rows}, {self.weight((2, 2))})")
        back = self.add(f"Reshape({product}, {self.add(f'Shape({last})')})")
        return self.add(f"Transpose<perm=[0,3,1,2]>({back})")

    def shuffle(self, x):
        wide = self.add(f"Conv({x}, {self.weight((8, 2, 1, 1))})")
        return self.add(
            f'DepthToSpace<blocksize=2, mode="{self.rng.choice(["DCR", "CRD"])}">({wide})'
        )

    def ones(self, x):
        """The count of real pixels in each window, as a partial convolution takes it."""
        ones = self.add(f"ConstantOfShape<value=float[1] {{1}}>({self.add(f'Shape({x})')})")
        count = self.add(f"Conv<pads=[1,1,1,1]>({ones}, {self.weight((2, 2, 3, 3))})")
        return self.add(f"Div({x}, {count})")

    def mixing(self, x):
        axis = self.rng.randrange(4)
        scalar = self.weight(np.array(axis, "int64"))
        shape = self.add(f"Shape({x})")
        size = self.add(f"Cast<to=1>({self.add(f'Gather({shape}, {scalar})')})")
        flip = ", ".join(self.ints(n) for n in (-1, -(2**62), axis, -1))
        mean = self.add(f"ReduceMean({x}, {self.ints(axis)})")
        return self.add(self.rng.choice([
            f"Softmax<axis={axis}>({x})", f"CumSum({x}, {scalar})", f"Div({x}, {size})",
            f"Sub({x}, {mean})", f"Slice({x}, {flip})", f"Trilu({x})",
            f"Concat<axis={self.rng.choice([0, 2, 3])}>({x}, {x})",
        ]))  # fmt: skip


_LAYERS = "conv conv conv_transpose pool pad slice resize residual skip linear shuffle ones mixing"


def random_model(seed):
    builder, x = _Builder(random.Random(seed)), "x"
    for _ in range(builder.rng.randint(2, 5)):
        x = getattr(builder, builder.rng.choice(_LAYERS.split()))(x)
    body = "  ".join([*builder.lines, f"y = Identity({x})"])
    return parse(
        f"g (float[batch,2,height,width] x) => (float[?,?,?,?] y) {{ {body} }}", **builder.weights
    )
