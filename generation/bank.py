"""A generated bank with its method and models resolved, and the key of its stored attempts."""

from dataclasses import dataclass
from functools import cached_property

from ..core.hashing import digest
from ..core.model import Model
from ..core.settings import key_values
from ..tasks.task import Task
from ..tokenization.tokenizer import load_tokenizer
from .attempts import Assignment, Attempt
from .judging import Judge
from .methods.base import GenerationMethod, MethodSettings
from .methods.request_text import RequestText
from .result_cache import ResultCache, attempt_cache
from .spec import BankSpec


@dataclass(frozen=True)
class ResolvedBank:
    spec: BankSpec
    method: type[GenerationMethod]
    settings: MethodSettings
    judge: Judge | None = None
    guide: Judge | None = None
    code_hash: str | None = None
    """Of a user's method."""
    fluency: Model | None = None
    """Scores the perplexity of candidates."""

    @property
    def task(self) -> Task:
        return self.settings.task

    @cached_property
    def request_text(self) -> RequestText:
        return self.method(self.settings).request_text

    @property
    def writing_models(self) -> list[Model]:
        """The models that an attempt needs: the writer, then any guide and any scorer of fluency."""
        return [self.settings.model, *filter(None, (self.guide and self.guide.model, self.fluency))]

    @property
    def cache(self) -> ResultCache[Attempt]:
        """Its stored attempts. The key leaves out the judge and the limits, so these can change."""
        settings = self.settings
        task = self.task
        guidance = [self.guide and self.guide.identity, settings.examples]
        key = [
            self.method.version,
            [self.spec.method, settings.seed, settings.decoding, settings.model.identity],
            list(settings.templates.values()),
            [task.name, task.fields, task.labels, task.edit_index, task.keep_break_tags],
            guidance if any(guidance) else None,
        ]
        if options := key_values(settings.options):
            key.append(options)
        if self.code_hash:  # A user's method may read any part of the task.
            key.append([self.code_hash, task])
        if self._leaves_out_chat_template:
            key.append({"chat": False})
        if self.spec.candidates > 1:
            key.append(
                {"candidates": self.spec.candidates, "fluency": self.fluency and self.fluency.identity}
            )
        if not self.spec.feedback:
            key.append({"feedback": False})
        return attempt_cache(*key, served=settings.model.capabilities.served)

    @property
    def _leaves_out_chat_template(self) -> bool:
        """Whether `chat: false` changes any of its prompts."""
        model = self.settings.model
        if model.spec.chat is not False or model.is_served_chat or not self.method(self.settings).uses_chat:
            return False
        tokenizer = load_tokenizer(model)
        return tokenizer.has_chat_template if tokenizer else not model.capabilities.served

    def attempt_key(self, row: Assignment, number: int, rejected: Attempt | None) -> str:
        """Names an attempt. What a retry is told depends on the judge and the limits, so it is named too."""
        key = row.attempt_key(number)
        return f"{key}-{digest(rejected.fault, rejected.text)}" if rejected and self.spec.feedback else key

    def verdict_key(self, row: Assignment, attempt: Attempt) -> str:
        return digest(row.fields_with(attempt.text or "", self.task))
