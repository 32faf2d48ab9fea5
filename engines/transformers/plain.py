"""The plain path: a model's own forward pass, which is right for any architecture."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from ...core.work import Usage
from ...tokenization.tokenizer import Ids
from ..local import Found, Read
from .reply_state import Writer


def read_plainly(network: Any, reads: Sequence[Read], usage: Usage) -> Found:
    """One sequence at a time, since what padding does to an unknown architecture is unknown too."""
    found: Found = []
    for path in _paths(reads):
        for read, logits in zip(path, last_logits(network, path[-1].context, len(path)), strict=True):
            values = logits.float().log_softmax(-1)[list(read.tokens)].tolist()
            found.append(dict(zip(read.tokens, values, strict=True)))
        usage["tokens_computed"] += len(path[-1].context)
    return found


def last_logits(network: Any, ids: Ids, count: int) -> torch.Tensor:
    """Logits of the last `count` places, with no cache."""
    takes = inspect.signature(network.forward).parameters
    options = {"logits_to_keep": count} if "logits_to_keep" in takes else {}
    inputs = torch.tensor([ids], device=network.device)
    output = network(input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, **options)
    return output.logits[0, -count:]


def _paths(reads: Sequence[Read]) -> list[list[Read]]:
    """Reads in runs, each context a prefix of the next, so that one pass over the last serves the run."""
    paths: list[list[Read]] = []
    for read in reads:
        if paths and read.context[:-1] == paths[-1][-1].context:
            paths[-1].append(read)
        else:
            paths.append([read])
    return paths


def write_plainly(network: Any, writers: Sequence[Writer], usage: Usage) -> None:
    """One prompt at a time through `generate`, which knows each architecture's cache."""
    for writer in writers:
        _write_one(network, writer)
        usage["tokens_computed"] += len(writer.prompt)


def _write_one(network: Any, writer: Writer) -> None:
    def choose(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if writer.reply is None:
            writer.follow([], [(logits[0], int(logits[0].argmax()))])
        forced = torch.full_like(logits, -torch.inf)
        forced[0, writer.tokens[-1]] = 0
        return forced

    def finished(ids: torch.Tensor, _scores: Any, **_options: Any) -> torch.Tensor:
        return torch.tensor([writer.reply is not None], device=ids.device)

    ids = torch.tensor([writer.prompt], device=network.device)
    # A checkpoint's own settings, such as a repetition penalty, would make the two paths differ.
    network.generation_config = GenerationConfig()
    network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=writer.request.max_tokens,
        logits_processor=LogitsProcessorList([choose]),
        stopping_criteria=StoppingCriteriaList([finished]),
    )
