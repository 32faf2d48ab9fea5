"""A modelled writer and guide. They know words' polarity, so `sentences` goes through its usual rounds."""

import json
import os
import random
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from card import Card, wait_until
from executor import ModelledExecutor
from transformers import AutoConfig, AutoTokenizer

from contrast_icl.engines.encoders import classifier
from contrast_icl.tokenization.tokenizer import Tokenizer

_WORD = re.compile(r"[A-Za-z]+")
_SKILL = 0.6
"""The chance that the writer turns a word that speaks for the old label."""
_GUIDE_PARAMETERS = 67e6


@cache
def polarity() -> dict[str, float]:
    return json.loads(Path(os.environ["MODELLED_CARD"]).with_name("polarity.json").read_text())


class EditingExecutor(ModelledExecutor):
    def _init_executor(self) -> None:
        super()._init_executor()
        pretrained = AutoTokenizer.from_pretrained(self.model_config.tokenizer)
        self._tokenizer = pretrained.backend_tokenizer
        self._words = Tokenizer(pretrained)  # Quicker, as this time would be the card's and not the host's.

    def answer(self, tokens: list[int], prompt_length: int, params: Any) -> tuple[Iterator[int], list[float]]:
        if asked := params.logprob_token_ids:  # As the judge.
            text = self._tokenizer.decode(list(tokens)).rpartition("Sentence:")[2]
            total = sum(polarity().get(word.lower(), 0) for word in _WORD.findall(text))
            wrong = " Neg" if total > 0 else " Pos"
            return repeat(5), [-3.0 * self._tokenizer.decode([one]).startswith(wrong) for one in asked]
        *_, question, opening = self._tokenizer.decode(tokens[prompt_length - 160 : prompt_length]).split(
            "\n"
        )
        old, _, sentence = question.partition(": ")
        new, word, sign = ("Negative", "awful", 1) if old == "Positive" else ("Positive", "superb", -1)
        draw = random.Random(sentence + opening).random
        known = polarity()

        def turned(found: re.Match[str]) -> str:
            return word if sign * known.get(found[0].lower(), 0) > 0.5 and draw() < _SKILL else found[0]

        listed = f" {word}\n{new}:" if opening.startswith("Changes:") else ""
        reply = self._words.encode(f"{listed} {_WORD.sub(turned, sentence)}\n\n")
        return chain(reply[len(tokens) - prompt_length :], repeat(5)), []


class _Guide(torch.nn.Module):
    device = torch.device("cpu")

    def __init__(self, name: str) -> None:
        super().__init__()
        self.config = AutoConfig.from_pretrained(name)
        words = AutoTokenizer.from_pretrained(name).convert_ids_to_tokens(range(self.config.vocab_size))
        self._weights = torch.tensor([polarity().get(word, 0.0) for word in words])
        self._card = Card()

    def forward(self, input_ids: torch.Tensor, **_: Any) -> Any:
        end = self._card.queue(_GUIDE_PARAMETERS, input_ids.numel())
        total = self._weights[input_ids].sum(1).clamp(-8, 8)
        wait_until(end)
        return SimpleNamespace(logits=torch.stack([-total, total], 1) / 2)


# The replica loads its writer, and with it this module, before its guide.
classifier.load_weights = lambda _, model, *__: _Guide(model.spec.name)
classifier._TOKENS_ON_CPU = classifier._TOKENS_ON_GPU
