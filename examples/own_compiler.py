"""symshape inside another compiler: walk its IR once, then size its buffers for each request."""

import math
from typing import NamedTuple

import symshape as ss


class Instruction(NamedTuple):
    result: str
    opcode: str
    operands: tuple[str, ...]


INPUTS = {"tokens": "float16[batch, seq, 64]", "cache": "float16[batch, past, 128]"}
PROGRAM = [
    Instruction("wide", "dot", ("tokens", "weights")),
    Instruction("gated", "gate", ("wide",)),
    Instruction("history", "append", ("cache", "gated")),
    Instruction("pooled", "pool_pairs", ("history",)),
]

builder = ss.GraphBuilder()
engine = builder.engine


# An opcode's rule is a built-in one, or a few lines of arithmetic on dims.
@engine.rule
def dot(op, a, b):
    return ss.rules["matmul"](op, a, b)


@engine.rule
def append(op, cache, new):
    return ss.rules["concat"](op, [cache, new], axis=1)


@engine.rule
def gate(op, x):
    *rest, width = x.shape
    op.require(ss.equal(width % 2, 0), "a gate halves the last dim")
    return ss.TensorType([*rest, width // 2], x.dtype)


@engine.rule
def pool_pairs(op, x):
    batch, length, width = op.ranked(x, 3)
    op.require(length >= 2, "there is no pair to pool")
    return ss.TensorType([batch, length // 2, width], x.dtype)


# Compile time: each of the IR's values gets a symbolic shape, under the IR's own name.
for name, shape in INPUTS.items():
    builder.input(name, shape)
builder.constant("weights", ss.TensorType([64, 256], "float16"))
for result, opcode, operands in PROGRAM:
    builder.node(opcode, operands, result)
    print(f"{result:8} = {opcode}({', '.join(operands)}): {engine.tensors[result].shape}")
builder.output("pooled")
print("needs:", ", ".join(map(str, engine.constraints)))
print("cache key:", ss.fingerprint(engine, names=True)[:16])
shapes_for = engine.compile()

# Run time: one call gives every buffer's shape, or refuses the request.
for tokens, cache in [
    ((2, 7, 64), (2, 0, 128)),
    ((2, 1, 64), (2, 7, 128)),
    ((2, 1, 64), (2, 0, 128)),
]:
    print(f"\ntokens {tokens}, cache {cache}")
    try:
        shapes = shapes_for({"tokens": tokens, "cache": cache})
    except ss.ShapeError as error:
        print(f"  refused: {error}")
        continue
    for result, _, _ in PROGRAM:
        shape = shapes[result]
        nbytes = math.prod(shape) * engine.tensors[result].itemsize
        print(f"  {result:8} {shape!s:13} {nbytes:5} bytes")
