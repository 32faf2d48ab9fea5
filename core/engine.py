"""The engine protocol, with its requests and answers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Message = Mapping[str, str]
Usage = Counter[str]
"""Running totals that run.json sums per stage: `tokens_submitted`, `tokens_computed`, and any others."""


@dataclass(frozen=True, slots=True)
class TokenIds:
    """A prompt's ids, and for each continuation the one or more ids that follow them."""

    prompt: tuple[int, ...]
    continuations: tuple[tuple[int, ...], ...]
    prefix: tuple[int, ...] = field(default=(), compare=False, repr=False)
    """A beginning of `prompt`. Prompts that hold the same object here need be compared only after it."""

    @property
    def length(self) -> int:
        """The number of tokens in the prompt and its longest continuation."""
        return len(self.prompt) + max(map(len, self.continuations), default=0)


@dataclass(frozen=True, slots=True)
class ScoreRequest:
    """Asks for the log-probability of each continuation after the prompt."""

    prompt: str
    continuations: tuple[str, ...]
    ids: TokenIds | None = None
    """Where given, these are scored and the text is not tokenised again."""
    messages: tuple[Message, ...] = ()
    """For a chat server: where given, the turns to send in place of `prompt`."""
    needs_logprobs: bool = False
    """The continuations are texts that no reply would name, so a server must score them token by token."""
    seed: int = 0
    """For a server whose `options` make it sample."""


@dataclass(frozen=True, slots=True)
class Score:
    """Answers a `ScoreRequest`."""

    logprobs: tuple[float | None, ...]
    """Per continuation, the sum of its tokens' whole-vocabulary log-probabilities. None: not reported."""
    scored_by: Literal["logprobs", "top-logprobs", "answer", "failed"] = "logprobs"
    """`failed`: a server's reply stayed empty or cut, and the next run asks for it again."""
    answer: int | None = None
    """The continuation that the model wrote, where it gives no log-probabilities."""
    reply: str | None = field(default=None, compare=False)
    """What a server wrote."""


@dataclass(frozen=True, slots=True)
class GenerateRequest:
    """Asks the model to write a text."""

    prompt: str | tuple[Message, ...]
    """Text to continue as it is, or messages for the model's chat template."""
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    stop: tuple[str, ...] = ()
    json_schema: Mapping[str, Any] | None = None
    """Honoured by engines whose `structured_output` is true."""
    ids: tuple[int, ...] | None = None
    """Where given, the model continues these, and the prompt is not tokenised again."""
    shared: int = field(default=0, kw_only=True, compare=False, repr=False)
    """Characters at the prompt's start that are worth a server's cache. Its engine sets this."""
    direct: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """The answer is wanted without reasoning. A server that reasons is asked not to."""

    @property
    def messages(self) -> tuple[Message, ...]:
        return ({"role": "user", "content": self.prompt},) if isinstance(self.prompt, str) else self.prompt


@dataclass(frozen=True, slots=True)
class Reply:
    """Answers a `GenerateRequest`."""

    text: str
    """The generated text, without the stop string."""
    finish: Literal["stop", "length", "too_long", "refusal", "error"]
    """`too_long`: the prompt and `max_tokens` exceed the window, and nothing was generated."""
    tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an engine class declares as its `capabilities`. Other code asks this, never the engine's name."""

    loads_weights: bool = False
    """The model's `name` is a hub id or a folder. Its revision, window and tokenizer are read from there."""
    served: bool = False
    """It sends whole prompts as text to a server, concurrently, and takes no CPU or GPU of its own."""
    prefix_cache: bool = False
    """It remembers many earlier prefixes, not only the last, even on a CPU."""


class Engine(Protocol):
    """A loaded language model. Answers come in the order of the requests."""

    structured_output: bool

    @property
    def usage(self) -> Usage: ...

    def score(self, requests: Sequence[ScoreRequest]) -> list[Score]: ...

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Reply]: ...
