"""Infer a small Llama with a KV cache once, then get its shapes for several requests."""

from pathlib import Path

import symshape as ss

engine = ss.from_onnx(Path(__file__).with_name("decoder.onnx"))
logits, keys = engine.outputs[:2]
program = engine.compile()

requests = {
    "a prompt": {"batch": 1, "seq": 12, "past": 0, "total": 12},
    "the next token": {"batch": 1, "seq": 1, "past": 12, "total": 13},
    "a batch, far along": {"batch": 8, "seq": 1, "past": 2047, "total": 2048},
    "a mask too short": {"batch": 1, "seq": 1, "past": 12, "total": 12},
}
print(f"logits are {logits.shape}, and the new keys {keys.shape}")
for title, dims in requests.items():
    print(f"\n{title}: {', '.join(f'{name}={size}' for name, size in dims.items())}")
    try:
        shapes = program(**dims)
    except ss.ShapeError as error:
        print(f"  refused: {error}")
    else:
        print(f"  logits {shapes[logits.name]}, keys {shapes[keys.name]}")
