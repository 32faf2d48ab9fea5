"""The evaluation step of a free-form task: selections in, replies out. They are graded when published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ..core.engine import Engine, GenerateRequest, Reply
from ..core.errors import UserError
from ..core.model import Model
from ..core.replies.reader import read_reply
from ..core.replies.reasoning import REASONING_TOKENS, open_reasoning
from ..core.storage.store import Store
from ..tasks.prompt import Fitted
from ..tasks.task import Task
from .fitting import Fitter
from .per_model import fitter_for
from .scoring import FittedRow, PredictionShard, fit_shards, shard_table, with_failed_rows


@dataclass(frozen=True)
class AnswerShards:
    """Has the model answer a group of shards. One engine call covers them, so shared prefixes are reused."""

    model: Model
    shards: tuple[PredictionShard, ...]

    def __call__(self, batch: pa.Table, engine: Engine, store: Store) -> Mapping[str, pa.Table]:
        planned = fit_shards(batch, self.shards, self.model, store)
        prompts = [(row.prompts[0], fitter.task) for _, fitter, rows in planned for row in rows]
        replies = iter(self._replies(prompts, engine))
        tables = {}
        for shard, fitter, rows in planned:
            own = [next(replies) for _ in rows]
            table = shard_table(shard, fitter, rows, list(map(_reply_columns, rows, own)))
            failed = sum(reply.finish == "error" for reply in own)
            tables[shard.name] = with_failed_rows(table, failed) if self.model.capabilities.served else table
        return tables

    def _replies(self, prompts: Sequence[tuple[Fitted, Task]], engine: Engine) -> list[Reply]:
        """Returns a greedy reply to each prompt. Equal ones are answered once."""
        keys = [(fitted.key, task.stops) for fitted, task in prompts]
        requests = {key: self._request(*prompt) for key, prompt in zip(keys, prompts, strict=True)}
        replies = dict(zip(requests, engine.generate(list(requests.values())), strict=True))
        if any(reply.finish == "too_long" for reply in replies.values()):
            raise UserError(
                f"A prompt and `max_tokens` exceed the window of {self.model.spec.label}. Use fewer shots, "
                "or set the model's `tokenizer` and its true `window`, so that prompts are fitted."
            )
        longer = {
            key: replace(requests[key], max_tokens=task.max_tokens + room)
            for key, (fitted, task) in zip(keys, prompts, strict=True)
            if not self.model.capabilities.served  # Its engine has done this.
            and _ran_out_reasoning(replies[key], fitted.prompt)
            and (room := room_for_reasoning(fitter_for(task, self.model), len(requests[key].ids or ())))
        }
        if longer:
            again = zip(longer, engine.generate(list(longer.values())), strict=True)
            replies |= {key: reply for key, reply in again if reply.finish != "too_long"}
        return [replies[key] for key in keys]

    def _request(self, fitted: Fitted, task: Task) -> GenerateRequest:
        ids = fitted.ids.prompt if fitted.ids and not self.model.capabilities.served else None
        return GenerateRequest(
            fitted.messages or fitted.prompt, task.max_tokens, seed=fitted.seed, stop=task.stops, ids=ids
        )


def _ran_out_reasoning(reply: Reply, prompt: str) -> bool:
    """Whether reasoning left too few tokens for the answer."""
    return reply.finish == "length" and bool(read_reply(reply, open_reasoning(prompt)).reasoning)


def room_for_reasoning(fitter: Fitter, prompt_tokens: int) -> int:
    """Returns the tokens that such a reply is given beyond the task's `max_tokens`."""
    return min(REASONING_TOKENS, fitter.window - prompt_tokens) if fitter.window else REASONING_TOKENS


def _reply_columns(row: FittedRow, reply: Reply) -> dict[str, Any]:
    reading = read_reply(reply, open_reasoning(row.prompts[0].prompt))
    return {
        "answers": row.query.answers,
        "reply": reading.answer,
        "reasoning": reading.reasoning or None,
        "finish": reply.finish,
    }
