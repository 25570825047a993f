"""Tiny, randomly initialised architectures from transformers and diffusers, ready to export."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import diffusers
import torch
import transformers
from torch import Tensor
from torch.export import Dim
from torch.nn import Module

Axes = dict[int, object]  # one input's `dynamic_shapes`

AUTO = Dim.AUTO
TEXT = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
}


class Case(NamedTuple):
    """`inputs(batch, n)` makes arguments. The first of `sizes` is exported; all are checked."""

    module: Module
    inputs: Callable[[int, int], tuple[Tensor, ...]]
    dynamic: tuple[Axes, ...]
    sizes: tuple[tuple[int, int], ...] = ((2, 7), (3, 12), (5, 4), (1, 21))


class Calling(Module):
    """Gives a model positional tensors in, and plain tensors out."""

    def __init__(self, model: Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model, self.call = model.eval(), call

    def forward(self, *inputs: Tensor) -> object:
        return self.call(self.model, *inputs)


def build(kind: str, **config: object) -> Module:
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **config))


def tokens(batch: int, length: int) -> Tensor:
    return torch.randint(1, 96, (batch, length))


def text(kind: str, **config: object) -> Case:
    def call(model: Module, ids: Tensor, mask: Tensor) -> object:
        return model(input_ids=ids, attention_mask=mask)[0]

    return Case(
        Calling(build(kind, use_cache=False, **config), call),
        lambda batch, n: (tokens(batch, n), torch.ones(batch, n, dtype=torch.int64)),
        ({0: AUTO, 1: AUTO},) * 2,
    )


def cached(kind: str, layers: int) -> Case:
    def call(model: Module, ids: Tensor, mask: Tensor, *past: Tensor) -> object:
        cache = transformers.DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        hidden = model(input_ids=ids, attention_mask=mask, past_key_values=cache)[0]
        return hidden, [(layer.keys, layer.values) for layer in cache.layers]

    def inputs(batch: int, n: int) -> tuple[Tensor, ...]:
        past = [torch.randn(batch, 2, n + 2, 8) for _ in range(2 * layers)]
        return tokens(batch, n), torch.ones(batch, 2 * n + 2, dtype=torch.int64), *past

    model = build(kind, **{**DECODER, "num_hidden_layers": layers})
    dynamic = ({0: AUTO, 1: AUTO},) * 2 + ({0: AUTO, 2: AUTO},) * 2 * layers
    return Case(Calling(model, call), inputs, dynamic)


def seq2seq(kind: str, source: Callable[[int, int], Tensor], axes: Axes, **config: object) -> Case:
    def call(model: Module, encoded: Tensor, ids: Tensor) -> object:
        return model(encoded, decoder_input_ids=ids, use_cache=False)[0]

    return Case(
        Calling(build(kind, **config), call),
        lambda batch, n: (source(batch, n), tokens(batch, n + 2)),
        (axes, {0: AUTO, 1: AUTO}),
    )


def vision(kind: str, options: dict[str, object] | None = None, **config: object) -> Case:
    return Case(
        Calling(build(kind, **config), lambda model, pixels: model(pixels, **options or {})[0]),
        lambda batch, n: (torch.randn(batch, 3, 8 * n + 32, 8 * n + 48),),
        ({0: AUTO, 2: AUTO, 3: AUTO},),
        ((2, 7), (3, 11), (4, 3), (1, 15)),
    )


def audio(kind: str) -> Case:
    convolutions = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    model = build(kind, **TEXT, **convolutions, num_conv_pos_embeddings=16)
    return Case(
        Calling(model, lambda model, wave: model(wave)[0]),
        lambda batch, n: (torch.randn(batch, 37 * n + 100),),
        ({0: AUTO, 1: AUTO},),
    )


def unet() -> Case:
    model = diffusers.UNet2DConditionModel(
        block_out_channels=(16, 32),
        layers_per_block=1,
        norm_num_groups=8,
        cross_attention_dim=16,
        attention_head_dim=4,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    )
    return Case(
        Calling(model, lambda model, *inputs: model(*inputs)[0]),
        lambda b, n: (torch.randn(b, 4, 2 * n, 2 * n + 4), torch.ones(b), torch.randn(b, n, 16)),
        ({0: AUTO, 2: AUTO, 3: AUTO}, {0: AUTO}, {0: AUTO, 1: AUTO}),
    )


def autoencoder() -> Case:
    model = diffusers.AutoencoderKL(
        block_out_channels=(8, 16),
        norm_num_groups=4,
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
    )
    return Case(
        Calling(model, lambda model, pixels: model(pixels)[0]),
        lambda batch, n: (torch.randn(batch, 3, n + 4, n + 9),),
        ({0: AUTO, 2: AUTO, 3: AUTO},),
        ((2, 7), (3, 12), (5, 4), (4, 21)),  # In Core ATen, torch cannot run a batch of 1.
    )


def diffusion_transformer() -> Case:
    model = diffusers.DiTTransformer2DModel(
        num_attention_heads=2, attention_head_dim=8, num_layers=2, sample_size=8, norm_num_groups=4
    )
    return Case(
        Calling(model, lambda model, *inputs: model(*inputs)[0]),
        lambda batch, n: (torch.randn(batch, 4, 8, 8), tokens(batch, 1)[:, 0], torch.arange(batch)),
        ({0: AUTO},) * 3,
    )


STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
CASES: dict[str, Callable[[], Case]] = {
    "llama-8l-cache": partial(cached, "llama", 8),
    "bert": partial(text, "bert", **TEXT),
    "gpt2": partial(
        text, "gpt2", **TEXT, attn_implementation="eager", bos_token_id=0, eos_token_id=0
    ),
    "mixtral": partial(text, "mixtral", **DECODER, num_local_experts=4),
    "t5": partial(
        seq2seq, "t5", tokens, {0: AUTO, 1: AUTO}, d_model=32, d_kv=8, d_ff=32, num_layers=2
    ),
    "vit": partial(vision, "vit", {"interpolate_pos_encoding": True}, **TEXT, patch_size=8),
    "resnet": partial(vision, "resnet", embedding_size=8, **STAGES),
    "convnext": partial(vision, "convnext", num_stages=2, **STAGES),
    "wav2vec2": partial(audio, "wav2vec2"),
    "whisper": partial(
        seq2seq,
        "whisper",
        lambda batch, n: torch.randn(batch, 80, 40),
        {0: AUTO},
        **SEQ2SEQ,
        max_source_positions=20,
    ),
    "unet": unet,
    "vae": autoencoder,
    "dit": diffusion_transformer,
    "gemma2": partial(text, "gemma2", **DECODER, sliding_window=8),
    "deberta-v2": partial(text, "deberta-v2", **TEXT, relative_attention=True, pos_att_type="c2p"),
    "bloom": partial(text, "bloom", **TEXT),
    "mobilenet-v2": partial(vision, "mobilenet_v2", depth_multiplier=0.25, tf_padding=False),
    "segformer": partial(
        vision, "segformer", num_encoder_blocks=2, num_attention_heads=[1, 2], **STAGES
    ),
}
