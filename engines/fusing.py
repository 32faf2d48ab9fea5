"""Replaces modules with ones that compute the same function, faster or more exactly."""

import math
from typing import Any

import torch
from torch import nn

_TANH_GELUS = {"NewGELUActivation", "FastGELUActivation", "GELUTanh", "PytorchGELUTanh"}
_SLOPE = 2 * math.sqrt(2 / math.pi)


class _TanhGelu(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.is_cuda or x.dtype != torch.float32:
            return nn.functional.gelu(x, approximate="tanh")
        # torch's CPU kernel has a slow tanh, and (1 + tanh(u)) / 2 is sigmoid(2u).
        return torch.addcmul(x.new_tensor(_SLOPE), x, x, value=_SLOPE * 0.044715).mul_(x).sigmoid_().mul_(x)


class _Float32Head(nn.Module):
    def __init__(self, head: nn.Linear) -> None:
        super().__init__()
        self.weight = head.weight.float()
        self.bias = None if head.bias is None else head.bias.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x.float(), self.weight, self.bias)


def fuse_activations(network: nn.Module) -> None:
    """Replaces each tanh GELU with a faster form."""
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ in _TANH_GELUS:
                setattr(parent, name, _TanhGelu())


def use_float32_head(network: Any) -> None:
    """Makes the network compute its logits in float32.

    GPT-2's lie near -100, where bfloat16 has steps of 0.5 and labels would tie.
    """
    head = network.get_output_embeddings()
    spread = getattr(network, "hf_device_map", None)
    if type(head) is nn.Linear and head.weight.dtype != torch.float32 and not spread:
        network.set_output_embeddings(_Float32Head(head))
