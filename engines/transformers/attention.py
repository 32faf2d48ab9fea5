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
class Segment:
    """Consecutive tokens of one sequence."""

    tokens: Sequence[int]
    past: Slots
    """The cache slots of the sequence's earlier tokens."""
    outputs: int = 0
    """How many of its last tokens' logits are wanted."""


@dataclass
class Block:
    """Segments that take consecutive slots of one cache, from `start` on, and attend in one product."""

    cache: torch.Tensor
    start: int
    segments: list[Segment] = field(default_factory=list)
    size: int = 0
    _move: tuple[int, torch.Tensor] | None = None
    _masks: dict[tuple[int | None, bool], torch.Tensor] = field(default_factory=dict)

    @property
    def stop(self) -> int:
        return self.start + self.size

    @property
    def output_rows(self) -> list[int]:
        rows = []
        end = 0
        for segment in self.segments:
            end += len(segment.tokens)
            rows += range(end - segment.outputs, end)
        return rows

    def add(self, segment: Segment) -> Slots:
        """Appends a segment, and returns the slots of its whole sequence."""
        slots = np.concatenate([segment.past, np.arange(self.stop, self.stop + len(segment.tokens))])
        self.segments.append(segment)
        self.size += len(segment.tokens)
        return slots

    def keep_for_next(self, slots: Slots) -> None:
        """Has these slots moved to the head of the cache once this block has attended, for the next one."""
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
        only_outputs: bool,
    ) -> torch.Tensor:
        """Stores the block's keys and values, and computes its attention.

        Takes (head, token, channel) and returns (token, head, channel): with `only_outputs`, just for the
        tokens whose logits are wanted.
        """
        cache = self.cache[layer]
        cache[0, :, self.start : self.stop] = key
        cache[1, :, self.start : self.stop] = value
        if only_outputs:
            query = query[:, self.output_rows]
        heads, count, channels = query.shape
        attended = query
        if count:
            # Heads that share keys become rows of one product: every kernel takes that, and reads keys once.
            rows = query.reshape(1, len(key), -1, channels).to(cache.dtype)
            mask = self._mask(window, only_outputs, heads // len(key))
            keys, values = cache[:, :, self.stop - mask.shape[1] : self.stop].split(1)
            attended = scaled_dot_product_attention(rows, keys, values, mask, scale=scale)
        if self._move:
            to, slots = self._move
            cache[:, :, to : to + len(slots)] = cache.index_select(2, slots)
        return attended.reshape(heads, count, channels).transpose(0, 1)

    def _mask(self, window: int | None, only_outputs: bool, repeats: int) -> torch.Tensor:
        """Returns the mask from the first slot that any token sees. Earlier ones need no product."""
        if (window, only_outputs) not in self._masks:
            first = min(int(one.past[0]) if len(one.past) else self.start for one in self.segments)
            visible = self._visible()[self.output_rows if only_outputs else slice(None), first:]
            if window and window < self.stop:
                visible &= visible.sum(1, keepdim=True) - visible.cumsum(1) < window
            mask = torch.where(visible, 0.0, -torch.inf).to(self.cache.dtype)
            self._masks[window, only_outputs] = mask.repeat(repeats, 1)
        return self._masks[window, only_outputs]

    def _visible(self) -> torch.Tensor:
        """Returns a mask of the slots that each token may see: its own sequence's, up to itself."""
        of_segment = np.zeros((len(self.segments), self.stop), bool)
        slot = self.start
        for row, segment in zip(of_segment, self.segments, strict=True):
            row[segment.past] = row[slot : slot + len(segment.tokens)] = True
            slot += len(segment.tokens)
        segment_of_token = np.repeat(
            np.arange(len(self.segments)), [len(segment.tokens) for segment in self.segments]
        )
        return (
            torch.from_numpy(of_segment)
            .to(self.cache.device)[torch.from_numpy(segment_of_token)]
            .tril(self.start)
        )
