"""More tiny modules with random weights, for `trace`: kinds of code that export finds hard."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import nn


class Entry(NamedTuple):
    """A module, its inputs' shapes, and sizes at which it runs. The first has no 0 or 1."""

    make: Callable[[], nn.Module]
    inputs: dict[str, str]
    sizes: list[dict[str, int]]


def hf(kind: str, auto: str = "AutoModel", **config: object) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        configured = transformers.AutoConfig.for_model(kind, **config)
        return getattr(transformers, auto).from_config(configured)

    return make


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.RNNBase], **options: object) -> None:
        super().__init__()
        self.embed, self.rnn = nn.Embedding(96, 8), cell(8, 12, batch_first=True, **options)
        self.head = nn.Linear(12 * (1 + self.rnn.bidirectional), 5)

    def forward(self, tokens):
        states, _ = self.rnn(self.embed(tokens))
        return self.head(states), states[:, -1]


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.core = nn.Transformer(16, 2, 1, 1, 32, batch_first=True)

    def forward(self, source, target):
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return self.core(source, target, tgt_mask=mask, tgt_is_causal=True)


class UNet(nn.Module):
    """Pads each upsampled map to the size of its skip connection, so that odd sizes work."""

    def __init__(self) -> None:
        super().__init__()

        def block(a: int, b: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU())

        self.down = nn.ModuleList([block(3, 4), block(4, 8)])
        self.middle, self.head = block(8, 16), nn.Conv2d(4, 2, 1)
        self.up = nn.ModuleList(nn.ConvTranspose2d(c, c // 2, 2, 2) for c in (16, 8))
        self.merge = nn.ModuleList([block(16, 8), block(8, 4)])

    def forward(self, image):
        x, skips = image, []
        for down in self.down:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.middle(x)
        for up, merge, skip in zip(self.up, self.merge, reversed(skips), strict=True):
            x = up(x)
            dy, dx = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
            x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
            x = merge(torch.cat([skip, x], 1))
        return self.head(x)


class Selecting(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Linear(6, 4)

    def forward(self, x, keep):
        rows, where = self.score(x[keep]), keep.nonzero()
        placed = x.new_zeros(*keep.shape, 4).index_put((where[:, 0], where[:, 1]), rows)
        return placed, torch.cat([rows, rows]), rows.masked_select(rows > 0), where[:, 0].unique()


class Branching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(4, 6, 3, padding=1)

    def forward(self, x):
        if x.shape[2] > 16:
            x = F.avg_pool1d(x, 2)
        if x.shape[2] % 4:
            x = F.pad(x, (0, 4 - x.shape[2] % 4))
        return self.conv(x).unflatten(2, (-1, 4)).mean(-1)


class GraphNetwork(nn.Module):
    """Two rounds in which each node averages the messages on its incoming edges."""

    def __init__(self) -> None:
        super().__init__()
        self.messages = nn.ModuleList(nn.Linear(16, 8) for _ in range(2))
        self.updates = nn.ModuleList(nn.Linear(16, 8) for _ in range(2))

    def forward(self, x, edges):
        source, target = edges
        degree = x.new_zeros(x.shape[0]).index_add(0, target, x.new_ones(target.shape))
        for message, update in zip(self.messages, self.updates, strict=True):
            sent = message(torch.cat([x[source], x[target]], -1)).relu()
            mean = torch.zeros_like(x).index_add(0, target, sent) / degree.clamp(min=1)[:, None]
            x = update(torch.cat([x, mean], -1)).relu()
        return x.mean(0)


def over(names: str, *rows: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


# fmt: off
TEXT = {
    "vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
    "num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8, "use_cache": False}
SEQ2SEQ = {
    "d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 2,
    "decoder_attention_heads": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32,
}
RESNET = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
IDS = {"input_ids": "int64[batch, seq]"}
MASKED = IDS | {"attention_mask": "int64[batch, seq]"}
TARGET = {"decoder_input_ids": "int64[batch, tgt]"}
PIXELS = {"pixel_values": "float32[batch, 3, height, width]"}
SEQS = over("batch seq", (2, 7), (3, 12), (1, 21), (4, 1))
PAIRS = over("batch seq tgt", (2, 7, 5), (3, 12, 9), (1, 21, 4), (4, 1, 1))
IMAGES = over("batch height width", (2, 64, 96), (3, 96, 128), (1, 80, 48), (4, 53, 71))
LM = "AutoModelForCausalLM"

ZOO = {
    "llama": Entry(hf("llama", LM, **DECODER), MASKED, SEQS),
    "qwen3-moe": Entry(
        hf("qwen3_moe", LM, **DECODER, num_experts=4, num_experts_per_tok=2,
           moe_intermediate_size=16), MASKED, SEQS),
    "mamba2": Entry(
        hf("mamba2", LM, vocab_size=96, hidden_size=16, state_size=4, num_heads=4, head_dim=8,
           n_groups=1, chunk_size=4, num_hidden_layers=1, use_cache=False), IDS, SEQS),
    "modernbert": Entry(
        hf("modernbert", **TEXT, local_attention=8, cls_token_id=1, sep_token_id=2), MASKED, SEQS),
    "speech2text": Entry(
        hf("speech_to_text", **SEQ2SEQ, vocab_size=96, conv_channels=16, input_feat_per_channel=10,
           use_cache=False), {"input_features": "float32[batch, seq, 10]"} | TARGET,
        over("batch seq tgt", (2, 23, 5), (3, 40, 9), (1, 9, 4), (4, 1, 1))),
    "encodec": Entry(
        hf("encodec", hidden_size=8, num_filters=4, upsampling_ratios=[4, 2], codebook_size=16,
           num_lstm_layers=1, target_bandwidths=[24.0]),
        {"input_values": "float32[batch, 1, samples]"},
        over("batch samples", (2, 83), (3, 160), (1, 301), (4, 1))),
    "detr": Entry(
        hf("detr", "AutoModelForObjectDetection", **SEQ2SEQ, num_queries=5, backbone_config=RESNET),
        PIXELS, IMAGES),
    "swin": Entry(
        hf("swin", embed_dim=8, depths=[2, 1], num_heads=[1, 2], window_size=4), PIXELS, IMAGES),
    "lstm": Entry(
        partial(Recurrent, nn.LSTM, num_layers=2, bidirectional=True),
        {"tokens": "int64[batch, seq]"}, SEQS),
    "nn-transformer": Entry(
        Translator, {"source": "float32[batch, seq, 16]", "target": "float32[batch, tgt, 16]"},
        PAIRS),
    "skip-unet": Entry(
        UNet, {"image": "float32[batch, 3, height, width]"},
        over("batch height width", (2, 16, 24), (3, 19, 30), (1, 33, 9), (4, 4, 5))),
    "nonzero": Entry(
        Selecting, {"x": "float32[batch, seq, 6]", "keep": "bool[batch, seq]"}, SEQS),
    "size-if": Entry(Branching, {"x": "float32[batch, 4, seq]"}, SEQS),
}

# Chosen after the tracer was written, so that their first score says how well it generalises.
MORE = {
    "bart": Entry(hf("bart", **SEQ2SEQ, vocab_size=96, use_cache=False), MASKED | TARGET, PAIRS),
    "falcon": Entry(
        hf("falcon", LM, vocab_size=96, hidden_size=32, num_hidden_layers=2, num_attention_heads=4,
           alibi=True, use_cache=False), MASKED, SEQS),
    "clip": Entry(
        hf("clip", text_config=TEXT, vision_config={**TEXT, "image_size": 32, "patch_size": 8}),
        IDS | {"pixel_values": "float32[images, 3, 32, 32]"},
        over("batch seq images", (2, 7, 3), (3, 12, 5), (1, 21, 2), (4, 1, 1))),
    "graph-network": Entry(
        GraphNetwork, {"x": "float32[nodes, 8]", "edges": "int64[2, links]"},
        over("nodes links", (5, 9), (12, 30), (2, 1), (7, 0))),
    "xlnet": Entry(
        hf("xlnet", vocab_size=96, d_model=32, n_layer=2, n_head=4, d_inner=32), MASKED, SEQS),
    "funnel": Entry(
        hf("funnel", vocab_size=96, block_sizes=[1, 1], num_decoder_layers=1, d_model=32, n_head=4,
           d_head=8, d_inner=32, architectures=["FunnelModel"]),
        MASKED, over("batch seq", (2, 7), (3, 12), (1, 21), (4, 5))),
    "mpnet": Entry(hf("mpnet", **TEXT), MASKED, SEQS),
    "wavlm": Entry(
        hf("wavlm", **TEXT, conv_dim=(16, 16), conv_stride=(5, 2), conv_kernel=(10, 3),
           num_conv_pos_embeddings=16), {"input_values": "float32[batch, samples]"},
        over("batch samples", (2, 183), (3, 260), (1, 401), (4, 20))),
    "dinov2": Entry(
        hf("dinov2", hidden_size=32, num_hidden_layers=2, num_attention_heads=4, patch_size=8),
        PIXELS, IMAGES),
    "mobilevit": Entry(
        hf("mobilevit", hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 7), PIXELS, IMAGES),
    "pvt-v2": Entry(
        hf("pvt_v2", depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4),
        PIXELS, IMAGES),
    "efficientnet": Entry(
        hf("efficientnet", width_coefficient=0.25, depth_coefficient=0.25, hidden_dim=320),
        PIXELS, IMAGES),
}
# fmt: on
