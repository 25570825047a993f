"""What running in pieces gains on real models, and what the region analysis costs.

python -m benchmarks.regions --piper FILE     time to the first audio, streamed and whole
python -m benchmarks.regions --minilm FILE    memory and time for 16 x 512 tokens, item by item
python -m benchmarks.regions --tiles          memory for a 2048 x 2048 image, in tiles
python -m benchmarks.regions --cost [FILE ...]  the analysis over a build, and its growth
"""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx

import symshape as ss
from benchmarks.timing import least_seconds
from symshape.analysis.regions.report import dependences
from tests.oracles.dependence import parse, runner
from tests.oracles.sessions import resident_bytes

ROUNDS = 3


def piper(path: Path) -> None:
    model = ss.annotate_onnx(onnx.load(path))
    (cut,) = dependences(ss.from_onnx(model))[-1].cuts[-1].tensors
    extract = onnx.utils.Extractor(model).extract_model
    front = runner(extract([value.name for value in model.graph.input], [cut]))
    decoder = extract([cut], [model.graph.output[0].name])
    del decoder.graph.value_info[:]
    engine = ss.from_onnx(decoder, inputs={cut: "batch, 192, frames"})
    plan, back, whole = ss.plan_pieces(engine, frames=32), runner(decoder), runner(model)
    phonemes = np.random.default_rng(0).integers(1, 60, (1, 300))
    scales = np.array([0, 1, 0], "float32")  # Without noise, the two runs can be compared.
    feeds = {"input": phonemes, "input_lengths": np.array([300]), "scales": scales}
    [audio], [streamed] = whole(feeds), plan.run(back, {cut: front(feeds)[0]})
    all_audio, first = least_seconds(
        lambda: whole(feeds), lambda: next(plan.stream(back, {cut: front(feeds)[0]}))
    )
    print(f"Piper, cut at {cut}, {plan}, {audio.size / 22050:.1f} s of audio")
    print(f"  first audio after {first:.2f} s against {all_audio:.2f} s: {first / all_audio:.2f}")
    print(f"  largest difference {np.abs(audio - streamed).max():.1e}")


def _mebibytes(field: str) -> float:
    return resident_bytes(field) / 2**20


def _measured(path: Path, feeds: dict, sizes: dict):
    """In a new process: an output, the growth and the peak of memory in two runs, and the time."""
    plan = ss.plan_pieces(ss.from_onnx(path), sizes) if sizes else None
    run = runner(path)
    job = (lambda: plan.run(run, feeds)) if plan else (lambda: run(feeds))
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    before, outputs = _mebibytes("VmRSS"), {}
    [spent] = least_seconds(lambda: outputs.update(last=job()[0]), rounds=2)
    return outputs["last"], _mebibytes("VmHWM") - before, _mebibytes("VmHWM"), spent


def whole_and_in_pieces(title: str, path: Path, feeds: dict, sizes: dict) -> None:
    results = []
    for given in ({}, sizes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results.append(pool.submit(_measured, path, feeds, given).result())
    (whole, *before), (pieces, *after) = results
    print(f"{title}, in pieces of {sizes}; largest difference {np.abs(whole - pieces).max():.1e}")
    names = "MiB that the runs add", "MiB of the process at its peak", "seconds"
    for name, old, new in zip(names, before, after, strict=True):
        print(f"  {name}: {new:.1f} against {old:.1f}: {new / old:.2f}")


def minilm(path: Path) -> None:
    ids = np.random.default_rng(0).integers(1000, 9000, (16, 512))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    whole_and_in_pieces("MiniLM", path, feeds, {"batch_size": 1})


def tiles() -> None:
    """A U-Net of two levels with 16 and 32 channels."""
    text = """g (float[1,3,height,width] x) => (float[1,3,height,width] y)
        <float[4] twice = {1,1,2,2}> {
        a0 = Conv<pads=[1,1,1,1]>(x, first)  a = Relu(a0)
        b0 = Conv<pads=[1,1,1,1], strides=[2,2]>(a, down)  b = Relu(b0)
        c0 = Conv<pads=[1,1,1,1]>(b, middle)  c = Relu(c0)
        d = Resize<mode="linear">(c, "", twice)  e = Concat<axis=1>(a, d)
        f = Conv<pads=[1,1,1,1]>(e, last)  y = Add(x, f) }"""
    shapes = {"first": (16, 3), "down": (32, 16), "middle": (32, 32), "last": (3, 48)}
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.05, (*s, 3, 3)).astype("f4") for name, s in shapes.items()}
    feeds = {"x": rng.random((1, 3, 2048, 2048), "float32")}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(parse(text, **weights), path := Path(folder, "unet.onnx"))
        whole_and_in_pieces("U-Net", path, feeds, {"height": 256, "width": 256})


def residual_chain(blocks: int):
    lines = (
        f"c{i} = Conv<pads=[1,1]>(t{i}, w)  r{i} = Relu(c{i})  t{i + 1} = Add(t{i}, r{i})"
        for i in range(blocks)
    )
    header = f"g (float[batch,4,n] t0) => (float[batch,4,n] t{blocks})"
    return parse(f"{header} {{ {'  '.join(lines)} }}", w=(4, 4, 3))


def cost(paths: list[Path]) -> None:
    models = {f"chain of {3 * n:,} nodes": residual_chain(n) for n in (300, 3000)}
    models |= {path.name: onnx.load(path) for path in paths}
    print(f"{'model':32} build ms  input_regions  plan_pieces  (each over the build)")
    for name, model in models.items():
        engines = [ss.from_onnx(model) for _ in range(2 * ROUNDS)]  # so that no cache is warm
        dim = "n" if "n" in engines[0].dims else next(iter(engines[0].dims))

        def plan(engines=engines, dim=dim):
            try:
                ss.plan_pieces(engines.pop(), {dim: 4})
            except ss.ShapeError:
                return

        build, regions, pieces = least_seconds(
            lambda model=model: ss.from_onnx(model),
            lambda engines=engines: ss.input_regions(engines.pop().outputs[0], np.s_[..., 40:48]),
            plan,
            rounds=ROUNDS,
        )
        ratios = (f"{1e3 * t:6.1f} ms {t / build:4.2f}" for t in (regions, pieces))
        print(f"{name:32} {1e3 * build:8.1f}", *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--piper", type=Path)
    parser.add_argument("--minilm", type=Path)
    parser.add_argument("--tiles", action="store_true")
    parser.add_argument("--cost", type=Path, nargs="*")
    args = parser.parse_args()
    if args.piper:
        piper(args.piper)
    if args.minilm:
        minilm(args.minilm)
    if args.tiles:
        tiles()
    if args.cost is not None:
        cost(args.cost)


if __name__ == "__main__":
    main()
