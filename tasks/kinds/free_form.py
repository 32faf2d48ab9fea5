"""Free-form: the model writes its answer, which is compared with each of the row's right answers."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow as pa

from ...core.records import Example
from ...storage import legacy
from ..grading import grade, with_columns
from ..values import matched_value
from .base import Row
from .written import Written


class FreeForm(Written):
    keys = (*Written.keys, "pattern", "strict")
    metrics = ("exact-match", "f1")

    def check(self) -> None:
        super().check()
        try:
            re.compile(self.task.pattern or "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"the pattern is no regular expression: {error}.") from None

    def described(self, example: Example) -> dict[str, list[str]]:
        return {"answers": self.right_answers(example.answers)}

    def graded(self, table: pa.Table, queries: Mapping[str, Example]) -> pa.Table:
        """Adds `prediction`, `exact_match` and `f1`, and extracts the `answers` too."""
        replies, reasoning = zip(*legacy.replies_and_reasoning(table), strict=True)
        predictions = list(map(self._prediction, replies))
        answers = list(map(self.right_answers, table["answers"].to_pylist()))
        exact, f1 = zip(*map(partial(grade, strict=self.task.strict), predictions, answers), strict=True)
        labels = [right[0] for right in answers]
        table = with_columns(table, label=labels, answers=answers, reply=replies, reasoning=reasoning)
        place = table.column_names.index("label") + 1
        table = table.add_column(place, "prediction", pa.array(predictions, pa.string()))
        table = table.add_column(place + 1, "exact_match", pa.array(exact, pa.bool_()))
        return table.add_column(place + 2, "f1", pa.array(f1, pa.float64()))

    def extract(self, text: str) -> str | None:
        """The answer in a reply: all of it, or what `pattern` first finds. None if it has none."""
        return (matched_value(self.task.pattern, text) if self.task.pattern else text).strip() or None

    def right_answers(self, written: Sequence[str]) -> list[str]:
        """What replies are compared with. `pattern` picks the answer out of a worked solution too."""
        return [self.extract(text) or text for text in written]

    def _prediction(self, reply: str) -> str | None:
        """A base model that skips its answer goes on to the next example, which is no answer either."""
        opening = self.task.template.partition("{")[0].strip()
        skips = opening and reply.lstrip(" ").startswith("\n") and reply.lstrip().startswith(opening)
        return None if skips else self.extract(reply)

    def partial_grades(self, row: Row) -> dict[str, float]:
        return {"token F1": row["f1"]}
