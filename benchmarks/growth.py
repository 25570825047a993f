"""How time and memory grow with the size of a graph. Ten times the size may cost 15 times as much.

python -m benchmarks.growth [--commands | --memory] [family ...]
"""

from __future__ import annotations

import argparse
import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout, suppress
from io import StringIO
from tempfile import TemporaryDirectory

import onnx

import symshape as ss
from symshape import cli

ALLOWED_GROWTH = 15
IMAGE = "float[b,1,h,w] x0"


def model(inputs: str, lines: list[str], output: str, constants: str = "") -> onnx.ModelProto:
    header = '<ir_version: 10, opset_import: ["": 21]>'
    body = "\n".join(lines)
    stored = f"<{constants}>" if constants else ""
    return onnx.parser.parse_model(
        f"{header} g ({inputs}) => (float[] {output}) {stored} {{{body}}}"
    )


def chain(size: int, step: str, constants: str = "") -> onnx.ModelProto:
    """`step` applied again and again. In it, @ is the tensor before, and $ the one after."""
    lines = [step.replace("@", f"x{i}").replace("$", f"x{i + 1}") for i in range(size)]
    return model(IMAGE, lines, f"x{size}", constants)


def pyramid(size: int) -> onnx.ModelProto:
    """A U-Net: each level is joined with the one below it, scaled up."""
    lines = [f"x{i + 1} = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x{i})" for i in range(size)]
    lines.append(f"u{size} = Identity(x{size})")
    for i in reversed(range(size)):
        lines += [f'r{i} = Resize(u{i + 1}, "", twice)', f"u{i} = Concat<axis=1>(r{i}, x{i})"]
    return model(IMAGE, lines, "u0", "float[4] twice={1,1,2,2}")


def many_inputs(size: int) -> str:
    return ", ".join(["float[b,4] x0", *(f"float[d{i},4] x{i}" for i in range(1, size))])


def broadcasts(size: int) -> onnx.ModelProto:
    """A sum of inputs that each have a dim of their own."""
    lines = ["s0 = Identity(x0)", *(f"s{i} = Add(s{i - 1}, x{i})" for i in range(1, size))]
    return model(many_inputs(size), lines, f"s{size - 1}")


def dims(size: int) -> onnx.ModelProto:
    """Inputs that each have a dim of their own, reshaped and joined."""
    step = "s# = Shape<end=1>(x#)\n t# = Concat<axis=0>(s#, k)\n r# = Reshape(x#, t#)"
    lines = [step.replace("#", str(i)) for i in range(size)]
    lines.append(f"y = Concat<axis=0>({', '.join(f'r{i}' for i in range(size))})")
    return model(many_inputs(size), lines, "y", "int64[2] k={2,2}")


def joined(size: int) -> onnx.ModelProto:
    """One Concat of inputs that each have a dim of their own."""
    inputs = ", ".join(f"x{i}" for i in range(size))
    return model(many_inputs(size), [f"y = Concat<axis=0>({inputs})"], "y")


def tied(size: int) -> onnx.ModelProto:
    """Each input is cut to the length of the next and added to it, so it cannot be the shorter."""
    step = """s# = Shape<end=1>(x$)\n i# = Squeeze(s#)\n r# = Range(first, i#, step)
        g# = Gather(x#, r#)\n y$ = Add(g#, x$)"""
    lines = [step.replace("#", str(i)).replace("$", str(i + 1)) for i in range(size - 1)]
    return model(many_inputs(size), lines, f"y{size - 1}", "int64 first={0}, int64 step={1}")


def branch(output: str, condition: str, then: str, otherwise: str) -> str:
    """An If whose branches are one operation each."""
    return f"""{output} = If({condition}) <
        then_branch = p () => (float[] {output}a) {{{output}a = {then}}},
        else_branch = q () => (float[] {output}b) {{{output}b = {otherwise}}}>"""


def flags(size: int) -> str:
    return "".join(f", bool c{i}" for i in range(size))


def ifs(size: int, condition: str, more_inputs: str = "") -> onnx.ModelProto:
    """A chain of Ifs that each may append the input. `condition` makes c# for If number #."""
    lines = []
    for i in range(size):
        lines.append(condition.replace("#", str(i)))
        lines.append(branch(f"x{i + 1}", f"c{i}", f"Concat<axis=0>(x{i}, x0)", f"Relu(x{i})"))
    return model(f"float[b,4] x0{more_inputs}", lines, f"x{size}")


def side_by_side(size: int) -> onnx.ModelProto:
    """Ifs that share nothing. Each needs two rows of its input on one side."""
    lines = [branch(f"y{i}", f"c{i}", f"Gather(x{i}, second)", f"Relu(x{i})") for i in range(size)]
    return model(many_inputs(size) + flags(size), lines, f"y{size - 1}", "int64[1] second={1}")


