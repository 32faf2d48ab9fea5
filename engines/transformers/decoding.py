"""Generates many replies at once on the fast path.

Prompts that are neighbours in sorted order form a group with one cache, and share their prefixes in it.
Each step feeds every unfinished reply's last token, and a draft of its next ones, in one forward pass.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ...core.engine import Usage
from ...tokenization.tokenizer import Ids, common_length
from .attention import Block, Segment, Slots
from .drafts import draft
from .packed import PackedNetwork
from .reply_state import ReplyState
from .sizes import BatchSizes


@dataclass(eq=False)
class _Sequence:
    state: ReplyState
    slots: Slots
    """The slots of all its tokens but the last, which the next step feeds."""


@dataclass(eq=False)
class _Group:
    cache: torch.Tensor
    used: int = 0
    sequences: list[_Sequence] = field(default_factory=list)

    @property
    def unfinished(self) -> list[_Sequence]:
        return [sequence for sequence in self.sequences if sequence.state.reply is None]


class Decoder:
    """Generates replies. It keeps finished groups' caches while memory allows, to reuse their prefixes."""

    def __init__(self, network: PackedNetwork, usage: Usage) -> None:
        self._network = network
        self._usage = usage
        self._finished: deque[_Group] = deque()

    def clear_cache(self) -> None:
        self._finished.clear()

    def generate(self, states: Sequence[ReplyState], sizes: BatchSizes) -> None:
        """Finishes each reply from where it stands, so a call that ran out of memory can be made again."""
        waiting = deque(_batches([state for state in states if state.reply is None], sizes))
        active: list[_Group] = []
        while waiting or active:
            while waiting and self._make_room(_slots_needed(waiting[0]), active, sizes):
                active.append(self._start(waiting.popleft(), active, sizes))
            if writing := [group for group in active if group.unfinished]:
                self._step(writing, sizes)
            self._finished += (group for group in active if not group.unfinished)
            active = [group for group in active if group.unfinished]

    def _make_room(self, slots: int, active: Sequence[_Group], sizes: BatchSizes) -> bool:
        """Evicts finished groups to free `slots`. Returns False if a new group must wait for active ones."""
        room = sizes.cache_bytes // self._network.slot_bytes - slots - _slots_held(active)
        if active and (room < 0 or sum(len(group.unfinished) for group in active) >= sizes.sequences):
            return False
        while self._finished and _slots_held(self._finished) > room:
            self._finished.popleft()
        return True

    def _start(self, batch: Sequence[ReplyState], active: Sequence[_Group], sizes: BatchSizes) -> _Group:
        """Creates a group, fills its cache with the prompts, and writes each reply's first token."""
        group = _Group(self._network.new_cache(_slots_needed(batch)))
        path = self._copy_prefix(batch[0].ids[:-1], group, [*self._finished, *active])
        slots = np.arange(len(path))
        size = min(sizes.block, sizes.tokens)
        blocks = [Block(group.cache, len(path))]
        for state in batch:
            ids = state.ids
            slots = slots[: common_length(path, ids[:-1])]
            while len(slots) < len(ids):
                if blocks[-1].size == size:
                    blocks.append(Block(group.cache, blocks[-1].stop))
                tokens = ids[len(slots) : len(slots) + size - blocks[-1].size]
                is_last = len(slots) + len(tokens) == len(ids)
                slots = blocks[-1].add(Segment(tokens, slots, outputs=int(is_last)))
            group.sequences.append(_Sequence(state, slots))
            path = ids
        group.used = blocks[-1].stop
        per_pass = sizes.tokens // size
        passes = (blocks[first : first + per_pass] for first in range(0, len(blocks), per_pass))
        logits = torch.cat([self._network.logits(some) for some in passes]).float()
        for state, row, likeliest in zip(batch, logits, logits.max(-1).indices.tolist(), strict=True):
            state.advance([], [(row, likeliest)])
        self._usage["tokens_computed"] += group.used - blocks[0].start
        return group

    def _copy_prefix(self, ids: Ids, group: _Group, sources: Sequence[_Group]) -> Ids:
        """Copies the longest prefix that some group has computed to the head of this one's cache."""
        matches = [
            (min(common_length(ids, sequence.state.ids), len(sequence.slots)), source, sequence)
            for source in sources
            for sequence in source.sequences
        ]
        if not matches:
            return ()
        length, source, sequence = max(reversed(matches), key=lambda match: match[0])
        slots = torch.from_numpy(sequence.slots[:length]).to(group.cache.device)
        for ours, theirs in zip(group.cache, source.cache, strict=True):
            ours[:, :, :length] = theirs.index_select(2, slots)
        return ids[:length]

    def _step(self, active: Sequence[_Group], sizes: BatchSizes) -> None:
        """Runs one forward pass, which adds one or more tokens to every unfinished reply."""
        batches = [(group, group.unfinished) for group in active]
        # A draft token costs one token's work, and if right saves that and a share of the pass's fixed cost.
        tokens_per_match = sizes.free_tokens / sum(len(batch) for _, batch in batches)
        blocks = [Block(group.cache, group.used) for group in active]
        for block, (_, batch) in zip(blocks, batches, strict=True):
            for sequence in batch:
                ids = sequence.state.ids
                tokens = [ids[-1], *draft(ids, tokens_per_match, sequence.state.tokens_left - 1)]
                block.add(Segment(tokens, sequence.slots, outputs=len(tokens)))
        logits = self._network.logits(blocks).float()
        rows = zip(logits, logits.max(-1).indices.tolist(), strict=True)
        for block, (group, batch) in zip(blocks, batches, strict=True):
            kept = []
            slot = block.start
            for sequence, segment in zip(batch, block.segments, strict=True):
                count = sequence.state.advance(segment.tokens[1:], [next(rows) for _ in segment.tokens])
                sequence.slots = np.append(sequence.slots, np.arange(count) + block.start + len(kept))
                kept += range(slot, slot + count)
                slot += len(segment.tokens)
                self._usage["draft_tokens"] += len(segment.tokens) - 1
                self._usage["draft_tokens_accepted"] += count - 1
            group.used += len(kept)
            if kept[-1] >= group.used:  # Closes the gaps that wrong drafts left.
                group.cache[:, :, :, block.start : group.used] = group.cache[:, :, :, kept]


def _batches(states: Sequence[ReplyState], sizes: BatchSizes) -> Iterator[list[ReplyState]]:
    """Splits sorted prompts into groups. Their size is bounded, since a token attends to all of one."""
    batch: list[ReplyState] = []
    added = 0
    for state in sorted(states, key=lambda state: state.ids):
        if batch:
            added += _slots_added(batch[-1], state)
            if added > sizes.group or len(batch) >= sizes.sequences:
                yield batch
                batch = []
                added = 0
        batch.append(state)
    if batch:
        yield batch


def _slots_added(previous: ReplyState, state: ReplyState) -> int:
    return len(state.ids) - common_length(previous.ids[:-1], state.ids[:-1]) + state.tokens_left


def _slots_needed(batch: Sequence[ReplyState]) -> int:
    return len(batch[0].ids) + batch[0].tokens_left + sum(map(_slots_added, batch, batch[1:]))


def _slots_held(groups: Sequence[_Group]) -> int:
    return sum(group.cache.shape[3] for group in groups)
