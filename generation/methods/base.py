"""The base class of a generation method, and what a method is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle
from typing import Any, ClassVar, NamedTuple

from ...core.engine import Engine, GenerateRequest, Message, Reply
from ...core.hashing import derived_seed
from ...core.model import Model
from ...core.settings import Settings
from ...tasks.task import Task
from ...tokenization.tokenizer import CHARACTERS_PER_TOKEN, load_tokenizer
from ..attempts import Attempt, EditRequest
from ..decoding import Decoding
from ..judging import Fields, Verdict
from ..prompts import PROMPT_TOKENS, edit_format, edit_schema, fill, worked_examples
from ..replies import UnusableReply, read_edit
from .feedback import FEEDBACK_WORDING, feedback
from .request_text import RequestText

Prompt = str | tuple[Message, ...]
_ROLES = ("user", "assistant")


class MethodOptions(Settings):
    """A method's own settings, which a bank gives under `options`."""


class TokenEstimate(NamedTuple):
    """The rough cost of one attempt, for `plan`."""

    requests: float
    read: float
    written: float


@dataclass(frozen=True)
class MethodSettings:
    """The part of a job that a method may depend on. A change to it makes new attempts."""

    task: Task
    model: Model
    decoding: Decoding
    seed: int
    templates: Mapping[str, str]
    """The method's templates, with those of the job in place of the defaults."""
    options: MethodOptions
    examples: Sequence[Mapping[str, str]]
    """Worked examples, if the method `needs_examples`."""


@dataclass(frozen=True)
class MethodModels:
    """The loaded models that a method calls."""

    writer: Engine
    guide: Callable[[Sequence[Fields]], list[Verdict]] | None = None
    """Gives each text's label probabilities, if the method `needs_guide`."""


class GenerationMethod(ABC):
    """Writes counterfactuals. Checking, judging, retrying and storing them is done for it."""

    Options: ClassVar[type[MethodOptions]] = MethodOptions
    version: ClassVar[int] = 1
    """Raise it when the same settings would give other edits, so that no stored attempt is reused."""
    templates: ClassVar[Mapping[str, str]] = {}
    """Its prompts, by name. A bank can replace them under `templates`."""
    needs_guide: ClassVar[bool] = False
    needs_examples: ClassVar[bool] = False
    final_faults: ClassVar[tuple[str, ...]] = ("too_long",)
    """Faults that new sampling would not fix, so that the row is not tried again."""
    hint: ClassVar[str | None] = None
    """Advice to print when a bank has no accepted edit."""

    def __init__(self, settings: MethodSettings) -> None:
        """Also runs before any model loads, so it can refuse a task with a UserError."""
        self.settings = settings
        self.task = settings.task
        self.options: Any = settings.options

    @staticmethod
    def default_examples(task: Task) -> Sequence[Mapping[str, str]]:
        """Returns the worked examples for a bank that gives none, if the method `needs_examples`."""
        return worked_examples(task)

    @property
    def uses_chat(self) -> bool:
        """Whether it may call `chat`, so that its attempts depend on the model's `chat`."""
        return True

    @abstractmethod
    def write(self, edits: Sequence[EditRequest], models: MethodModels) -> Sequence[Attempt | None]:
        """Returns one attempt for each edit, in order. None means that a server failed to answer."""

    def estimate(self, text: str) -> TokenEstimate:
        """Estimates the cost of one attempt. The default is one request that rewrites the whole text."""
        length = len(text) / CHARACTERS_PER_TOKEN
        return TokenEstimate(requests=1, read=length + PROMPT_TOKENS, written=length)

    def instructions(self) -> list[str]:
        """Lists the wording of its requests. An edit that repeats some of it is rejected."""
        formats = [edit_format(self.task, "", as_json) for as_json in (False, True)]
        return [*self.settings.templates.values(), *formats, *FEEDBACK_WORDING]

    @cached_property
    def request_text(self) -> RequestText:
        examples = [text for one in self.settings.examples for text in one.values()]
        return RequestText(self.instructions(), examples)

    def fill(self, template: str, edit: EditRequest, **values: str) -> str:
        """Fills the named template. `values` are for markers of the method's own."""
        return fill(self.settings.templates[template], self.task, edit, values)

    def feedback(self, edit: EditRequest) -> str:
        """Says in one line why the last attempt was rejected. On the first try it is empty."""
        return feedback(edit, self.task)

    def chat(self, question: str, shown: Sequence[tuple[str, str]] = ()) -> Prompt:
        """Wraps a question as a chat message, or as plain text under `chat: false` or with no template.

        `shown` are earlier questions, each with its answer.
        """
        model = self.settings.model
        texts = [*chain.from_iterable(shown), question]
        tokenizer = load_tokenizer(model)
        lacks_template = tokenizer and not tokenizer.has_chat_template and not model.capabilities.served
        if lacks_template or (model.spec.chat is False and not model.is_served_chat):
            return "".join(f"{text}\n\n" for text in texts)
        return tuple({"role": role, "content": text} for role, text in zip(cycle(_ROLES), texts))

    def request(
        self, edit: EditRequest, prompt: Prompt, *seed: object, like: str | None = None, spare: int = 64
    ) -> GenerateRequest:
        """Builds a request under the bank's `decoding`. A retry samples, with a seed of its own.

        The reply has room for a text as long as `like` (by default the example), and `spare` more tokens.
        `seed` tells apart several requests for one edit.
        """
        decoding = self.settings.decoding
        tokenizer = load_tokenizer(self.settings.model)
        text = edit.example.text if like is None else like
        length = len(tokenizer.encode(text)) if tokenizer else len(text.encode()) // 3
        temperature = decoding.retry_temperature if edit.number else decoding.temperature
        return GenerateRequest(
            prompt,
            max_tokens=decoding.max_tokens or length * 4 // 3 + spare,
            temperature=temperature,
            top_p=decoding.top_p if temperature else 1.0,
            seed=derived_seed(self.settings.seed, edit.number, edit.key, *seed),
        )

    def rewrite(
        self, edits: Sequence[EditRequest], questions: Sequence[str], writer: Engine
    ) -> list[Attempt | None]:
        """Asks each question, with any feedback and a reply format added, and reads the edited text."""
        as_json = writer.structured_output and self.settings.decoding.structured
        schema = edit_schema(self.task) if as_json else None
        requests = []
        for edit, question in zip(edits, questions, strict=True):
            parts = [question, self.feedback(edit), edit_format(self.task, edit.target, as_json)]
            prompt = self.chat("\n\n".join(filter(None, parts)))
            requests.append(replace(self.request(edit, prompt), json_schema=schema))
        replies = writer.generate(requests) if requests else []
        return [self.parse(edit, reply) for edit, reply in zip(edits, replies, strict=True)]

    def parse(self, edit: EditRequest, reply: Reply) -> Attempt | None:
        """Reads the edited text, and any label that the model gave it, from a reply."""
        if reply.finish == "error":
            return None
        task = self.task
        original = task.shown(edit.example.fields[task.edit_index])
        try:
            text, label = read_edit(reply, original, task.labels, task.fields[task.edit_index])
        except UnusableReply as fault:
            return Attempt(fault=str(fault), reply=reply.text, tokens=reply.tokens)
        fault = None if label in (None, edit.target) else "label_not_flipped"
        return Attempt(text, fault, label=label, reply=reply.text, tokens=reply.tokens)
