"""Run an ordinary NumPy attention block on symbolic tensors, and read off its shapes."""

import numpy as np

import symshape as ss

HEADS = 4


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(x, weights, past_keys, past_values):
    """Causal self-attention with a cache. Nothing here knows about symshape."""
    batch, seq, width = x.shape
    q, k, v = (
        part.reshape(batch, seq, HEADS, width // HEADS).transpose(0, 2, 1, 3)
        for part in np.split(x @ weights, 3, axis=-1)
    )
    k, v = np.concatenate([past_keys, k], axis=2), np.concatenate([past_values, v], axis=2)
    scores = np.einsum("bhqd,bhkd->bhqk", q, k) * q.shape[-1] ** -0.5
    visible = np.tril(np.ones(scores.shape[-2:], bool, like=x), past_keys.shape[2])
    mixed = softmax(np.where(visible, scores, -np.inf)) @ v
    return mixed.swapaxes(1, 2).reshape(batch, seq, width), k


engine = ss.SymbolEngine()
weights = np.ones((32, 96), "float32")
cache = engine.tensor("cache", "batch, 4, past, 8")
output, keys = attention(engine.tensor("x", "batch, seq, 32"), weights, cache, cache)
print("output:", output.shape)
print("keys:  ", keys.shape)
print("needs: ", *engine.constraints)

engine.update(batch=2, seq=3, past=5)
real_cache = np.ones((2, 4, 5, 8), "float32")
real_output, real_keys = attention(np.ones((2, 3, 32), "float32"), weights, real_cache, real_cache)
assert (output.shape.value, output.dtype) == (real_output.shape, real_output.dtype)
assert keys.shape.value == real_keys.shape
print("keys for this request:", keys.shape.value)
