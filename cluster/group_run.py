"""Runs one worker group on Ray, on a thread of the driver, and watches over its replicas."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue

import ray
import ray.data
import ray.exceptions

from ..core.errors import JobFailed
from ..workers.work import Failure, Notify, WorkerGroup, WorkResult
from . import internals
from .capacity import Allocation
from .dataset import build_dataset
from .kept import KeptReplicas
from .nodes import prepare_nodes
from .worker import RemoteError, WorkerContext, named_actor_class, open_block

logger = logging.getLogger(__name__)
notice = logging.getLogger("contrast_icl.notice")

_MOST_DEATHS = 3
"""Restarts of a replica with no shard finished. Ray would forever retry an item that crashes it."""
_SECONDS_BETWEEN_LOOKS = 2
_FIRST_NOTICE_SECONDS = 20
_SLOW_ITEM_SECONDS = 300
_SECONDS_TO_END = 20

Events = SimpleQueue["WorkResult | Failure | GroupRun"]
"""What the runner waits for. A GroupRun puts itself there last, when its replicas are released."""


class GroupRun:
    def __init__(
        self,
        group: WorkerGroup,
        allocation: Allocation,
        context: WorkerContext,
        events: Events,
        wider: Sequence["GroupRun"],
        kept: KeptReplicas | None = None,
    ) -> None:
        """Starts once the `wider` groups are placed, as small ones on every node would shut them out."""
        self.allocation = allocation
        self._wider = wider
        self._group = group
        self._context = context
        self._events = events
        self._left = dict(enumerate(group.work_items))
        self.kept = kept
        """Its replicas, if they are to outlast it."""
        self._actor = named_actor_class() if kept is None else kept.actor_class
        self._end_actors: Callable[[], None] = (lambda: None) if kept is None else kept.close
        self._stopping = False
        self._is_preparing = True
        self._busy_seconds = self._load_seconds = 0.0
        self._last_result = time.monotonic()
        self._patience = _FIRST_NOTICE_SECONDS
        self._last_look = time.monotonic()
        earlier = internals.actor_states(self._actor.__name__) if kept else {}
        self._earlier_restarts = {name: actor.restarts for name, actor in earlier.items()}
        self._placed = allocation.replicas
        self._thread = threading.Thread(target=self._run, name=group.name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        # Ray Data waits for the tasks in hand, and would wait forever for one that keeps crashing its actor.
        ending = threading.Thread(target=self._end_actors, daemon=True)
        ending.start()
        deadline = time.monotonic() + _SECONDS_TO_END
        while (
            (ending.is_alive() or self._thread.is_alive())
            and not self._is_preparing
            and time.monotonic() < deadline
        ):
            internals.kill_actors(self._actor.__name__)
            time.sleep(0.2)

    def gains_by_more(self, resource: str) -> bool:
        """Whether a restart with more of this resource would save more time than loading the model takes."""
        if not self.allocation.is_held_back or self.allocation.resource != resource or self._stopping:
            return False
        done = len(self._group.work_items) - len(self._left)
        seconds_left = self._busy_seconds / max(done, 1) * len(self._left) / self.allocation.replicas
        return len(self._left) > 2 * self.allocation.replicas and (
            not done or seconds_left > 3 * self._load_seconds + 10
        )

    def give_up_rest(self) -> WorkerGroup:
        """Stops, and returns a group with the items that are not done."""
        self.stop()
        return replace(self._group, work_items=list(self._left.values()))

    def watch(self) -> None:
        """Ends the group if its replicas keep dying, and says why if it is silent for long."""
        now = time.monotonic()
        if self._stopping or now - self._last_look < _SECONDS_BETWEEN_LOOKS:
            return
        actors = internals.actor_states(self._actor.__name__)
        if self._last_result > self._last_look:
            self._earlier_restarts = {name: actor.restarts for name, actor in actors.items()}
        self._last_look = now
        self._placed = sum(actor.is_placed for actor in actors.values())
        deaths = (actor.restarts - self._earlier_restarts.get(name, 0) for name, actor in actors.items())
        if max(deaths, default=0) >= _MOST_DEATHS:
            self._events.put(Failure(self._group.name, self._keeps_dying()))
            self.stop()
        elif now - self._last_result > self._patience:
            self._patience += min(self._patience, 600)
            self._explain(now - self._last_result, self._placed)

    def _is_placed(self) -> bool:
        placed = sum(actor.is_placed for actor in internals.actor_states(self._actor.__name__).values())
        return placed >= min(self.allocation.replicas, len(self._left)) or not self._thread.is_alive()

    def _keeps_dying(self) -> JobFailed:
        return JobFailed(
            "its process keeps dying, most often for lack of memory. Try fewer `replicas` or a smaller "
            f"`window`, and see the logs in {self._context.log_dir}."
        )

    def _explain(self, seconds: float, placed: int) -> None:
        if self._is_preparing:
            notice.warning("%s is downloading its weights, and holds no GPU yet.", self._group.name)
        elif placed < min(self.allocation.replicas, len(self._group.work_items)):
            kind = "GPU" if self.allocation.gpus else "CPU"
            notice.warning(
                "%s has waited %d s with %d of %d replicas placed. Each needs %g %s, and the cluster has "
                "%g free of %g. It goes on when other work ends or nodes join; see `ray status`.",
                self._group.name,
                seconds,
                placed,
                self.allocation.replicas,
                self.allocation.gpus or self.allocation.cpus,
                kind,
                ray.available_resources().get(kind, 0),
                ray.cluster_resources().get(kind, 0),
            )
        elif seconds > _SLOW_ITEM_SECONDS:
            notice.warning(
                "%s has returned no result for %d minutes. On a CPU, long prompts can take that long. "
                "Its logs are in %s.",
                *(self._group.name, seconds / 60, self._context.log_dir / "replicas"),
            )

    def _run(self) -> None:
        try:
            if self._group.prepare and not self.kept:
                prepare_nodes(self._group, self._context.credentials)
            self._is_preparing = False
            while not self._stopping and any(
                run._is_preparing and run._thread.is_alive() for run in self._wider
            ):
                time.sleep(0.2)
            deadline = time.monotonic() + _FIRST_NOTICE_SECONDS
            while time.monotonic() < deadline and not all(run._is_placed() for run in self._wider):
                time.sleep(0.2)
            while self._left and not self._stopping:
                self._attempt()
        except Exception as error:
            if not self._stopping:
                logger.exception("%s failed", self._group.name)
                self._events.put(Failure(self._group.name, error))
        finally:
            self._events.put(self)

    def _attempt(self) -> None:
        """Runs the items that are left. If Ray gives up after some progress, the caller tries again."""
        before = len(self._left)
        items = dict(self._left)
        if self.kept is None:
            dataset = build_dataset(self._group, items, self.allocation, self._context, self._actor)
            blocks, self._end_actors = internals.execute(dataset)
        else:
            blocks = self.kept.execute(self._group, items)
        try:
            for block in () if self._stopping else blocks:
                self._receive(*open_block(block))
        except ray.exceptions.RayError as error:
            logger.warning("%s lost its replicas: %s", self._group.name, error)
            if len(self._left) == before:
                raise JobFailed(f"Ray gave up: {str(error).strip().splitlines()[0]}") from error
        else:
            if self._left and not self._stopping:
                raise JobFailed(f"Ray ended with {len(self._left)} shards not done.")
        finally:
            if self.kept is None or self._left:
                self._end_actors()

    def _receive(self, index: int, outcome: object) -> None:
        if isinstance(outcome, RemoteError):
            logger.error("In a replica of %s:\n%s", self._group.name, outcome.trace)
            raise outcome.error
        assert isinstance(outcome, WorkResult)
        if self._left.pop(index, None):
            self._last_result = time.monotonic()
            self._patience = _FIRST_NOTICE_SECONDS
            self._busy_seconds += outcome.seconds
            self._load_seconds = outcome.replica["load_seconds"]
            self._events.put(replace(outcome, replicas=max(self._placed, 1)))


def wait_for_one(runs: Sequence[GroupRun], events: Events, notify: Notify) -> GroupRun:
    """Passes on results and failures until one of these groups ends, and returns it."""
    while True:
        for run in runs:
            run.watch()
        try:
            event = events.get(timeout=1)
        except Empty:
            continue
        if not isinstance(event, GroupRun):
            notify(event)
        elif event in runs:
            return event
