"""Scoring many contexts as one prefix tree, in which each distinct token is computed once."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from ...core.work import Usage
from ...tokenization.tokenizer import Ids
from ..local import Found, Read
from .attention import Block, Run, common_length
from .packed import PackedNetwork


class TreeScorer:
    """Sorted contexts walk the tree depth first, so the cache need only hold one path from the root.

    That path outlasts the call, which carries a shared prefix from one shard to the next.
    """

    def __init__(self, network: PackedNetwork, block_size: int, usage: Usage) -> None:
        self._network, self._block_size, self._usage = network, block_size, usage
        self.forget()

    def forget(self) -> None:
        self._cache = self._network.new_cache(0)
        self._path: Ids = ()

    def read(self, reads: Sequence[Read], tokens_a_pass: int) -> Found:
        contexts = [read.context for read in reads]
        size = min(self._block_size, tokens_a_pass)
        held, self._path = self._path, ()  # A failure half way leaves the cache holding anything.
        self._reserve(max(map(len, contexts)) + size, len(held))
        blocks = self._blocks(contexts, held, size)
        found: Found = []
        while batch := list(islice(blocks, tokens_a_pass // size)):
            logprobs = self._network.logits(batch).float().log_softmax(-1)
            answered = reads[len(found) : len(found) + len(logprobs)]
            rows = [row for row, read in enumerate(answered) for _ in read.tokens]
            tokens = [token for read in answered for token in read.tokens]
            values = iter(logprobs[rows, tokens].tolist())
            found += [{token: next(values) for token in read.tokens} for read in answered]
            self._usage["tokens_computed"] += sum(block.size for block in batch)
        self._path = contexts[-1]
        return found

    def _blocks(self, contexts: Sequence[Ids], path: Ids, size: int) -> Iterator[Block]:
        block, slots = None, np.arange(len(path))
        for context in contexts:
            done = min(common_length(path, context), len(context) - 1)
            while done < len(context):
                # A context that leaves most of the block's prefix would attend to all of it, only to mask it.
                if block is None or block.size == size or done < block.start - size // 2:
                    if block:
                        block.leave(slots[:done])
                        yield block
                    block, slots = Block(self._cache, done), np.arange(done)
                tokens = context[done : done + size - block.size]
                slots = block.add(Run(tokens, slots[:done], reads=int(done + len(tokens) == len(context))))
                done += len(tokens)
            path = context
        if block:
            block.leave(slots)
            yield block

    def _reserve(self, slots: int, held: int) -> None:
        if self._cache.shape[3] < slots:
            larger: torch.Tensor = self._network.new_cache(slots + slots // 4)
            larger[:, :, :, :held] = self._cache[:, :, :, :held]
            self._cache = larger
