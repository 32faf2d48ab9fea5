"""The paper's Eq. 1 (Wang et al. 2023, "Label words are anchors"): attention times its gradient."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os.path import commonprefix
from typing import Any

import pyarrow as pa

from ..core.engine import TokenIds
from ..core.errors import JobFailed, UserError
from ..storage.store import Store
from .causal import DemoTokens


def flow_input(ids: TokenIds, truth: int, demos: Sequence[DemoTokens]) -> dict[str, Any]:
    """Makes one input row of `MeasureFlows`. Tokens that all labels begin with join the prompt."""
    shared = len(commonprefix(ids.continuations))  # pyright: ignore
    firsts = [label[shared] for label in ids.continuations if len(label) > shared]
    if len(set(firsts)) < len(ids.continuations):
        raise UserError(
            "Saliency reads one token a label, and two labels begin alike. Use other label words."
        )
    return {
        "ids": [*ids.prompt, *ids.continuations[0][:shared]],
        "label_ids": firsts,
        "truth": truth,
        "demos": [{"text": demo.text, "label": demo.label} for demo in demos],
    }


def information_flow(
    network: Any, ids: Sequence[int], label_ids: Sequence[int], truth: int, rows: Sequence[int]
) -> Any:
    """Computes Eq. 1 for the tokens in `rows`, as layers x rows x tokens. It needs eager attention."""
    import torch

    keep = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(network.forward).parameters else {}
    flows: dict[int, Any] = {}

    def record(layer: int, attention: Any, gradient: Any) -> None:
        flows[layer] = (attention.float() * gradient[0, :, rows].float()).sum(0).abs().cpu()

    with torch.enable_grad():
        # The weights are frozen, so the inputs are what makes autograd follow the attention.
        inputs = network.get_input_embeddings()(torch.tensor([ids], device=network.device)).requires_grad_()
        result = network(inputs_embeds=inputs, output_attentions=True, use_cache=False, **keep)
        attentions = getattr(result, "attentions", None) or ()
        for layer, attention in enumerate(attentions):
            if attention is not None and attention.requires_grad:
                # A hook, so that the gradients of all layers are never held at once.
                attention.register_hook(partial(record, layer, attention.detach()[0, :, rows]))
        torch.autograd.grad(-result.logits[0, -1, list(label_ids)].float().log_softmax(0)[truth], inputs)
    if not flows or len(flows) < len(attentions):
        raise UserError(f"{type(network).__name__} gives no attention gradients. Use a GPT-2 or Llama model.")
    stacked = torch.stack([flows[layer] for layer in range(len(flows))])
    if not stacked.isfinite().all():
        raise JobFailed("The gradients overflowed. Give the model `dtype: float32` or `dtype: bfloat16`.")
    return stacked.numpy()


@dataclass(frozen=True)
class MeasureFlows:
    """Measures the flow from each token of a demonstration's text into its label, in every layer."""

    shard: str

    def __call__(self, batch: pa.Table, network: Any, store: Store) -> Mapping[str, pa.Table]:
        flows = [_demo_flows(network, row) for row in batch.to_pylist()]
        return {self.shard: pa.table({"flows": pa.array(flows, pa.list_(pa.list_(pa.list_(pa.float32()))))})}


def _demo_flows(network: Any, row: Mapping[str, Any]) -> list[Any]:
    rows = [position for demo in row["demos"] for position in demo["label"]]
    flow = information_flow(network, row["ids"], row["label_ids"], row["truth"], rows)
    return [
        flow[:, [rows.index(position) for position in demo["label"]]].sum(1)[:, demo["text"]].tolist()
        for demo in row["demos"]
    ]
