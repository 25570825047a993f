"""Planned memory and FLOPs of training steps against eager torch, and the time to plan a 7B model.

    python -m benchmarks.training

The measured peak is that of torch's CPU allocator, with the inputs and without the weights.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from tests.oracles.eager_memory import allocated_bytes, eager_bytes, llama, step_of

MIB = 2**20
IDS = "int64[batch, seq]", torch.ones(4, 256, dtype=torch.int64), {"batch": 4, "seq": 256}


def language_step(net: Any, autocast: bool = False) -> Callable[[Any], None]:
    def step(ids: Any) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = net(input_ids=ids, labels=ids).loss
        loss.backward()

    return step


def steps() -> Iterator[tuple[Any, ...]]:
    """A name, a module, its step, the input's shape, a real input, and the sizes of its dims."""
    sizes = {"vocab_size": 2000, "hidden_size": 256, "intermediate_size": 688}
    net = llama(**sizes, num_hidden_layers=4)
    yield "Llama", net, language_step(net), *IDS
    net = llama(**sizes, num_hidden_layers=4)
    net.gradient_checkpointing_enable()
    yield "Llama, checkpoints", net, language_step(net), *IDS
    net = llama(vocab_size=500)
    yield "Smaller Llama, autocast", net, language_step(net, autocast=True), *IDS
    gpt2 = transformers.GPT2Config(vocab_size=2000, n_embd=256, n_layer=4, n_head=4)
    net = transformers.GPT2LMHeadModel(gpt2)
    yield "GPT-2, dropout", net, language_step(net), *IDS
    bert = transformers.BertConfig(**sizes, num_hidden_layers=4, num_attention_heads=4)
    net = transformers.BertForMaskedLM(bert)
    yield "BERT, dropout", net, language_step(net), *IDS
    resnet = transformers.ResNetModel(transformers.ResNetConfig())
    images = "batch, 3, side, side", torch.ones(4, 3, 128, 128), {"batch": 4, "side": 128}
    yield "ResNet-50", resnet, step_of(lambda x: resnet(x).last_hidden_state), *images
    net = nn.LSTM(128, 256, 2, batch_first=True, dropout=0.1)
    sequences = "batch, seq, 128", torch.ones(16, 200, 128), {"batch": 16, "seq": 200}
    yield "LSTM", net, step_of(net), *sequences


def compare_steps() -> None:
    print("| Step | Planned tensors | Measured | Planned in all | Allocator | FLOPs to torch's |")
    print("|---|---|---|---|---|---|")
    for name, net, step, spec, x, dims in steps():
        engine = ss.trace(step, spec, dims, grad=True).engine
        plan, amounts = ss.plan_memory(engine), []
        planned = plan.at(**dims).live_peak_bytes, plan.usage(**dims).total - plan.weight_bytes
        for ours, measure in zip(planned, (eager_bytes, allocated_bytes), strict=True):
            amounts += [ours, measure(step, x)]
            net.zero_grad()
        with FlopCounterMode(display=False) as counter:
            step(x)
        counted = counter.get_total_flops()
        ratio = f"{ss.count_flops(engine).at(**dims) / counted:.3f}" if counted else "not counted"
        print(f"| {name} |", *(f"{amount / MIB:.1f} |" for amount in amounts), f"{ratio} |")


def time_a_large_model() -> None:
    with torch.device("meta"):
        net = transformers.LlamaForCausalLM(transformers.LlamaConfig()).to(torch.bfloat16)
    plain, whole = [], []
    for _ in range(4):
        start = time.process_time()
        ss.trace(net, {"input_ids": IDS[0]})
        middle = time.process_time()
        engine = ss.trace(language_step(net), IDS[0], grad=True).engine
        fit = ss.plan_memory(engine, optimizer="adamw").largest("batch", "80GiB", seq=1024)
        plain.append(middle - start)
        whole.append(time.process_time() - middle)
    print(f"Llama 7B: {fit}")
    print(f"{min(whole):.2f} s, {min(whole) / min(plain):.1f} times its plain trace")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compare_steps()
    time_a_large_model()
