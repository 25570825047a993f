"""The time of small, frequent operations, each beside a comparable one in the same run.

python -m benchmarks.overheads
"""

import resource
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
from onnx import helper

import symshape as ss
from benchmarks.timing import seconds

LLAMA = Path(__file__).parents[1] / "tests" / "data" / "models" / "llama-80l-ts.onnx"
ROUNDS = 7
Timer = Callable[[], float]


def timer(work: Callable[[], object], count: int) -> Timer:
    return lambda: seconds(work) / count


def arithmetic(count: int = 2000) -> tuple[Timer, Timer]:
    """Each round has new dims, and each formula another `i`, so no cache can answer."""
    from jax import export

    def build(a: object, b: object) -> None:
        for i in range(count):
            ((a + i) // 7) * b + 3 * a

    def ours() -> None:
        engine = ss.SymbolEngine()
        build(engine.dim("a"), engine.dim("b"))

    return timer(ours, count), timer(lambda: build(*export.symbolic_shape("a, b")), count)


def update_and_read(count: int = 5000) -> tuple[Timer, Timer]:
    engine = ss.from_onnx(LLAMA)
    program, name, length = engine.compile(), engine.outputs[1].name, engine.outputs[1].shape[2]

    def updates() -> None:
        for past in range(count):
            engine.update(batch=2, seq=3, past=past % 50, total=past % 50 + 3)
            assert length.value == past % 50 + 3

    def calls() -> None:
        for past in range(count):
            shapes = program(batch=2, seq=3, past=past % 50, total=past % 50 + 3)
            assert shapes[name][2] == past % 50 + 3

    return timer(updates, count), timer(calls, count)


class Idle:
    """Takes the same arguments as a program, and does nothing."""

    def __call__(self, inputs: object = None, /, **dims: object) -> None:
        pass


def call_and_read(inner: bool, count: int = 20_000) -> tuple[Timer, Timer]:
    """Read an output's shape, or an `inner` tensor's. No request comes twice in a round."""
    engine = ss.from_onnx(LLAMA)
    program, idle = engine.compile(), Idle()
    name = "t1185" if inner else engine.outputs[1].name
    requests = [
        {"batch": 1 + i % 7, "seq": 1 + i % 13, "past": i, "total": i + 1 + i % 13}
        for i in range(count)
    ]

    def calls() -> None:
        for dims in requests:
            program(**dims)[name]

    def idle_calls() -> None:
        for dims in requests:
            idle(**dims)

    return timer(calls, count), timer(idle_calls, count)


def nodes(count: int = 5000) -> tuple[Timer, Timer]:
    chain = [([f"v{i}", "w"], [f"v{i + 1}"]) for i in range(count)]
    inputs = {"v0": ["n", 8], "w": [8, 8]}
    graph = helper.make_graph(
        [helper.make_node("MatMul", *node) for node in chain],
        "chain",
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_empty_tensor_value_info(f"v{count}")],
    )
    model = helper.make_model(graph)

    def by_builder() -> None:
        builder = ss.GraphBuilder()
        for name, shape in inputs.items():
            builder.input(name, shape)
        for operands, results in chain:
            builder.node("matmul", operands, results)

    return timer(by_builder, count), timer(lambda: ss.from_onnx(model), count)


def process(*arguments: str) -> Timer:
    def child_seconds() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return child_seconds


def main() -> None:
    numpy = process("-c", "import numpy")
    first_use = "import symshape as ss; ss.tensor('x', 'n, 4').reshape(-1)"
    rows = {
        ("`((a + i)//7)*b + 3*a` on symbols", "JAX's symbolic dims"): arithmetic(),
        ("A program's call, and an output's shape", "an idle `__call__`"): call_and_read(False),
        ("The same with an inner tensor's shape", "an idle `__call__`"): call_and_read(True),
        ("`engine.update` and one read", "a program's call and one read"): update_and_read(),
        ("A node by `GraphBuilder.node`", "a node from ONNX"): nodes(),
        ("`import symshape`", "`import numpy`"): (process("-c", "import symshape"), numpy),
        ("`symshape --help`", "`import numpy`"): (process("-m", "symshape", "--help"), numpy),
        ("The import and a first reshape", "`import numpy`"): (process("-c", first_use), numpy),
    }
    print("| Work | Its time | Beside | Its time | Ratio |\n|---|---|---|---|---|")
    for (work, peer), timers in rows.items():
        rounds = [[measure() for measure in timers] for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        unit, scale = ("ms", 1e3) if ours > 1e-3 else ("µs", 1e6)
        times = [f"{each * scale:.3g} {unit}" for each in (ours, theirs)]
        print(f"| {work} | {times[0]} | {peer} | {times[1]} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
