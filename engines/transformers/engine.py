"""The transformers engine, on a CPU or one GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...core.engine import Reply
from ...core.model import Model
from ...workers.work import Placement
from ..device import AdaptiveBatchSize, claim_device, load_weights, release_memory
from ..fusing import fuse_activations, use_float32_head
from ..local import LocalEngine, Lookup, LookupResults, TokenizedRequest
from .architectures import try_packing
from .decoding import Decoder
from .plain import plain_generate, plain_logprobs
from .prefix_tree import TreeScorer
from .reply_state import ReplyState
from .sizes import BatchSizes

_PROBE = "The film was long, and the people in it were dull."


class TransformersEngine(LocalEngine):
    def __init__(self, model: Model, placement: Placement) -> None:
        super().__init__(model)
        device, dtype = claim_device(model, placement)
        self._network: Any = load_weights(AutoModelForCausalLM, model, device, dtype)
        fuse_activations(self._network)
        use_float32_head(self._network)
        ends = self._network.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.pretrained.eos_token_id]
        self._end_tokens = {token for token in ends if token is not None}
        with torch.inference_mode():
            packed = try_packing(
                self._network, self.window, self.tokenizer.prompt_ids(_PROBE)[:16][: self.window]
            )
        self.sizes = BatchSizes.on(device, placement)
        self._scorer = packed and TreeScorer(packed, self.sizes.block, self.usage)
        self._decoder = packed and Decoder(packed, self.usage)
        self._batch_size = AdaptiveBatchSize(
            self.sizes.tokens if packed else 1, self.usage, self._clear_caches
        )
        self.run_metadata = {
            "device": device.type,
            "dtype": str(dtype).removeprefix("torch."),
            "path": "fast" if packed else "plain",
        }

    def close(self) -> None:
        self._network = self._scorer = self._decoder = None
        release_memory()

    @torch.inference_mode()
    def _logprobs(self, lookups: Sequence[Lookup]) -> LookupResults:
        def attempt(tokens: int) -> LookupResults:
            if self._scorer:
                return self._scorer.logprobs(lookups, tokens)
            return plain_logprobs(self._network, lookups, self.usage)

        return self._batch_size.run(attempt)

    @torch.inference_mode()
    def _generate(self, prompts: Sequence[TokenizedRequest]) -> list[Reply]:
        states = [ReplyState(tokenized, self.tokenizer, self._end_tokens) for tokenized in prompts]

        def attempt(tokens: int) -> None:
            if self._decoder:
                self._decoder.generate(states, self.sizes.reduced_to(tokens))
            else:
                plain_generate(self._network, states, self.usage)

        self._batch_size.run(attempt)
        return [state.reply for state in states if state.reply]

    def _clear_caches(self) -> None:
        if self._scorer and self._decoder:
            self._scorer.clear_cache()
            self._decoder.clear_cache()
