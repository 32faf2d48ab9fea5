"""Scores whole prompts with the unmodified model and no cache, to check the engines against."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...core.engine import TokenIds
from ...core.errors import UserError
from ...core.model import Model
from ...tokenization.tokenizer import Ids
from ..device import load_weights, release_memory
from ..fusing import use_float32_head
from .plain import last_logits


class ReferenceModel:
    def __init__(self, model: Model, device: str | None) -> None:
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        if device == "cuda" and not torch.cuda.is_available():
            raise UserError("torch sees no GPU here. Use --device cpu.")
        dtype = getattr(torch, model.dtype)
        self._network: Any = load_weights(AutoModelForCausalLM, model, torch.device(device), dtype)
        use_float32_head(self._network)

    @torch.inference_mode()
    def score(self, ids: TokenIds) -> list[float]:
        logprobs = {
            fed: last_logits(self._network, ids.prompt + fed, len(fed) + 1).float().log_softmax(-1)
            for fed in {label[:-1] for label in ids.continuations}
        }
        return [float(logprobs[label[:-1]][range(len(label)), label].sum()) for label in ids.continuations]

    @torch.inference_mode()
    def greedy(self, prompt: Ids, max_tokens: int, end: int | None) -> Iterator[tuple[Ids, float]]:
        """Yields the reply as it grows, each time with the lead of its last token over the second best.

        It ends at the token `end`, or at one that the model names as its own end.
        """
        ends = self._network.generation_config.eos_token_id
        written: Ids = ()
        while len(written) < max_tokens:
            best = last_logits(self._network, prompt + written, 1)[0].float().topk(2)
            token = int(best.indices[0])
            is_end = token == end or token in (ends if isinstance(ends, list) else [ends])
            written += () if is_end else (token,)
            yield written, float(best.values[0] - best.values[1])
            if is_end:
                return

    def close(self) -> None:
        self._network = None
        release_memory()
