"""Scores many contexts as one prefix tree, so that each distinct token is computed once."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from ...core.engine import Usage
from ...tokenization.tokenizer import Ids, common_length
from ..local import Lookup, LookupResults
from .attention import Block, Segment
from .packed import PackedNetwork


class TreeScorer:
    """Answers sorted lookups. They walk the tree depth first, so the cache holds only one path of it.

    That path outlasts the call, which carries a shared prefix from one shard to the next.
    """

    def __init__(self, network: PackedNetwork, block_size: int, usage: Usage) -> None:
        self._network = network
        self._block_size = block_size
        self._usage = usage
        self.clear_cache()

    def clear_cache(self) -> None:
        self._cache = self._network.new_cache(0)
        self._path: Ids = ()

    def logprobs(self, lookups: Sequence[Lookup], tokens_per_pass: int) -> LookupResults:
        size = min(self._block_size, tokens_per_pass)
        cached, self._path = self._path, ()  # A failure half way leaves the cache holding anything.
        self._reserve(max(len(one.prompt) + len(one.stem) for one in lookups) + size, len(cached))
        blocks = self._blocks(lookups, cached, size)
        results: LookupResults = []
        while batch := list(islice(blocks, tokens_per_pass // size)):
            logprobs = self._network.logits(batch).float().log_softmax(-1)
            answered = lookups[len(results) : len(results) + len(logprobs)]
            rows = [row for row, lookup in enumerate(answered) for _ in lookup.tokens]
            tokens = [token for lookup in answered for token in lookup.tokens]
            values = iter(logprobs[rows, tokens].tolist())
            results += [{token: next(values) for token in lookup.tokens} for lookup in answered]
            self._usage["tokens_computed"] += sum(block.size for block in batch)
        self._path = lookups[-1].context
        return results

    def _blocks(self, lookups: Sequence[Lookup], path: Ids, size: int) -> Iterator[Block]:
        block = None
        slots = np.arange(len(path))
        for lookup in lookups:
            context = lookup.context
            done = min(common_length(path, context, lookup.shared), len(context) - 1)
            while done < len(context):
                # A context that leaves most of the block's prefix would attend to all of it, only to mask it.
                if block is None or block.size == size or done < block.start - size // 2:
                    if block:
                        block.keep_for_next(slots[:done])
                        yield block
                    block = Block(self._cache, done)
                    slots = np.arange(done)
                tokens = context[done : done + size - block.size]
                slots = block.add(
                    Segment(tokens, slots[:done], outputs=int(done + len(tokens) == len(context)))
                )
                done += len(tokens)
            path = context
        if block:
            block.keep_for_next(slots)
            yield block

    def _reserve(self, slots: int, cached: int) -> None:
        if self._cache.shape[3] < slots:
            larger: torch.Tensor = self._network.new_cache(slots + slots // 4)
            larger[:, :, :, :cached] = self._cache[:, :, :, :cached]
            self._cache = larger
