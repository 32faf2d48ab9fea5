"""An engine that makes up its scores at once. All around the model is the real code of our own engines."""

from collections.abc import Sequence

from contrast_icl import Reply
from contrast_icl.core.model import Model
from contrast_icl.engines.local import LocalEngine, Lookup, LookupResults, TokenizedRequest
from contrast_icl.workers.work import Placement


class InstantEngine(LocalEngine):
    def __init__(self, model: Model, placement: Placement) -> None:
        super().__init__(model)

    def _logprobs(self, lookups: Sequence[Lookup]) -> LookupResults:
        return [
            {token: hash((prompt[-9:], stem, token)) % 99991 / -9999 for token in wanted}
            for prompt, stem, wanted, _ in lookups
        ]

    def _generate(self, prompts: Sequence[TokenizedRequest]) -> list[Reply]:
        raise NotImplementedError("It only scores.")
