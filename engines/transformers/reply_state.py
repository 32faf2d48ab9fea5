"""Tracks one reply while it is generated: samples each token, and decides when to stop."""

import random
from collections.abc import Sequence, Set
from typing import Literal

import torch

from ...core.engine import Reply
from ...replies.reader import cut_at_stop
from ...tokenization.tokenizer import Tokenizer
from ..local import TokenizedRequest

_CONTEXT = 4
"""Prompt tokens decoded with a reply, since SentencePiece drops the space that a text begins with."""


class ReplyState:
    def __init__(self, tokenized: TokenizedRequest, tokenizer: Tokenizer, end_tokens: Set[int]) -> None:
        self.request = tokenized.request
        self.prompt = tokenized.ids
        self.ids = tokenized.ids
        """The prompt and the reply so far."""
        self.tokens: list[int] = []
        self.reply: Reply | None = None
        self._closing_tag = tokenized.closing_tag
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens
        self._random = random.Random(self.request.seed)

    @property
    def tokens_left(self) -> int:
        return self.request.max_tokens - len(self.tokens)

    def advance(self, draft: Sequence[int], steps: Sequence[tuple[torch.Tensor, int]]) -> int:
        """Writes a token from each step's logits and likeliest token, until one departs from the draft.

        Returns how many it wrote. Each takes one draw from the request's own stream, so neither a draft nor
        the rest of the batch can change a reply.
        """
        for count, (logits, likeliest) in enumerate(steps):
            token = self._sample(logits) if self.request.temperature > 0 else likeliest
            self._add(token)
            if self.reply or count == len(draft) or token != draft[count]:
                return count + 1
        return len(steps)

    def _sample(self, logits: torch.Tensor) -> int:
        weights = (logits.double() / self.request.temperature).softmax(-1)
        if self.request.top_p < 1:
            weights = _nucleus(weights, self.request.top_p)
        sums = weights.cumsum(-1)
        return int(torch.searchsorted(sums, sums[-1] * self._random.random(), right=True))

    def _add(self, token: int) -> None:
        """Appends a token, and sets `reply` if it is the last."""
        self.tokens.append(token)
        self.ids += (token,)
        if token in self._end_tokens:
            self.reply = self._cut_at_stop(self.tokens[:-1], "stop")
        elif len(self.tokens) >= self.request.max_tokens or self._may_have_stopped():
            reply = self._cut_at_stop(self.tokens, "length")
            if reply.finish == "stop" or len(self.tokens) >= self.request.max_tokens:
                self.reply = reply

    def _may_have_stopped(self) -> bool:
        if not self.request.stop:
            return False
        longest = max(len(stop.encode()) for stop in self.request.stop)
        tail = self._tokenizer.decode(self.ids[-longest - _CONTEXT :])
        return any(stop in tail for stop in self.request.stop)

    def _cut_at_stop(self, tokens: list[int], otherwise: Literal["stop", "length"]) -> Reply:
        context = self.prompt[-_CONTEXT:]
        before = self._tokenizer.decode(context)
        both = self._tokenizer.decode([*context, *tokens])
        text = both[len(before) :] if both.startswith(before) else self._tokenizer.decode(tokens)
        return cut_at_stop(Reply(text, otherwise, len(self.tokens)), self.request, self._closing_tag)


def _nucleus(weights: torch.Tensor, top_p: float) -> torch.Tensor:
    """Zeroes all but the fewest tokens that hold `top_p`. It sorts only as many as that takes."""
    count = 64
    while True:
        top = weights.topk(min(count, len(weights)))
        sums = top.values.cumsum(-1)
        if sums[-1] >= top_p or count >= len(weights):
            kept = int((sums < top_p).sum()) + 1
            return torch.zeros_like(weights).scatter_(0, top.indices[:kept], top.values[:kept])
        count *= 16
