"""A small tensor compiler. It removes a node, fuses, tiles, and prints a C kernel with its grid.

Each decision rests on a proof for all legal sizes, so the kernel serves every request.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import symshape as ss

TILE = 8
ELEMENTWISE = {
    "numpy::add": "({} + {})",
    "numpy::multiply": "({} * {})",
    "numpy::tanh": "tanhf({})",
}


@dataclass
class Kernel:
    """C source, and the number of blocks to launch it with."""

    source: str
    grid: ss.IntSymbol


def model(x: ss.Tensor, y: ss.Tensor) -> ss.Tensor:
    """As a user might write it: with a detour that only an even width can take."""
    pairs = x.reshape(x.shape[0], -1, 2)
    xp = x.__array_namespace__()
    result: ss.Tensor = xp.tanh(pairs.reshape(x.shape) * y) + x
    return result


def remove_round_trips(engine: ss.SymbolEngine) -> None:
    """Reshapes that end at the shape from which they began do nothing."""
    for operation in engine.operations:
        if operation.name == "numpy::reshape":
            source = result = operation.outputs[0]
            while source.operation and source.operation.name == "numpy::reshape":
                source = source.operation.inputs[0]
            if source.shape.equals(result.shape):
                engine.replace(result, source)
    engine.prune()


def fused(tensor: ss.Tensor, shape: ss.ListSymbol[ss.IntSymbol]) -> str:
    """One C expression for element `i`. Operators share a loop if their shapes are proven equal."""
    if not tensor.shape.equals(shape):
        raise NotImplementedError(f"{tensor} may need broadcasting to {shape}")
    operation = tensor.operation
    if operation is None:
        return f"{tensor.name}[i]"
    return ELEMENTWISE[operation.name].format(*(fused(x, shape) for x in operation.inputs))


def tiled_loop(engine: ss.SymbolEngine, count: ss.IntSymbol, grid: ss.IntSymbol) -> Iterator[str]:
    """The head of one block's loop. The indices are dims only inside the scope."""
    with engine.scope():
        block, lane = engine.dim("block"), engine.dim("lane", max=TILE - 1)
        engine.assume(block < grid)
        index = block * TILE + lane
        yield f"    for (int64_t lane = 0; lane < {TILE}; lane++) {{"
        yield f"        int64_t i = {index.to_c()};"
        if not engine.prove(index < count):
            yield f"        if (i >= {count.to_c()}) return;"


def compile_kernel(engine: ss.SymbolEngine) -> Kernel:
    remove_round_trips(engine)
    (output,) = engine.outputs
    count = math.prod(output.shape[1:], start=output.shape[0])
    grid = (count + TILE - 1) // TILE
    sizes = "".join(f", int64_t {dim}" for dim in engine.dims)
    pointers = "".join(f"const float *{tensor.name}, " for tensor in engine.inputs)
    lines = [
        "#include <math.h>",
        "#include <stdint.h>",
        f"int64_t grid({sizes.removeprefix(', ')}) {{ return {grid.to_c()}; }}",
        f"void kernel({pointers}float *out, int64_t block{sizes}) {{",
        *tiled_loop(engine, count, grid),
        f"        out[i] = {fused(output, output.shape)};",
        "    }",
        "}",
    ]
    return Kernel("\n".join(lines) + "\n", grid)


def traced(columns_divide_by: int = 1) -> ss.SymbolEngine:
    engine = ss.SymbolEngine()
    shape = engine.dim("rows"), engine.dim("columns", divisor=columns_divide_by)
    engine.mark_outputs(model(engine.tensor("x", shape), engine.tensor("y", shape)))
    return engine


if __name__ == "__main__":
    engine = traced()
    print("// as written, it needs:", *engine.constraints)
    kernel = compile_kernel(engine)
    print("// compiled, it needs:", ", ".join(map(str, engine.constraints)) or "nothing")
    print(kernel.source)
    blocks = engine.compile(kernel.grid)({"x": np.ones((3, 5))})[kernel.grid]
    print(f"// a 3 by 5 request takes {blocks} blocks")