def squeezes(size: int) -> onnx.ModelProto:
    """Ifs that each drop an axis if its size is 1, as TorchScript exports `squeeze`."""
    lines = []
    for i in range(size):
        lines.append(f"s{i} = Shape<end=1>(x{i})\n c{i} = Equal(s{i}, one)")
        lines.append(branch(f"y{i}", f"c{i}", f"Squeeze(x{i}, zero)", f"Identity(x{i})"))
    return model(many_inputs(size), lines, f"y{size - 1}", ENDS)


def nested(size: int, step: str) -> onnx.ModelProto:
    """Ifs inside one another, each on a flag of its own. `step` is as for `chain`."""
    inner = f"y{size} = Identity(x{size})"
    for i in reversed(range(size)):
        first = step.replace("@", f"x{i}").replace("$", f"x{i + 1}")
        then = f"t{i} () => (float[] y{i + 1}) {{{first}\n{inner}}}"
        otherwise = f"e{i} () => (float[] z{i}) {{z{i} = Identity(x{i})}}"
        inner = f"y{i} = If<then_branch = {then}, else_branch = {otherwise}>(c{i})"
    return model(IMAGE + flags(size), [inner], "y0")


def branches(size: int) -> onnx.ModelProto:
    """Ifs inside one another. Each drops a row if there are more than a few."""
    inner = f"y{size} = Identity(x{size})"
    for i in reversed(range(size)):
        then = f"t{i} () => (float[] y{i + 1}) {{x{i + 1} = Slice(x{i}, one, far, axis)\n{inner}}}"
        otherwise = f"e{i} () => (float[] z{i}) {{z{i} = Identity(x{i})}}"
        inner = f"""s{i} = Shape<start=2, end=3>(x{i})
            c{i} = Greater(s{i}, axis)
            y{i} = If<then_branch = {then}, else_branch = {otherwise}>(c{i})"""
    return model(IMAGE, [inner], "y0", ENDS)


ENDS = """int64[1] zero={0}, int64[1] one={1}, int64[1] last={-1}, int64[1] axis={2},
    int64[1] far={9223372036854775807}, int64[8] pads={0,0,1,0,0,0,1,0}"""
CEIL_POOL = "$ = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(@)"
CROP_AND_PAD = "c$ = Slice(@, one, last, axis)\n $ = Pad(c$, pads)"
REPEAT_A_ROW = "c$ = Slice(@, zero, one, axis)\n $ = Concat<axis=2>(@, c$)"
DOWN_AND_UP = 'c$ = Resize(@, "", half)\n $ = Resize(c$, "", twice)'
ON_A_DIM = """s# = Shape<end=1>(x0)\n k# = Constant<value = int64[1] {#}>()
    c# = Greater(s#, k#)"""
ON_DATA = "m# = ReduceMax<keepdims=0>(x#)\n c# = Cast<to=9>(m#)"
SCALES = "float[4] half={1,1,0.5,0.5}, float[4] twice={1,1,2,2}, float[4] odd={1,1,1.1,0.9}"

# Each family with its smaller size. The larger is ten times that.
FAMILIES: dict[str, tuple[Callable[[int], onnx.ModelProto], int]] = {
    "pyramid": (pyramid, 2),
    "dims": (dims, 20),
    "broadcasts": (broadcasts, 60),
    "pools": (lambda size: chain(size, CEIL_POOL), 3),
    "slices": (lambda size: chain(size, "$ = Slice(@, one, last, axis)", ENDS), 10),
    "pads": (lambda size: chain(size, CROP_AND_PAD, ENDS), 10),
    "appends": (lambda size: chain(size, REPEAT_A_ROW, ENDS), 10),
    "resizes": (lambda size: chain(size, DOWN_AND_UP, SCALES), 10),
    "rescales": (lambda size: chain(size, '$ = Resize(@, "", odd)', SCALES), 2),
    "joined": (joined, 60),
    "tied": (tied, 60),
    "ifs-on-flags": (lambda size: ifs(size, "", flags(size)), 15),
    "ifs-on-one-flag": (lambda size: ifs(size, "c# = Identity(c)", ", bool c"), 15),
    "ifs-on-a-dim": (lambda size: ifs(size, ON_A_DIM), 15),
    "ifs-on-data": (lambda size: ifs(size, ON_DATA), 15),
    "ifs-side-by-side": (side_by_side, 15),
    "ifs-of-two-ranks": (squeezes, 15),
    "nested": (lambda size: nested(size, "$ = Concat<axis=2>(@, x0)"), 3),
    "nested-on-a-dim": (branches, 3),
    "nested-constraints": (lambda size: nested(size, "$ = MaxPool<kernel_shape=[2,2]>(@)"), 3),
}


