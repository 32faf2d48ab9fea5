"""Writing many replies at once on the fast path.

Prompts that are neighbours in sorted order form a group with one cache, and share their prefixes in it.
Each step feeds every unfinished reply's last token, and a draft of its next ones, in one forward pass.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ...core.work import Usage
from ...tokenization.tokenizer import Ids
from .attention import Block, Run, Slots, common_length
from .drafts import draft
from .packed import PackedNetwork
from .reply_state import Writer
from .sizes import Sizes


@dataclass(eq=False)
class _Sequence:
    writer: Writer
    slots: Slots
    """Of all its tokens but the last, which the next step feeds."""


@dataclass(eq=False)
class _Group:
    cache: torch.Tensor
    used: int = 0
    sequences: list[_Sequence] = field(default_factory=list)

    @property
    def unfinished(self) -> list[_Sequence]:
        return [sequence for sequence in self.sequences if sequence.writer.reply is None]


class Decoder:
    """Finished groups stay while memory allows, so that a later prompt can start from their tokens."""

    def __init__(self, network: PackedNetwork, usage: Usage) -> None:
        self._network, self._usage = network, usage
        self._finished: deque[_Group] = deque()

    def forget(self) -> None:
        self._finished.clear()

    def write(self, writers: Sequence[Writer], sizes: Sizes) -> None:
        """Takes up each writer where it stands, so that a call that ran out of memory can be made again."""
        waiting = deque(_teams([writer for writer in writers if writer.reply is None], sizes))
        active: list[_Group] = []
        while waiting or active:
            while waiting and self._make_room(_slots_needed(waiting[0]), active, sizes):
                active.append(self._start(waiting.popleft(), active, sizes))
            self._step(active, sizes)
            self._finished += (group for group in active if not group.unfinished)
            active = [group for group in active if group.unfinished]

    def _make_room(self, slots: int, active: Sequence[_Group], sizes: Sizes) -> bool:
        room = sizes.cache_bytes // self._network.slot_bytes - slots - _slots_held(active)
        if active and (room < 0 or sum(len(group.unfinished) for group in active) >= sizes.sequences):
            return False
        while self._finished and _slots_held(self._finished) > room:
            self._finished.popleft()
        return True

    def _start(self, team: Sequence[Writer], active: Sequence[_Group], sizes: Sizes) -> _Group:
        """A group with all of its prompts but their last tokens in its cache."""
        group = _Group(self._network.new_cache(_slots_needed(team)))
        path = self._borrow(team[0].ids[:-1], group, [*self._finished, *active])
        slots, size = np.arange(len(path)), min(sizes.block, sizes.tokens)
        blocks = [Block(group.cache, len(path))]
        for writer in team:
            ids = writer.ids[:-1]
            slots = slots[: common_length(path, ids)]
            while len(slots) < len(ids):
                if blocks[-1].size == size:
                    blocks.append(Block(group.cache, blocks[-1].stop))
                slots = blocks[-1].add(Run(ids[len(slots) : len(slots) + size - blocks[-1].size], slots))
            group.sequences.append(_Sequence(writer, slots))
            path = ids
        group.used = blocks[-1].stop
        for first in range(0, len(blocks) if blocks[0].size else 0, sizes.tokens // size):
            self._network.logits(blocks[first : first + sizes.tokens // size])
        self._usage["tokens_computed"] += group.used - blocks[0].start + len(team)
        return group

    def _borrow(self, ids: Ids, group: _Group, lenders: Sequence[_Group]) -> Ids:
        """Copies the longest prefix that some group has computed to the head of this one's cache."""
        offers = [
            (min(common_length(ids, sequence.writer.ids), len(sequence.slots)), lender, sequence)
            for lender in lenders
            for sequence in lender.sequences
        ]
        if not offers:
            return ()
        length, lender, sequence = max(reversed(offers), key=lambda offer: offer[0])
        slots = torch.from_numpy(sequence.slots[:length]).to(group.cache.device)
        for ours, theirs in zip(group.cache, lender.cache, strict=True):
            ours[:, :, :length] = theirs.index_select(2, slots)
        return ids[:length]

    def _step(self, active: Sequence[_Group], sizes: Sizes) -> None:
        teams = [(group, group.unfinished) for group in active]
        # A draft token costs one token's work, and if right saves that and a share of the pass's fixed cost.
        boldness = sizes.free_tokens / sum(len(team) for _, team in teams)
        blocks = [Block(group.cache, group.used) for group in active]
        for block, (_, team) in zip(blocks, teams, strict=True):
            for sequence in team:
                ids = sequence.writer.ids
                tokens = [ids[-1], *draft(ids, boldness, sequence.writer.tokens_left - 1)]
                block.add(Run(tokens, sequence.slots, reads=len(tokens)))
        logits = self._network.logits(blocks).float()
        rows = zip(logits, logits.max(-1).indices.tolist(), strict=True)
        for block, (group, team) in zip(blocks, teams, strict=True):
            kept, slot = [], block.start
            for sequence, run in zip(team, block.runs, strict=True):
                count = sequence.writer.follow(run.tokens[1:], [next(rows) for _ in run.tokens])
                sequence.slots = np.append(sequence.slots, np.arange(count) + block.start + len(kept))
                kept += range(slot, slot + count)
                slot += len(run.tokens)
                self._usage["draft_tokens"] += len(run.tokens) - 1
                self._usage["draft_tokens_accepted"] += count - 1
            group.used += len(kept)
            if kept[-1] >= group.used:  # Closes the gaps that wrong drafts left.
                group.cache[:, :, :, block.start : group.used] = group.cache[:, :, :, kept]


def _teams(writers: Sequence[Writer], sizes: Sizes) -> Iterator[list[Writer]]:
    """A token attends to its whole group's cache, so what others add to that is bounded."""
    team: list[Writer] = []
    added = 0
    for writer in sorted(writers, key=lambda writer: writer.ids):
        if team:
            added += _slots_added(team[-1], writer)
            if added > sizes.group or len(team) >= sizes.sequences:
                yield team
                team, added = [], 0
        team.append(writer)
    if team:
        yield team


def _slots_added(previous: Writer, writer: Writer) -> int:
    return len(writer.ids) - common_length(previous.ids[:-1], writer.ids[:-1]) + writer.tokens_left


def _slots_needed(team: Sequence[Writer]) -> int:
    return len(team[0].ids) + team[0].tokens_left + sum(map(_slots_added, team, team[1:]))


def _slots_held(groups: Sequence[_Group]) -> int:
    return sum(group.cache.shape[3] for group in groups)
