"""Stream a vocoder's audio in pieces, with the overlap that its layers really need."""

import numpy as np
import onnx
import onnxruntime

import symshape as ss

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    vocoder (float[batch, 8, frames] mel) => (float[batch, 1, samples] audio) {
        hidden = Conv<pads=[3, 3]>(mel, first)
        active = LeakyRelu(hidden)
        fine = ConvTranspose<strides=[16], pads=[8, 8]>(active, up)
        wave = Conv<dilations=[3], pads=[9, 9]>(fine, last)
        audio = Tanh(wave)
    }""")
random = np.random.default_rng(0)
for name, shape in {"first": (8, 8, 7), "up": (8, 4, 32), "last": (1, 4, 7)}.items():
    weight = random.normal(0, 0.1, shape).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
session = onnxruntime.InferenceSession(model.SerializeToString())

plan = ss.plan_pieces(ss.from_onnx(model), frames=32)
print(plan)

feeds = {"mel": random.random((1, 8, 100), "float32")}
parts = []
for [audio] in plan.stream(lambda piece: session.run(None, piece), feeds):
    print(f"{audio.shape[-1]} more samples are ready to play")
    parts.append(audio)

[whole] = session.run(None, feeds)
np.testing.assert_allclose(np.concatenate(parts, axis=-1), whole, atol=1e-5)
