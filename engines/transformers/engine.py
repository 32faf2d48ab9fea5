"""The transformers engine, on a CPU or one GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...core.engine import Reply
from ...core.model import Model
from ...core.work import Placement
from ..device import Budget, claim_device, load_weights, release_memory
from ..fusing import speed_up, widen_head
from ..local import Found, LocalEngine, Prompted, Read
from .architectures import pack
from .decoding import Decoder
from .plain import read_plainly, write_plainly
from .prefix_tree import TreeScorer
from .reply_state import Writer
from .sizes import Sizes

_PROBE = "The film was long, and the people in it were dull."


class TransformersEngine(LocalEngine):
    def __init__(self, model: Model, placement: Placement) -> None:
        super().__init__(model)
        device, dtype = claim_device(model, placement)
        self._network: Any = load_weights(AutoModelForCausalLM, model, device, dtype)
        speed_up(self._network)
        widen_head(self._network)
        ends = self._network.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.pretrained.eos_token_id]
        self._end_tokens = {token for token in ends if token is not None}
        with torch.inference_mode():
            packed = pack(self._network, self.window, self.tokenizer.prompt_ids(_PROBE)[:16][: self.window])
        self.sizes = Sizes.on(device, placement)
        self._scorer = packed and TreeScorer(packed, self.sizes.block, self.usage)
        self._decoder = packed and Decoder(packed, self.usage)
        self._budget = Budget(self.sizes.tokens if packed else 1, self.usage, self._forget)
        self.run_metadata = {
            "device": device.type,
            "dtype": str(dtype).removeprefix("torch."),
            "path": "fast" if packed else "plain",
        }

    def close(self) -> None:
        self._network = self._scorer = self._decoder = None
        release_memory()

    @torch.inference_mode()
    def _logprobs(self, reads: Sequence[Read]) -> Found:
        def attempt(tokens: int) -> Found:
            if self._scorer:
                return self._scorer.read(reads, tokens)
            return read_plainly(self._network, reads, self.usage)

        return self._budget.run(attempt)

    @torch.inference_mode()
    def _generate(self, prompts: Sequence[Prompted]) -> list[Reply]:
        writers = [Writer(prompted, self.tokenizer, self._end_tokens) for prompted in prompts]

        def attempt(tokens: int) -> None:
            if self._decoder:
                self._decoder.write(writers, self.sizes.reduced_to(tokens))
            else:
                write_plainly(self._network, writers, self.usage)

        self._budget.run(attempt)
        return [writer.reply for writer in writers if writer.reply]

    def _forget(self) -> None:
        if self._scorer and self._decoder:
            self._scorer.forget()
            self._decoder.forget()
