"""The plain path: a model's own forward pass, which is right for any architecture."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from ...core.engine import Usage
from ...tokenization.tokenizer import Ids
from ..local import Lookup, LookupResults
from .reply_state import ReplyState


def plain_logprobs(network: Any, lookups: Sequence[Lookup], usage: Usage) -> LookupResults:
    """Answers lookups one sequence at a time, since padding may change an unknown architecture's logits."""
    results: LookupResults = []
    for path in _paths(lookups):
        for lookup, logits in zip(path, last_logits(network, path[-1].context, len(path)), strict=True):
            values = logits.float().log_softmax(-1)[list(lookup.tokens)].tolist()
            results.append(dict(zip(lookup.tokens, values, strict=True)))
        usage["tokens_computed"] += len(path[-1].context)
    return results


def last_logits(network: Any, ids: Ids, count: int) -> torch.Tensor:
    """Returns the logits of the last `count` positions, computed with no cache."""
    takes = inspect.signature(network.forward).parameters
    options = {"logits_to_keep": count} if "logits_to_keep" in takes else {}
    inputs = torch.tensor([ids], device=network.device)
    output = network(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, **options)
    return output.logits[0, -count:]


def _paths(lookups: Sequence[Lookup]) -> list[list[Lookup]]:
    """Groups lookups whose contexts each extend the one before, so one pass over the last answers all."""
    paths: list[list[Lookup]] = []
    for lookup in lookups:
        if paths and lookup.extends(paths[-1][-1]):
            paths[-1].append(lookup)
        else:
            paths.append([lookup])
    return paths


def plain_generate(network: Any, states: Sequence[ReplyState], usage: Usage) -> None:
    """Generates one reply at a time through `generate`, which knows each architecture's cache."""
    for state in states:
        _generate_one(network, state)
        usage["tokens_computed"] += len(state.prompt)


def _generate_one(network: Any, state: ReplyState) -> None:
    def choose(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if state.reply is None:
            state.advance([], [(logits[0], int(logits[0].argmax()))])
        forced = torch.full_like(logits, -torch.inf)
        forced[0, state.tokens[-1]] = 0
        return forced

    def finished(ids: torch.Tensor, _scores: Any, **_options: Any) -> torch.Tensor:
        return torch.tensor([state.reply is not None], device=ids.device)

    ids = torch.tensor([state.prompt], device=network.device)
    # A checkpoint's own settings, such as a repetition penalty, would make the two paths differ.
    network.generation_config = GenerationConfig()
    network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=state.request.max_tokens,
        logits_processor=LogitsProcessorList([choose]),
        stopping_criteria=StoppingCriteriaList([finished]),
    )
