"""Converts linear layers to the form that a CPU multiplies fastest."""

from functools import cache
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

ENCODERS = frozenset({"bart", "bert", "distilbert", "mpnet", "roberta"})
"""Encoders that are safe to prepack. Some others read their layers' weights, which prepacking removes."""
_USUAL_ROWS = 512


class _PrepackedLinear(nn.Module):
    """A linear layer whose weight is laid out for oneDNN's kernels once, not at every product."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._operations: Any = torch.ops.mkldnn
        self._weight = self._operations._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)
        self._bias = bias
        self._width = len(weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], self._width)
        return self._operations._linear_pointwise(x, self._weight, self._bias, "none", [], "")


class _UpcastLinear(nn.Module):
    """A bfloat16 linear layer that sums in float32, as a GPU does. Emulated bfloat16 is far slower."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._weight = weight
        self._bias = None if bias is None else bias.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x.float(), self._weight.float(), self._bias).to(self._weight.dtype)


def prepack(network: nn.Module) -> None:
    """Replaces the linear layers that are on a CPU. The network can no longer be trained."""
    if getattr(network, "hf_device_map", None):  # Its layers carry hooks that move their weights.
        return
    for parent in [module for module in network.modules() if any(module.children())]:
        for name in [name for name, child in parent.named_children() if type(child) in (nn.Linear, Conv1D)]:
            layer = getattr(parent, name)
            weight = layer.weight.detach()
            bias = None if layer.bias is None else layer.bias.detach()
            if weight.is_cpu and (faster := _faster_form(weight.dtype)):
                setattr(parent, name, faster(weight.t() if type(layer) is Conv1D else weight, bias))


def prepack_encoder(network: Any) -> None:
    if is_stock(network, ENCODERS):
        prepack(network)


def is_stock(network: Any, types: frozenset[str]) -> bool:
    """Whether the network is transformers' own code for one of these types. Other code may claim any."""
    return type(network).__module__.startswith("transformers.models.") and network.config.model_type in types


def _faster_form(dtype: torch.dtype) -> type[nn.Module] | None:
    if dtype == torch.float32:
        return _PrepackedLinear if _is_supported() else None
    is_native = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False)
    return _UpcastLinear if dtype == torch.bfloat16 and not is_native() else None


@cache
def _is_supported() -> bool:
    """Whether oneDNN's operations work here. They are private to torch, and some builds lack them."""
    weight = torch.arange(12.0).view(3, 4)
    x = torch.arange(8.0).view(1, 2, 4)
    try:
        return torch.equal(_PrepackedLinear(weight, weight[:, 0].clone())(x), x @ weight.t() + weight[:, 0])
    except (AttributeError, RuntimeError):
        return False
