"""Text to token ids, the same for every local engine."""

import json
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain, pairwise
from os.path import commonprefix
from typing import Any

from .chat_template import render_chat
from .engine import Message, TokenIds
from .errors import UserError
from .model import Model

Ids = tuple[int, ...]
CHARACTERS_PER_TOKEN = 4
"""Of English, for estimates that need no tokenizer."""
_PLACEHOLDER = "\ue000{}\ue001"


class Tokenizer:
    """A special token's spelling inside a user's text is tokenised as ordinary text."""

    def __init__(self, pretrained: Any, chat_template_kwargs: Mapping[str, Any] | None = None) -> None:
        self.pretrained = pretrained
        self._chat_template_kwargs = chat_template_kwargs or {}
        default, bare = pretrained("a")["input_ids"], self.encode("a")
        adds_bos = default[0] == pretrained.bos_token_id != bare[0]
        self.bos: Ids = (default[0],) if adds_bos else ()
        self._specials = [str(token) for token in pretrained.added_tokens_decoder.values() if token.special]
        self._after = lru_cache(maxsize=16_384)(self._encode_after)
        self._joins_are_exact: dict[str, bool] = {}

    @property
    def has_chat_template(self) -> bool:
        return bool(self.pretrained.chat_template)

    def encode(self, text: str, specials: bool = False) -> Ids:
        """Without BOS."""
        if backend := getattr(self.pretrained, "backend_tokenizer", None):  # Skips a slow Python wrapper.
            backend.encode_special_tokens = not specials
            backend.no_truncation()
            return tuple(backend.encode(text, add_special_tokens=False).ids)
        options = {"add_special_tokens": False, "split_special_tokens": not specials, "verbose": False}
        return tuple(self.pretrained(text, **options)["input_ids"])

    def decode(self, ids: Sequence[int], specials: bool = False) -> str:
        return self.pretrained.decode(
            list(ids), skip_special_tokens=not specials, clean_up_tokenization_spaces=False
        )

    def prompt_ids(self, prompt: str | Sequence[Message]) -> Ids:
        """A text after the BOS, or messages in the chat template, ready for the model's turn."""
        if isinstance(prompt, str):
            return self.bos + self.encode(prompt)
        if any(special in message["content"] for message in prompt for special in self._specials):
            return self._chat_ids_in_parts(prompt)
        return self.encode(self.chat_text(prompt), specials=True)

    def chat_text(self, messages: Sequence[Message]) -> str:
        if not self.has_chat_template:
            raise UserError(f"{self.pretrained.name_or_path} has no chat template. Use an instruction model.")
        return render_chat(self.pretrained, messages, self._chat_template_kwargs)

    def scoring_ids(self, blocks: Sequence[str], continuations: Sequence[str]) -> TokenIds:
        """The ids of the joined blocks and of each continuation in that context, as if tokenised whole.

        Each block is tokenised once, after the word that precedes it, and is remembered.
        """
        joined = self._ids_by_block(blocks, continuations)
        if joined is None:
            return self._ids_of_whole("".join(blocks), continuations)
        # No tokenizer promises that one word of context is enough, so each kind of join is checked once.
        joins = "|".join(
            sorted({left[-1:] + right[:3] for left, right in pairwise([*blocks, *continuations])})
        )
        if joins not in self._joins_are_exact:
            self._joins_are_exact[joins] = joined == self._ids_of_whole("".join(blocks), continuations)
        return joined if self._joins_are_exact[joins] else self._ids_of_whole("".join(blocks), continuations)

    def chat_scoring_ids(self, messages: Sequence[Message], continuations: Sequence[str]) -> TokenIds:
        ids, text = self.prompt_ids(messages), self.chat_text(messages)
        whole = self.encode(text, specials=True)
        split = _split(whole, [self.encode(text + answer, specials=True) for answer in continuations])
        return TokenIds(ids[: len(ids) - len(whole) + len(split.prompt)], split.continuations)

    def _ids_of_whole(self, prompt: str, continuations: Sequence[str]) -> TokenIds:
        return _split(self.prompt_ids(prompt), [self.prompt_ids(prompt + answer) for answer in continuations])

    def _ids_by_block(self, blocks: Sequence[str], continuations: Sequence[str]) -> TokenIds | None:
        contexts = ["", *map(_last_word, blocks)]
        if None in contexts:
            return None
        pieces = [self._after(context, block) for context, block in zip(contexts, blocks, strict=False)]
        answers = [self._after(contexts[-1], answer) for answer in continuations]
        if not all(pieces) or not all(answers):
            return None
        return TokenIds(tuple(chain(self.bos, *pieces)), tuple(answers))

    def _encode_after(self, context: str, text: str) -> Ids:
        """Empty where a token spans the join."""
        before, both = self.encode(context), self.encode(context + text)
        return both[len(before) :] if both[: len(before)] == before else ()

    def _chat_ids_in_parts(self, messages: Sequence[Message]) -> Ids:
        blanks = [{**message, "content": _PLACEHOLDER.format(i)} for i, message in enumerate(messages)]
        ids, rest = (), self.chat_text(blanks)
        for blank, message in zip(blanks, messages, strict=True):
            markup, _, rest = rest.partition(blank["content"])
            ids += self.encode(markup, specials=True) + self.encode(message["content"])
        return ids + self.encode(rest, specials=True)


def _last_word(text: str) -> str | None:
    """With the white space around it. None where the text has no white space to start from."""
    parts = text.rsplit(None, 1)
    return text[len(parts[0]) :] if len(parts) == 2 else None


def _split(prompt: Ids, wholes: Sequence[Ids]) -> TokenIds:
    """Where a label's first token absorbs the prompt's last, that token counts as the label's."""
    shared = min(len(commonprefix([prompt, *wholes])), *(len(whole) - 1 for whole in wholes))  # pyright: ignore
    return TokenIds(prompt[:shared], tuple(whole[shared:] for whole in wholes))


@cache
def _load(name: str, revision: str | None, trust_remote_code: bool, template_kwargs_json: str) -> Tokenizer:
    from transformers import AutoTokenizer

    pretrained = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=trust_remote_code)
    return Tokenizer(pretrained, json.loads(template_kwargs_json))


def load_tokenizer(model: Model) -> Tokenizer | None:
    """None for a served model that names no tokenizer."""
    if model.tokenizer is None:
        return None
    template_kwargs_json = json.dumps(model.spec.chat_template_kwargs)  # The cache needs a hashable key.
    return _load(
        model.tokenizer, model.tokenizer_revision, model.spec.trust_remote_code, template_kwargs_json
    )
