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
    reads: torch.Tensor
    sparse_layer: int | None
    """The last layer, where only the tokens that are read need go on. None if all are."""


_PASS: ContextVar[_Pass] = ContextVar("packed pass")


class PackedNetwork:
    """Takes the model over, until `restore`."""

    def __init__(self, network: Any) -> None:
        config = network.config
        self.network, self.device, self._original = network, network.device, config._attn_implementation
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
        """One forward pass. A row for each token that is read, in order."""
        tokens, positions, reads = [], [], []
        for block in blocks:
            reads += (len(tokens) + row for row in block.read_rows)
            for run in block.runs:
                tokens += run.tokens
                positions += range(len(run.past), len(run.past) + len(run.tokens))
        rows = torch.tensor(reads, dtype=torch.long, device=self.device)
        sparse_layer = self._shape[0] - 1 if len(reads) < len(tokens) else None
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
    current, layer = _PASS.get(), module.layer_idx
    sizes, sparse = [block.size for block in current.blocks], layer == current.sparse_layer
    parts = zip(current.blocks, *(tensor[0].split(sizes, 1) for tensor in (query, key, value)), strict=True)
    scale, window = options.get("scaling"), options.get("sliding_window")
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
    return output if current.sparse_layer is None else _spread(output[:, : len(current.reads)])


def _rows(current: _Pass) -> torch.Tensor | slice:
    """Never none, since some modules cannot reshape an empty input."""
    return current.reads if len(current.reads) else slice(1)


def _spread(rows: torch.Tensor) -> torch.Tensor:
    """The read tokens' rows in their places, with zeros between."""
    current = _PASS.get()
    return rows.new_zeros(1, current.size, *rows.shape[2:]).index_copy_(1, current.reads, rows)


AttentionInterface.register(_IMPLEMENTATION, _attend)
