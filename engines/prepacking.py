"""Linear layers whose weights are laid out for the CPU's kernels once, and not at every product."""

from functools import cache
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

ENCODERS = frozenset({"bart", "bert", "distilbert", "mpnet", "roberta"})
"""They only call their linear layers. Some other architectures read the weights, which are gone."""
_USUAL_ROWS = 512


class _PrepackedLinear(nn.Module):
    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        self._operations: Any = torch.ops.mkldnn
        self._weight = self._operations._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)
        self._bias, self._width = bias, len(weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not x.numel():
            return x.new_empty(*x.shape[:-1], self._width)
        return self._operations._linear_pointwise(x, self._weight, self._bias, "none", [], "")


def prepack(network: nn.Module) -> None:
    """For float32 on a CPU, and for inference only."""
    for parent in [module for module in network.modules() if any(module.children())]:
        for name in [name for name, child in parent.named_children() if type(child) in (nn.Linear, Conv1D)]:
            layer = getattr(parent, name)
            weight = layer.weight.detach()
            if weight.is_cpu and weight.dtype == torch.float32 and _is_supported():
                bias = None if layer.bias is None else layer.bias.detach()
                setattr(parent, name, _PrepackedLinear(weight.t() if type(layer) is Conv1D else weight, bias))


@cache
def _is_supported() -> bool:
    """The operations are private to torch's compiler, and some builds lack oneDNN."""
    weight, x = torch.arange(12.0).view(3, 4), torch.arange(8.0).view(1, 2, 4)
    try:
        return torch.equal(_PrepackedLinear(weight, weight[:, 0].clone())(x), x @ weight.t() + weight[:, 0])
    except (AttributeError, RuntimeError):
        return False
