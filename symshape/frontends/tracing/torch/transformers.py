"""Support for the transformers library: its cache objects and its attention masks."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Mapping
from functools import lru_cache

from torch.fx.node import Argument

from symshape.frontends.tracing.introspection.patches import Function, Patch
from symshape.frontends.tracing.structures import Traceable
from symshape.frontends.tracing.torch.values.tensors import SymbolicTensor

_CACHE_ARGUMENTS = ("past_key_values", "cache", "cache_params")
_PARTS = ("keys", "values", "conv_states", "recurrent_states")
_signature_of = lru_cache(maxsize=8)(inspect.signature)


def with_caches(function: Traceable, inputs: dict[str, object]) -> dict[str, object]:
    """The inputs, where a model of transformers gets a cache in place of a list of layers."""
    model = getattr(function, "__self__", function)
    if not hasattr(getattr(model, "config", None), "get_text_config"):
        return inputs
    return {
        name: _cache(value, model)
        if name in _CACHE_ARGUMENTS and isinstance(value, list | tuple)
        else value
        for name, value in inputs.items()
    }


def _cache(layers: Argument, model: Argument) -> object:
    """A layer is a pair of keys and values, a dict with some of `_PARTS`, or None."""
    transformers = importlib.import_module("transformers")
    if getattr(model.config, "is_encoder_decoder", False):
        return transformers.EncoderDecoderCache(layers)
    kind: Argument = _cache_class(model, transformers.DynamicCache)
    cache = kind(config=model.config) if "config" in inspect.signature(kind).parameters else kind()
    for index, layer in enumerate(layers):
        if isinstance(layer, Mapping):
            _add_states(cache.layers[index], index, layer)
            layer = layer.get("keys"), layer.get("values")
        if layer is not None and layer[0] is not None:
            cache.update(layer[0], layer[1], index)
    return cache


def _cache_class(model: object, default: type) -> Argument:
    """The subclass of `default` that the model's file defines, if there is one."""
    module = type(model).__module__
    subclasses: list[type] = default.__subclasses__()
    own = (kind for kind in subclasses if kind.__module__ == module)
    return next(own, default)


def _add_states(layer: Argument, index: int, parts: Mapping[str, Argument]) -> None:
    """Fill a layer of linear attention or of a state-space model, which may have several states."""
    for name in parts.keys() - {*_PARTS}:
        raise TypeError(f"layer {index} of the cache has {name!r}, which is none of {_PARTS}")
    for name, update in (
        ("conv_states", "update_conv_state"),
        ("recurrent_states", "update_recurrent_state"),
    ):
        if name not in parts:
            continue
        if not hasattr(layer, update):
            raise TypeError(f"layer {index} of the cache is a {layer}, which has no {name}")
        states = parts[name] if isinstance(parts[name], list | tuple) else [parts[name]]
        for number, state in enumerate(states):
            getattr(layer, update)(state, state_idx=number)
            layer.has_previous_state[number] = True
        # No shape tells how many tokens the states have seen, so that must count as data.
        layer.cumulative_length_linear = states[0].sum().abs().long()


def needless_masks_skipped() -> list[Patch]:
    """Let the library leave out the attention masks that it leaves out in a real run.

    While a compiler is reported, it builds every mask. That would add memory that eager code never
    takes, and turn off kernels that it uses. A version of the library that lacks one of these
    functions builds its masks as before.
    """
    module = sys.modules.get("transformers.masking_utils")
    replacements = {
        "_ignore_causal_mask_sdpa": _true_without_padding,
        "_ignore_bidirectional_mask_sdpa": _true_without_padding,
        "find_packed_sequence_indices": _none_if_consecutive,
    }
    return [(module, name, make) for name, make in replacements.items() if hasattr(module, name)]


def _true_without_padding(original: Function) -> Function:
    """With no padding, no window and no cache, the attention kernel needs no mask at any size."""

    def can_skip(*args: object, **kwargs: object) -> object:
        bound = _signature_of(original).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        is_plain = all(given.get(n, ...) is None for n in ("padding_mask", "local_attention_size"))
        keys = given.get("kv_length")
        # Equal formulas are one object, so this adds no guard.
        return (is_plain and given.get("q_length", keys) is keys) or original(*args, **kwargs)

    return can_skip


def _none_if_consecutive(original: Function) -> Function:
    """Positions that count up by 1 belong to a single sequence."""

    def find(position_ids: object) -> object:
        if type(position_ids) is SymbolicTensor:
            operand = position_ids.operand
            ranges = operand.type.ranges if operand.writes == operand.memory.writes else None
            if ranges and all(span.step == 1 and span.axes == {-1} for span in ranges):
                return None
        return original(position_ids)

    return find
