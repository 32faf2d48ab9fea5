"""A generated bank with its method and models resolved, and the key of its stored attempts."""

from dataclasses import dataclass

from ..core.hashing import digest
from ..core.settings import key_values
from ..core.task import Task
from .attempts import Assignment, Attempt
from .judging import Judge
from .loaded_models import ModelToLoad
from .methods.base import GenerationMethod, MethodSettings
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

    @property
    def task(self) -> Task:
        return self.settings.task

    @property
    def writing_models(self) -> list[ModelToLoad]:
        """The models that its method calls: the writer, then any guide."""
        return [ModelToLoad(self.settings.model), *([self.guide.to_load] if self.guide else [])]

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
        return attempt_cache(*key)

    def verdict_key(self, row: Assignment, attempt: Attempt) -> str:
        return digest(row.fields_with(attempt.text or "", self.task))
