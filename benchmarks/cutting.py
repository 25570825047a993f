"""How much faster a language model reads a prompt if only its last logits are kept.

python -m benchmarks.cutting distilgpt2.onnx [--tokens 256] [--export]

`--export` first writes that file from distilbert/distilgpt2, which needs torch and transformers.
"""

from __future__ import annotations

import argparse
from functools import partial

import numpy as np

import symshape as ss
from benchmarks.timing import least_seconds
from tests.oracles.sessions import new_session

ROUNDS = 7


def export(path: str) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    class Prefill(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            name = "distilbert/distilgpt2"
            self.m = AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager")

        def forward(self, input_ids, attention_mask):
            result = self.m(input_ids=input_ids, attention_mask=attention_mask, use_cache=True)
            layers = result.past_key_values.layers
            return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))

    inputs = ["input_ids", "attention_mask"]
    caches = [f"present.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    axes = {name: {0: "batch", 1: "seq"} for name in (*inputs, "logits")}
    torch.onnx.export(
        Prefill().eval(),
        tuple(torch.ones(2, 7, dtype=torch.long) for _ in inputs),
        path,
        input_names=inputs,
        output_names=["logits", *caches],
        dynamic_axes=axes | {name: {0: "batch", 2: "seq"} for name in caches},
        dynamo=False,
        opset_version=17,
    )


def compare(path: str, tokens: int) -> None:
    """Both models run in turn, on one thread. The least CPU time of each counts."""
    kept = ss.simplify_onnx(path, keep=["logits[:, -1:]", "present.*"]).SerializeToString()
    sessions = [new_session(model) for model in (path, kept)]
    ids = np.random.default_rng(0).integers(0, 50_000, (1, tokens))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    runs = [partial(session.run, None, feeds) for session in sessions]
    (logits, *caches), got = (run() for run in runs)
    pairs = zip([logits[:, -1:], *caches], got, strict=True)
    error = max(abs(a - b).max() / abs(a).max() for a, b in pairs)
    before, after = (1000 * seconds for seconds in least_seconds(*runs, rounds=ROUNDS))
    print(f"whole {before:.0f} ms, kept {after:.0f} ms, ratio {after / before:.2f}")
    print(f"largest difference: {error:.1e} of an output's largest element")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--export", action="store_true")
    args = parser.parse_args()
    if args.export:
        export(args.model)
    compare(args.model, args.tokens)
