"""Scores whole prompts with the unmodified model and no cache, to check the engines against."""

import torch
from transformers import AutoModelForCausalLM

from ...core.engine import TokenIds
from ...core.errors import UserError
from ...core.model import Model
from ..device import load_weights, release_memory
from .plain import last_logits


class ReferenceModel:
    def __init__(self, model: Model, device: str | None) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("torch sees no GPU here. Use --device cpu.")
        dtype = getattr(torch, model.dtype)
        self._network = load_weights(AutoModelForCausalLM, model, torch.device(device), dtype)

    @torch.inference_mode()
    def score(self, ids: TokenIds) -> list[float]:
        logprobs = {
            fed: last_logits(self._network, ids.prompt + fed, len(fed) + 1).float().log_softmax(-1)
            for fed in {label[:-1] for label in ids.continuations}
        }
        return [float(logprobs[label[:-1]][range(len(label)), label].sum()) for label in ids.continuations]

    def close(self) -> None:
        self._network = None
        release_memory()
