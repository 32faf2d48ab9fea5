"""The fast path: a transformers model whose attention is replaced by that of packed blocks."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import AttentionInterface

from .attention import Block

_IMPLEMENTATION = "contrast_icl_packed"
_PER_TOKEN_MODULES = {"mlp", "q_proj", "o_proj", "out_proj", "dense", "attn.c_proj"}
"""Parts of a layer that no other token depends on, if the layer is the last."""


@dataclass(frozen=True)
class _Pass:
    blocks: Sequence[Block]
    size: int
    outputs: torch.Tensor
    sparse_layer: int | None
    """The last layer, where only tokens whose logits are wanted are computed. None if all are wanted."""


_PASS: ContextVar[_Pass] = ContextVar("packed pass")


class PackedNetwork:
    """Runs a network on packed blocks. It patches the network in place, until `restore`."""

    def __init__(self, network: Any) -> None:
        config = network.config
        self.network = network
        self.device = network.device
        self._original = config._attn_implementation
        self._dtype = network.get_input_embeddings().weight.dtype
        channels = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        self._shape = config.num_hidden_layers, heads, channels
        self.slot_bytes: int = 2 * config.num_hidden_layers * heads * channels * self._dtype.itemsize
        layers = next(module for module in network.modules() if isinstance(module, nn.ModuleList))
        self._hooks = [
            hook
            for name, module in layers[-1].named_modules()
            if {name, name.rpartition(".")[2]} & _PER_TOKEN_MODULES
            for hook in (module.register_forward_pre_hook(_gather), module.register_forward_hook(_scatter))
        ]
        # GPT-J joined the attention interface late: in earlier releases it calls a method of its own.
        self._patched = [module for module in network.modules() if hasattr(module, "_attn")]
        for module in self._patched:
            module._attn = partial(_attend_heads_first, module)
        config._attn_implementation = _IMPLEMENTATION

    def restore(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for module in self._patched:
            del module._attn
        self.network.config._attn_implementation = self._original

    def new_cache(self, slots: int) -> torch.Tensor:
        layers, heads, channels = self._shape
        return torch.empty(layers, 2, heads, slots, channels, dtype=self._dtype, device=self.device)

    def logits(self, blocks: Sequence[Block]) -> torch.Tensor:
        """Runs one forward pass, and returns a row of logits for each output token, in order."""
        tokens = []
        positions = []
        outputs = []
        for block in blocks:
            outputs += (len(tokens) + row for row in block.output_rows)
            for segment in block.segments:
                tokens += segment.tokens
                positions += range(len(segment.past), len(segment.past) + len(segment.tokens))
        rows = torch.tensor(outputs, dtype=torch.long, device=self.device)
        sparse_layer = self._shape[0] - 1 if len(outputs) < len(tokens) else None
        previous = _PASS.set(_Pass(blocks, len(tokens), rows, sparse_layer))
        try:
            return self.network(
                input_ids=torch.tensor([tokens], device=self.device),
                position_ids=torch.tensor([positions], device=self.device),
                use_cache=False,
                logits_to_keep=rows,
            ).logits[0]
        finally:
            _PASS.reset(previous)


def _attend(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    current = _PASS.get()
    layer = module.layer_idx
    sizes = [block.size for block in current.blocks]
    sparse = layer == current.sparse_layer
    parts = zip(current.blocks, *(tensor[0].split(sizes, 1) for tensor in (query, key, value)), strict=True)
    scale = options.get("scaling")
    window = options.get("sliding_window")
    attended = torch.cat([block.attend(layer, q, k, v, scale, window, sparse) for block, q, k, v in parts])
    return _spread(attended[None]) if sparse else attended[None], None


def _attend_heads_first(module: Any, *arguments: Any) -> tuple[torch.Tensor, None]:
    return _attend(module, *arguments)[0].transpose(1, 2), None


def _gather(_module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...] | None:
    current = _PASS.get()
    if current.sparse_layer is None:
        return None
    return (inputs[0][:, _rows(current)], *inputs[1:])


def _scatter(_module: nn.Module, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
    current = _PASS.get()
    return output if current.sparse_layer is None else _spread(output[:, : len(current.outputs)])


def _rows(current: _Pass) -> torch.Tensor | slice:
    """Selects the output tokens, or else the first token: some modules cannot reshape an empty input."""
    return current.outputs if len(current.outputs) else slice(1)


def _spread(rows: torch.Tensor) -> torch.Tensor:
    """Puts the output tokens' rows back in their places, with zeros between."""
    current = _PASS.get()
    return rows.new_zeros(1, current.size, *rows.shape[2:]).index_copy_(1, current.outputs, rows)


AttentionInterface.register(_IMPLEMENTATION, _attend)
