"""The base of kinds whose model writes its answer."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from ...core.engine import Engine, GenerateRequest, Reply
from ...core.errors import UserError
from ...core.model import Model
from ...core.records import Example
from ...replies.reader import read_reply_to
from ...replies.reasoning import open_reasoning
from ...replies.room import generate_with_room
from ..grading import grading_key
from ..measures import CellMetrics, fit_metrics, is_equal
from ..metrics import column_of
from ..prompt import Fitted
from .base import EXAMPLE_COLUMNS, PROMPT_COLUMNS, Kind, Row


class Written(Kind):
    """`graded` must add the `prediction`, and for each of the `metrics` a column of grades from 0 to 1."""

    keys = ("max_tokens", "stop")
    data_keys = ("no_answer",)
    reader = "answers"
    holds_lists = True
    asks = "generate"
    schema = pa.schema(
        [
            *EXAMPLE_COLUMNS,
            ("answers", pa.list_(pa.string())),
            ("reply", pa.string()),
            ("reasoning", pa.string()),  # What the model wrote before its reply. Null if it did not reason.
            ("finish", pa.string()),  # stop, length, refusal or error.
            *PROMPT_COLUMNS,
        ]
    )

    def check(self) -> None:
        if self.task.scoring == "channel":
            raise ValueError("channel scoring needs labels, or options that the template does not list.")
        if "" in self.stops:
            raise ValueError("a stop string cannot be empty. For none, write `stop: []`.")

    def stratum(self, example: Example) -> str:
        return ""  # Answers are no classes: the commonest ones would fill a sample.

    @property
    def reply_tokens(self) -> int:
        return self.task.max_tokens

    @property
    def stops(self) -> tuple[str, ...]:
        usual = tuple(filter(None, ("\n", self.task.separator.strip())))
        return usual if self.task.stop is None else self.task.stop

    @classmethod
    def ask(cls, prompts: Sequence[tuple[Kind, Fitted]], engine: Engine, model: Model) -> list[Reply]:
        """Replies are greedy, and equal prompts are answered once."""
        served = model.capabilities.served
        keys = [(fitted.key, kind.stops) for kind, fitted in prompts]
        distinct = dict(zip(keys, prompts, strict=True))
        requests = {key: _request(kind, fitted, served) for key, (kind, fitted) in distinct.items()}
        texts = {id(request): distinct[key][1].prompt for key, request in requests.items()}
        written = generate_with_room(
            engine, model, list(requests.values()), lambda one: (texts[id(one)], len(one.ids or ()))
        )
        replies = dict(zip(requests, written, strict=True))
        if any(reply.finish == "too_long" for reply in replies.values()):
            raise UserError(
                f"A prompt and `max_tokens` exceed the window of {model.spec.label}. Use fewer shots, "
                "or set the model's `tokenizer` and its true `window`, so that prompts are fitted."
            )
        return [replies[key] for key in keys]

    def has_failed(self, said: Reply) -> bool:
        return said.finish == "error"

    def stored(self, query: Example, fitted: Fitted, said: Reply) -> dict[str, Any]:
        request = _request(self, fitted, served=False)
        reasoning, reply, _ = read_reply_to(request, said, open_reasoning(fitted.prompt))
        return {
            "answers": query.answers,
            "reply": reply,
            "reasoning": reasoning or None,
            "finish": said.finish,
        }

    def grading_key(self, queries: Iterable[Example]) -> str:
        return grading_key(self.task)

    def truth(self, row: Row) -> str:
        return " or ".join(row["answers"])

    def is_right(self, row: Row) -> bool:
        return row[column_of(self.metrics[0])] == 1

    def doubtful_replies(self, table: pa.Table) -> list[str]:
        return [row["reply"] for row in table.to_pylist() if not self.is_right(row)]

    def measure(self, table: pa.Table) -> CellMetrics:
        """Its `accuracy` is the metric that it is ranked by."""
        grades = {name: table[column_of(name)].to_numpy() for name in self.metrics}
        metrics = {
            "n": len(table),
            "accuracy": float(grades[self.ranked_by].mean()),
            **{column_of(name): float(own.mean()) for name, own in grades.items()},
            **fit_metrics(table),
            "replies_cut": int(is_equal(table["finish"], "length").sum()),
            "unanswered": table["prediction"].null_count,
        }
        return CellMetrics(metrics, {"none": grades[self.ranked_by]}, {}, is_equal(table["finish"], "error"))


def _request(kind: Kind, fitted: Fitted, served: bool) -> GenerateRequest:
    ids = fitted.ids.prompt if fitted.ids and not served else None
    prompt = fitted.messages or fitted.prompt
    return GenerateRequest(prompt, kind.reply_tokens, seed=fitted.seed, stop=kind.stops, ids=ids)
