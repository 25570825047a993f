"""Builds the cache objects of the transformers library from plain tuples and dicts of tensors."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping

from torch.fx.node import Argument

from symshape.frontends.tracing.structures import Traceable

_CACHE_ARGUMENTS = ("past_key_values", "cache", "cache_params")
_PARTS = ("keys", "values", "conv_states", "recurrent_states")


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
