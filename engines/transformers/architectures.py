"""Decides which models take the fast path: those that are listed, plainly configured and pass a probe."""

import logging
from typing import Any

import torch

from ...tokenization.tokenizer import Ids
from ..device import is_out_of_memory
from ..prepacking import is_stock, prepack
from .attention import Block, Segment
from .packed import PackedNetwork
from .plain import last_logits

logger = logging.getLogger(__name__)

PACKABLE = frozenset(
    {
        *("gpt2", "gptj", "gpt_neox", "llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"),
        *("gemma", "gemma3_text", "phi", "phi3", "olmo", "olmo2", "granite", "smollm3"),
    }
)
"""Types whose tokens meet only in attention, and whose positions come only from `position_ids`.

The tests try every one.
"""
_FIXED_ROTATIONS = {"default", "linear", "llama3", "yarn"}


def try_packing(network: Any, window: int | None, sample: Ids) -> PackedNetwork | None:
    """Returns the network on the fast path, or None if it must take the plain one.

    `sample` is a dozen tokens of ordinary text.
    """
    reason = _why_unsupported(network, window)
    if reason is None:
        expected = last_logits(network, sample, 1)[-1]
        prepack(network)  # First, since the packed network hooks the layers that this replaces.
        packed = PackedNetwork(network)
        reason = _probe(packed, sample, expected)
        if reason is None:
            return packed
        packed.restore()
    logger.warning("%s takes the plain path, with no prefix reuse: %s.", network.name_or_path, reason)
    return None


def _why_unsupported(network: Any, window: int | None) -> str | None:
    config = network.config
    if not is_stock(network, PACKABLE):
        return f"the fast path does not know {type(network).__name__}"
    for setting in ("attn_logit_softcapping", "use_bidirectional_attention", "add_cross_attention"):
        if getattr(config, setting, None):
            return f"it sets {setting}"
    rope = getattr(config, "rope_parameters", None) or {}
    for rotation in [rope, *(value for value in rope.values() if isinstance(value, dict))]:
        kind = rotation.get("rope_type", "default")
        # These two change every token's rotation once a sequence passes some length.
        steady_until = {
            "dynamic": config.max_position_embeddings,
            "longrope": rotation.get("original_max_position_embeddings", 0),
        }.get(kind, 0)
        if kind not in _FIXED_ROTATIONS and not (window and window <= steady_until):
            hint = f" (`window: {steady_until}` would avoid that)" if steady_until else ""
            return f"its {kind} rotary embedding depends on the prompt's length{hint}"
    return None


def _probe(packed: PackedNetwork, sample: Ids, expected: torch.Tensor) -> str | None:
    """Checks the fast path against the plain path's logits. Returns what went wrong, or None.

    The sample's second half is computed beside a decoy that branches off at the same place.
    """
    half = len(sample) // 2
    block = Block(packed.new_cache(2 * len(sample)), 0)
    slots = block.add(Segment(sample[:half] + sample[::-1], torch.arange(0).numpy()))
    block.add(Segment(sample[half:], slots[:half], outputs=1))
    try:
        found = packed.logits([block])[0].float().log_softmax(-1)
    except Exception as error:  # A release of transformers may change anything: the plain path still works.
        if is_out_of_memory(error):
            raise
        return f"its probe failed ({error})"
    expected = expected.float().log_softmax(-1)
    difference = float((expected.exp() * (found - expected).abs()).sum())
    tolerance = 3e-4 if block.cache.dtype == torch.float32 else 0.25
    return None if difference <= tolerance else f"its probe was off by {difference:.2g}"
