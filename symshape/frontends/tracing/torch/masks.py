"""Lets the transformers library leave out the attention masks that it leaves out in a real run.

While a compiler is reported, it builds every mask. That would add memory that eager code never
takes, and turn off kernels that it uses.
"""

from __future__ import annotations

import inspect
import sys
from functools import lru_cache

from symshape.frontends.tracing.patches import Function, Patch
from symshape.frontends.tracing.torch.tensors import SymbolicTensor

_signature_of = lru_cache(maxsize=8)(inspect.signature)


def needless_masks_skipped() -> list[Patch]:
    """A version of the library that lacks one of these functions builds its masks as before."""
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