def stages(source: onnx.ModelProto) -> Iterator[str]:
    """Do one stage after another, and name each when it is done."""
    engine = ss.from_onnx(source)
    yield "build"
    program = engine.compile()
    yield "compile"
    # An empty batch breaks an assumption where one was made, and then the graph is replayed.
    sizes = dict.fromkeys(engine.dims, 0) | {"h": 2**20, "w": 2**20}
    program(**{name: sizes[name] for name in engine.dims})
    yield "replay"
    [str(constraint) for constraint in engine.constraints]
    yield "constraints"
    with suppress(ss.LimitError):  # The peak of hundreds of dims may be too long for a formula.
        ss.plan_memory(engine).peak_terms  # noqa: B018
    yield "plan"
    ss.simplify_onnx(source)
    yield "simplify"


def seconds(source: onnx.ModelProto) -> dict[str, float]:
    costs, start = {}, time.process_time()
    for stage in stages(source):
        costs[stage], start = time.process_time() - start, time.process_time()
    return costs


# Each command's words, without the model's path. OUT is a file to write, Y is the model's output,
# and SELF is the model's path again.
COMMANDS = {
    "infer": "infer",
    "-o": "infer -o OUT",
    "--json": "infer --json",
    "--all": "infer --all",
    "why": "why Y",
    "sizes": "sizes b 1 20",
    "solve": "solve Y:0=1200",
    "memory": "memory",
    "--budget": "memory --budget 1GiB --dim b",
    "emit": "emit",
    "emit C": "emit --language c",
    "emit --memory": "emit --memory",
    "simplify": "simplify -o OUT",
    "verify": "verify",
    "view": "view -o OUT",
    "check": "check",
    "--accepts": "check --accepts b<=64",
    "--against": "check --against SELF",
    "regions": "regions",
}


def run_command(name: str, source: onnx.ModelProto) -> int:
    """The exit status of a command, which may refuse the request but may not fail or give up."""
    with TemporaryDirectory() as folder:
        onnx.save(source, path := f"{folder}/model.onnx")
        command, *words = COMMANDS[name].replace("Y", source.graph.output[0].name).split()
        paths = {"OUT": f"{folder}/out.{'html' if command == 'view' else 'onnx'}", "SELF": path}
        words = [paths.get(word, word) for word in words]
        with redirect_stdout(StringIO()), redirect_stderr(errors := StringIO()):
            status = cli.main([command, path, *words])
    if "internal error" in errors.getvalue() or "gave up" in errors.getvalue():
        raise RuntimeError(f"{name}: {errors.getvalue()}")
    return status


def command_seconds(source: onnx.ModelProto) -> dict[str, float]:
    """`verify` runs onnxruntime in a child process, whose time is not counted."""
    costs = {}
    for name in COMMANDS:
        gc.collect()
        start = time.process_time()
        run_command(name, source)
        costs[name] = time.process_time() - start
    return costs


def peak_bytes(source: onnx.ModelProto) -> dict[str, float]:
    tracemalloc.start()
    costs: dict[str, float] = {}
    for stage in stages(source):
        costs[stage] = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
    tracemalloc.stop()
    return costs


def least(
    measure: Callable[[onnx.ModelProto], dict[str, float]], source: onnx.ModelProto, repeats: int
) -> dict[str, float]:
    runs = []
    for _ in range(repeats):
        gc.collect()
        runs.append(measure(source))
    return {stage: min(run[stage] for run in runs) for stage in runs[0]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--commands", action="store_true", help="time commands instead of stages")
    what.add_argument("--memory", action="store_true", help="peak kB instead of CPU ms")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    timer = command_seconds if args.commands else seconds
    measure, unit = (peak_bytes, 1e-3) if args.memory else (timer, 1e3)
    names = list(timer(side_by_side(2)))  # This also does the imports.
    gc.freeze()  # or a collection would charge a stage for every module's objects
    print(f"| Family | Sizes | {' | '.join(names)} |\n|{'---|' * (len(names) + 2)}")
    misses = 0
    for family in args.families:
        make, size = FAMILIES[family]
        small, large = (least(measure, make(n), args.repeats) for n in (size, 10 * size))
        growth = {stage: large[stage] / small[stage] for stage in names}
        misses += sum(ratio > ALLOWED_GROWTH for ratio in growth.values())
        cells = [f"{large[stage] * unit:.1f} (x{growth[stage]:.0f})" for stage in names]
        print(f"| {family} | {size}, {10 * size} | {' | '.join(cells)} |", flush=True)
    print(f"\nEach cell: the larger size's cost, and its growth. Over {ALLOWED_GROWTH}: {misses}.")
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
