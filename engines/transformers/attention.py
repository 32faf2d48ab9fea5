"""Attention for tokens of many sequences, packed without padding, over a cache that they share.

A cache is one tensor of (layer, key or value, head, slot, channel). A sequence is a rising list of slots,
and sequences with a common prefix name the same slots for it. So one product with the prefix's keys serves
all their queries, as in Hydragen (Juravsky et al., 2024), and no prefix is copied.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention

Slots = NDArray[np.int64]


@dataclass(frozen=True)
class Run:
    """Consecutive tokens of one sequence."""

    tokens: Sequence[int]
    past: Slots
    """Where each earlier token of the sequence lies."""
    reads: int = 0
    """How many of its last tokens' logits are wanted."""


@dataclass
class Block:
    """Runs that take consecutive slots of one cache, from `start` on, and attend in one product."""

    cache: torch.Tensor
    start: int
    runs: list[Run] = field(default_factory=list)
    size: int = 0
    _move: tuple[int, torch.Tensor] | None = None
    _masks: dict[tuple[int | None, bool], torch.Tensor] = field(default_factory=dict)

    @property
    def stop(self) -> int:
        return self.start + self.size

    @property
    def read_rows(self) -> list[int]:
        rows, end = [], 0
        for run in self.runs:
            end += len(run.tokens)
            rows += range(end - run.reads, end)
        return rows

    def add(self, run: Run) -> Slots:
        """Returns the slots of the run's whole sequence."""
        slots = np.concatenate([run.past, np.arange(self.stop, self.stop + len(run.tokens))])
        self.runs.append(run)
        self.size += len(run.tokens)
        return slots

    def leave(self, slots: Slots) -> None:
        """Once this block has attended, these slots move to the head of the cache, for the next block."""
        in_place = int((slots == np.arange(len(slots))).sum())
        if in_place < len(slots):
            self._move = in_place, torch.from_numpy(slots[in_place:]).to(self.cache.device)

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
        only_reads: bool,
    ) -> torch.Tensor:
        """Takes (head, token, channel) and gives (token, head, channel), of the read tokens if so asked."""
        cache = self.cache[layer]
        cache[0, :, self.start : self.stop] = key
        cache[1, :, self.start : self.stop] = value
        if only_reads:
            query = query[:, self.read_rows]
        heads, count, channels = query.shape
        attended = query
        if count:
            # Heads that share keys become rows of one product: every kernel takes that, and reads keys once.
            rows = query.reshape(1, len(key), -1, channels).to(cache.dtype)
            mask = self._mask(window, only_reads, heads // len(key))
            keys, values = cache[:1, :, : self.stop], cache[1:, :, : self.stop]
            attended = scaled_dot_product_attention(rows, keys, values, mask, scale=scale)
        if self._move:
            to, slots = self._move
            cache[:, :, to : to + len(slots)] = cache.index_select(2, slots)
        return attended.reshape(heads, count, channels).transpose(0, 1)

    def _mask(self, window: int | None, only_reads: bool, repeats: int) -> torch.Tensor:
        if (window, only_reads) not in self._masks:
            visible = self._visible()[self.read_rows if only_reads else slice(None)]
            if window and window < self.stop:
                visible &= visible.sum(1, keepdim=True) - visible.cumsum(1) < window
            mask = torch.where(visible, 0.0, -torch.inf).to(self.cache.dtype)
            self._masks[window, only_reads] = mask.repeat(repeats, 1)
        return self._masks[window, only_reads]

    def _visible(self) -> torch.Tensor:
        """For each token, the slots of its own sequence up to itself."""
        of_run, slot = np.zeros((len(self.runs), self.stop), bool), self.start
        for row, run in zip(of_run, self.runs, strict=True):
            row[run.past] = row[slot : slot + len(run.tokens)] = True
            slot += len(run.tokens)
        run_of_token = np.repeat(np.arange(len(self.runs)), [len(run.tokens) for run in self.runs])
        return torch.from_numpy(of_run).to(self.cache.device)[torch.from_numpy(run_of_token)].tril(self.start)


def common_length(left: Sequence[int], right: Sequence[int]) -> int:
    """Of two tuples' common prefix. Bisects, since comparing slices runs at C speed."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if left[low:middle] == right[low:middle] else (low, middle - 1)
    return low
