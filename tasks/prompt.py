"""A written prompt, and the requests that score it."""

from collections.abc import Hashable
from dataclasses import dataclass

from ..core.engine import Message, ScoreRequest, TokenIds
from ..core.records import Example

Demos = tuple[Example, ...]


@dataclass(frozen=True, slots=True)
class Fitted:
    """A prompt, and for each label the continuation whose log-probability is that label's score."""

    prompt: str
    continuations: tuple[str, ...]
    """They may differ from query to query, in number too. A free-form task has none."""
    ids: TokenIds | None
    """None without a tokenizer. Each continuation's ids begin with those of its context."""
    demos: Demos
    """Those in the prompt, as far as they are in it. Under `cut-*`, those that are whole."""
    overflowed: bool = False
    query_shortened: bool = False
    contexts: tuple[str, ...] = ()
    """Under channel scoring, what stands between the prompt and each continuation, and is not scored."""
    context_tokens: tuple[int, ...] = ()
    messages: tuple[Message, ...] = ()
    """The turns that a chat server is sent in place of `prompt`."""
    needs_logprobs: bool = False
    """See `ScoreRequest`. Prompts with `contexts` always do."""
    seed: int = 0
    """For a server that samples."""

    @property
    def labels_cut_off(self) -> bool:
        return self.ids is not None and not any(self.ids.continuations) and bool(self.continuations)

    @property
    def key(self) -> Hashable:
        """Prompts with equal keys have equal scores."""
        turns = self.messages and tuple(message["content"] for message in self.messages)
        return self.prompt, self.contexts, self.continuations, turns, self.seed

    def requests(self, with_ids: bool) -> list[ScoreRequest]:
        """Returns the requests whose scores, joined in order, are those of the continuations."""
        ids = self.ids if with_ids else None
        if not self.contexts:
            return [
                ScoreRequest(
                    self.prompt, self.continuations, ids, self.messages, self.needs_logprobs, self.seed
                )
            ]
        requests = []
        for index, (context, text) in enumerate(zip(self.contexts, self.continuations, strict=True)):
            own = None
            if ids:
                tokens = ids.continuations[index]
                given = self.context_tokens[index]
                own = TokenIds(ids.prompt + tokens[:given], (tokens[given:],), ids.prefix)
            requests.append(ScoreRequest(self.prompt + context, (text,), own, needs_logprobs=True))
        return requests
