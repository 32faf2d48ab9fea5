"""How many replicas each pool gets, and which pools run side by side. Ray does the placing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..core.work import WorkerGroup

_THREADS_PER_REPLICA = 16
"""One forward pass gains little from more cores than this."""
_SLACK = 1e-6


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0


@dataclass(frozen=True)
class Share:
    """What a pool is given."""

    replicas: int
    most: int
    """Replicas that it may grow to, as other pools end."""
    cpus: float
    """Reserved per replica, as is `gpus`."""
    gpus: float
    threads: int
    is_held_back: bool = False
    """It would have had more room, had no pool been waiting."""

    @property
    def resource(self) -> str:
        return "gpus" if self.gpus else "cpus"

    @property
    def amount(self) -> float:
        return self.replicas * (self.gpus or self.cpus)


def admit(
    waiting: Sequence[WorkerGroup], running: Sequence[Share], nodes: Sequence[Node]
) -> dict[int, Share]:
    """The shares of the waiting pools, by position, that there is room for now.

    Each first gets the replicas that it names, or one. What is left is dealt evenly among the rest.
    """
    total = {"cpus": sum(node.cpus for node in nodes), "gpus": sum(node.gpus for node in nodes)}
    admitted: dict[int, Share] = {}

    def used(resource: str) -> float:
        return sum(share.amount for share in (*running, *admitted.values()) if share.resource == resource)

    def has_room(resource: str, amount: float) -> bool:
        return used(resource) + amount <= total[resource] + _SLACK

    least = [_least_share(group, nodes) for group in waiting]
    for index, share in enumerate(least):
        if not share.amount or not used(share.resource) or has_room(share.resource, share.amount):
            admitted[index] = share
    while growing := [
        (share.amount, index)
        for index, share in admitted.items()
        if share.replicas < share.most and has_room(share.resource, share.gpus or share.cpus)
    ]:
        index = min(growing)[1]
        admitted[index] = replace(admitted[index], replicas=admitted[index].replicas + 1)
    # What comes free goes first to a pool that is waiting for it.
    wanted = {share.resource for index, share in enumerate(least) if index not in admitted}
    return {
        index: replace(share, most=share.replicas, is_held_back=share.replicas < share.most)
        if share.resource in wanted
        else share
        for index, share in admitted.items()
    }


def _least_share(group: WorkerGroup, nodes: Sequence[Node]) -> Share:
    named = min(group.replicas, len(group.work_items)) if group.replicas else None
    if group.gpus:
        fitting = [node for node in nodes if node.gpus >= group.gpus] or [Node(1, math.ceil(group.gpus))]
        room = sum(_gpu_slots(node, group.gpus) for node in fitting)
        threads = min(node.cpus * group.gpus / node.gpus for node in fitting)
        cpus = 0.0  # So that a pool on CPUs never keeps a GPU idle.
    elif group.cpus is not None:
        room, cpus, threads = 1, group.cpus, group.cpus
    else:
        sizes = [node.cpus for node in nodes if node.cpus] or [1]
        # One large machine gives all its cores to the few replicas that have work.
        per_node = min(
            max(1, min(sizes) // _THREADS_PER_REPLICA), math.ceil(len(group.work_items) / len(sizes))
        )
        if named:
            per_node = math.ceil(named / len(sizes))
        threads = min(sizes) / per_node
        cpus = math.floor(threads) if threads >= 1 else math.floor(threads * 1000) / 1000
        room = sum(int(size / cpus + _SLACK) for size in sizes)
    most = named or min(room, len(group.work_items))
    return Share(named or 1, most, cpus, group.gpus, max(1, int(threads)))


def _gpu_slots(node: Node, gpus: float) -> int:
    """A fraction never straddles two GPUs, nor a replica two nodes."""
    return int(node.gpus // gpus) if gpus >= 1 else int(node.gpus) * int(1 / gpus + _SLACK)
