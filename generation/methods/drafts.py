"""A text that is rewritten part by part, and the guide that reads it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ...core.engine import Reply
from ...core.text import Span
from ...tasks.task import Task
from ..attempts import Attempt, EditRequest, distance
from ..judging import Fields, Verdict
from ..replies import UnusableReply
from .base import GenerationMethod, MethodModels
from .phrases import cuts, spliced


@dataclass(eq=False)
class Part:
    """A stretch of a text that is rewritten as one."""

    draft: "Draft[Any]"
    span: Span
    sentence: Span
    """What must be left out for it to go."""
    rewrite: str = ""

    @property
    def text(self) -> str:
        return self.draft.text[self.span[0] : self.span[1]]

    @property
    def indent(self) -> str:
        """The space before a text's first sentence, which a rewrite lacks."""
        return self.text.removesuffix(self.text.lstrip())


P = TypeVar("P", bound=Part)
T = TypeVar("T")


class Draft(Generic[P]):
    """One edit while a method works on it."""

    def __init__(self, edit: EditRequest, method: GenerationMethod) -> None:
        task, settings = method.task, method.settings
        self.edit = edit
        self.text = edit.example.fields[task.edit_index]
        self.old, self.new = edit.example.label, edit.target
        self.labels = task.labels
        self.context = dict(zip(task.fields, map(task.shown, edit.example.fields), strict=True))
        """The fields that are not edited."""
        del self.context[task.fields[task.edit_index]]
        self.examples = [one for one in settings.examples if self.old in one and self.new in one]
        self.asks_in_words = settings.model.is_served_chat or not self.examples
        """A model that has no pattern to continue, or cannot continue one, has to be told."""
        self.request_text = method.request_text
        self.parts: list[P] = []
        self.left_out = set[Span]()
        self.faults: list[tuple[str, str]] = []
        """The reason for each discarded reply, and the reply."""
        self.tokens = 0

    @property
    def rewritten(self) -> list[P]:
        return [part for part in self.parts if part.rewrite and part.sentence not in self.left_out]

    @property
    def edited(self) -> str:
        rewrites = {part.span: part.indent + part.rewrite for part in self.rewritten}
        return spliced(self.text, rewrites | dict.fromkeys(cuts(self.text, self.left_out), ""))

    def question(self, fields: Mapping[str, str], text: str) -> str:
        """Writes the lines of a prompt that stand before the rewrite of `text`."""
        return f"{self.other_fields(fields)}{self.old}: {text}\n"

    def other_fields(self, fields: Mapping[str, str]) -> str:
        return "".join(f"{name.capitalize()}: {fields[name]}\n" for name in self.context)

    def read(self, reply: Reply, parse: Callable[..., T], *asked: object) -> T | None:
        """Returns `parse(reply, *asked)`, or records why the reply is of no use."""
        self.tokens += reply.tokens
        try:
            if reply.finish == "error":
                raise UnusableReply("error")
            return parse(reply, *asked)
        except UnusableReply as fault:
            self.faults.append((str(fault), reply.text))
            return None

    def leave_out(self, sentence: Span, within: float) -> None:
        """Drops a sentence, unless no rewrite would remain or the edit's distance would exceed `within`."""
        self.left_out.add(sentence)
        if not self.rewritten or distance(self.text, self.edited) > within:
            self.left_out.remove(sentence)

    def result(self, causes: Sequence[str], if_untouched: str) -> Attempt | None:
        """`causes` are the words that were replaced. `if_untouched` is the fault where none is recorded."""
        if any(fault == "error" for fault, _ in self.faults):
            return None
        if self.rewritten:
            return Attempt(self.edited, rationale=" | ".join(causes), tokens=self.tokens)
        fault, reply = self.faults[0] if self.faults else (if_untouched, "")
        return Attempt(fault=fault, reply=reply, tokens=self.tokens)


Reading = tuple[Draft[Any], str]
"""A text, to be read in the place of a draft's."""


class Guide:
    """Asks the bank's guide about texts, each distinct one once."""

    def __init__(self, task: Task, models: MethodModels) -> None:
        assert models.guide, "the method needs a guide"
        self._task = task
        self._ask = models.guide
        self._known: dict[Fields, Verdict] = {}

    def verdicts(self, texts: Sequence[Reading]) -> list[Verdict]:
        rows = [draft.edit.fields_with(text, self._task) for draft, text in texts]
        new = [row for row in dict.fromkeys(rows) if row not in self._known]
        self._known.update(zip(new, self._ask(new), strict=True))
        for (draft, _), row in zip(texts, rows, strict=True):
            if self._known[row].failed:
                draft.faults.append(("error", ""))
        return [self._known[row] for row in rows]

    def strengths(self, texts: Sequence[Reading]) -> list[float]:
        """Gives each text's strength: the log-odds of the old label against the one wanted."""
        verdicts = zip(texts, self.verdicts(texts), strict=True)
        return [verdict.log_odds(self._task, draft.edit) for (draft, _), verdict in verdicts]

    def strengths_in_groups(self, groups: Sequence[tuple[Draft[Any], Sequence[str]]]) -> list[list[float]]:
        found = iter(self.strengths([(draft, text) for draft, texts in groups for text in texts]))
        return [[next(found) for _ in texts] for _, texts in groups]
