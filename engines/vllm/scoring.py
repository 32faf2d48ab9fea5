"""Turns lookups into vLLM's requests, and its outputs into log-probabilities.

vLLM's `prompt_logprobs` would bypass the prefix cache, so the tokens are asked for by their ids.
"""

# pyright: reportMissingImports=false

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...tokenization.tokenizer import Ids
from ..local import Lookup, LookupResults
from .queue import Request

_IDS_PER_REQUEST = 128
"""vLLM's limit on `logprob_token_ids`."""


class Chain(NamedTuple):
    """Lookups that one request answers. Each one's context is a token longer than that of the one before."""

    first: int
    rows: tuple[Ids, ...]
    """The tokens that each lookup asks for."""


def chains(lookups: Sequence[Lookup], widest_row: int) -> list[Chain]:
    """Divides sorted lookups among requests. All but a request's last row take up to `widest_row` tokens."""
    found = []
    first = 0
    for last, lookup in enumerate(lookups):
        following = lookups[last + 1] if last + 1 < len(lookups) else None
        if following and len(lookup.tokens) <= widest_row and following.extends(lookup):
            continue
        earlier = (one.tokens for one in lookups[first:last])
        found.append(Chain(first, (*earlier, lookup.tokens[:_IDS_PER_REQUEST])))
        for start in range(_IDS_PER_REQUEST, len(lookup.tokens), _IDS_PER_REQUEST):
            found.append(Chain(last, (lookup.tokens[start : start + _IDS_PER_REQUEST],)))
        first = last + 1
    return found


def chain_request(chain: Chain, lookups: Sequence[Lookup]) -> Request:
    prompt, stem, _, _ = lookups[chain.first + len(chain.rows) - 1]
    start = len(prompt) + len(stem) - len(chain.rows) if len(chain.rows) > 1 else None
    return Request(prompt, _parameters(chain.rows, start), stem, lookups[chain.first].shared)


def read_chain(chain: Chain, output: Any, results: LookupResults) -> None:
    *earlier, last = chain.rows
    if earlier:
        rows = zip(earlier, output.prompt_token_id_logprobs.tolist(), strict=True)
        for place, (tokens, values) in enumerate(rows, chain.first):
            results[place].update(zip(tokens, values, strict=False))
    (found,) = output.outputs[0].logprobs
    results[chain.first + len(earlier)].update((token, found[token].logprob) for token in last)


@lru_cache(maxsize=4096)
def _parameters(rows: tuple[Ids, ...], start: int | None) -> Any:
    """`start` is the place in the prompt after which the first row's tokens would stand."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    *earlier, last = rows
    within_prompt = {}
    if earlier:
        width = max(map(len, earlier))
        padded = [[*row, *[-1] * (width - len(row))] for row in earlier]
        within_prompt = {
            "prompt_logprob_token_ids": np.array(padded, np.int32),
            "prompt_logprob_start": start,
            "skip_reading_prefix_cache": False,
        }
    return SamplingParams(
        max_tokens=1,
        temperature=0,
        logprob_token_ids=list(last),
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
        skip_clone=True,
        **within_prompt,
    )
