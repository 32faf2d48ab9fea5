"""One pool as a Ray Data flow: read each unit's parquet, map it over the replicas, stream back receipts."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import ray
import ray.data
import ray.exceptions
from ray import cloudpickle
from ray.data.block import BlockMetadata

from ..core.errors import JobFailed
from ..core.work import Failure, Placement, WorkerGroup, WorkItem, WorkResult
from . import internals
from .capacity import Share
from .worker import RemoteError, ReplicaActor, WorkerContext, open_block, read_work_item

logger = logging.getLogger(__name__)
notice = logging.getLogger("contrast_icl.notice")

_MOST_DEATHS = 3
"""Of one replica with no shard finished meanwhile. Ray would retry a unit that crashes it forever."""
_SECONDS_BETWEEN_LOOKS = 2
_REPLICAS_PER_READER = 8
_FIRST_NOTICE_SECONDS = 20
_SLOW_UNIT_SECONDS = 300
_SECONDS_TO_END = 20
_FULL = 0.875

Events = SimpleQueue["WorkResult | Failure | Flow"]
"""A flow puts itself last, once it has let go of its replicas."""


class _WorkItems(ray.data.Datasource):
    def __init__(self, worker_context: WorkerContext, work_items: Sequence[tuple[int, WorkItem]]) -> None:
        super().__init__()
        self._reads = [
            partial(read_work_item, worker_context, index, cloudpickle.dumps(work_item))
            for index, work_item in work_items
        ]

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        metadata = BlockMetadata(num_rows=1, size_bytes=None, input_files=None, exec_stats=None)
        return [ray.data.ReadTask(read, metadata) for read in self._reads]


class Flow:
    def __init__(
        self,
        group: WorkerGroup,
        share: Share,
        worker_context: WorkerContext,
        events: Events,
        wider: Sequence["Flow"],
    ) -> None:
        """`wider` flows are placed first: narrow replicas, spread over the nodes, may leave them no room."""
        self.share, self._wider = share, wider
        self._group, self._worker_context, self._events = group, worker_context, events
        self._left = dict(enumerate(group.work_items))
        # A name of its own lets its actors be told from those of other pools.
        self._actor = type(f"Replica{uuid.uuid4().hex[:8]}", (ReplicaActor,), {})
        self._end_actors: Callable[[], None] = lambda: None
        self._stopping = False
        self._busy_seconds = self._load_seconds = 0.0
        self._last_result, self._patience = time.monotonic(), _FIRST_NOTICE_SECONDS
        self._last_look = time.monotonic()
        self._earlier_restarts: dict[str, int] = {}
        self._placed = share.replicas
        self._thread = threading.Thread(target=self._run, name=group.name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        # Ray Data waits for the tasks in hand, and would wait forever for one that keeps crashing its actor.
        ending = threading.Thread(target=self._end_actors, daemon=True)
        ending.start()
        deadline = time.monotonic() + _SECONDS_TO_END
        while (ending.is_alive() or self._thread.is_alive()) and time.monotonic() < deadline:
            internals.kill_actors(self._actor.__name__)
            time.sleep(0.2)

    def gains_by_more(self, resource: str) -> bool:
        """Whether what is left would take much longer than loading the model again."""
        if not self.share.is_held_back or self.share.resource != resource or self._stopping:
            return False
        done = len(self._group.work_items) - len(self._left)
        seconds_left = self._busy_seconds / max(done, 1) * len(self._left) / self.share.replicas
        return len(self._left) > 2 * self.share.replicas and (
            not done or seconds_left > 3 * self._load_seconds + 10
        )

    def give_up_rest(self) -> WorkerGroup:
        self.stop()
        return replace(self._group, work_items=list(self._left.values()))

    def watch(self) -> None:
        """End a pool whose replicas keep dying, and say why one is silent."""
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
        return placed >= min(self.share.replicas, len(self._left)) or not self._thread.is_alive()

    def _keeps_dying(self) -> JobFailed:
        return JobFailed(
            "its process keeps dying, most often for lack of memory. Try fewer `replicas` or a smaller "
            f"`window`, and see the logs in {self._worker_context.log_dir}."
        )

    def _explain(self, seconds: float, placed: int) -> None:
        if placed < self.share.replicas:
            kind = "GPU" if self.share.gpus else "CPU"
            notice.warning(
                "%s has waited %d s with %d of %d replicas placed. Each needs %g %s, and the cluster has "
                "%g free of %g. It goes on when other work ends or nodes join; see `ray status`.",
                *(self._group.name, seconds, placed, self.share.replicas, self.share.gpus or self.share.cpus),
                *(kind, ray.available_resources().get(kind, 0), ray.cluster_resources().get(kind, 0)),
            )
        elif seconds > _SLOW_UNIT_SECONDS:
            notice.warning(
                "%s has finished no shard for %d minutes. See what its replicas do in %s.",
                *(self._group.name, seconds / 60, self._worker_context.log_dir / "replicas"),
            )

    def _run(self) -> None:
        try:
            deadline = time.monotonic() + _FIRST_NOTICE_SECONDS
            while time.monotonic() < deadline and not all(flow._is_placed() for flow in self._wider):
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
        """Ray restarts replicas and repeats their units. When it gives up, go on only after some progress."""
        before = len(self._left)
        blocks, self._end_actors = internals.execute(self._dataset())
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
            self._end_actors()

    def _receive(self, index: int, outcome: object) -> None:
        if isinstance(outcome, RemoteError):
            logger.error("In a replica of %s:\n%s", self._group.name, outcome.trace)
            raise outcome.error
        assert isinstance(outcome, WorkResult)
        if self._left.pop(index, None):
            self._last_result, self._patience = time.monotonic(), _FIRST_NOTICE_SECONDS
            self._busy_seconds += outcome.seconds
            self._load_seconds = outcome.replica["load_seconds"]
            self._events.put(replace(outcome, replicas=max(self._placed, 1)))

    def _dataset(self) -> ray.data.Dataset:
        work_items, share = list(self._left.items()), self.share
        replicas, most = min(share.replicas, len(work_items)), min(share.most, len(work_items))
        # A second unit hides the driver's delay. In a short pool it would starve the other replicas.
        is_short = 1 < replicas == most > len(work_items) / 4
        in_flight = 1 if is_short else max(self._group.items_in_hand, 2)
        at_once = min(self._group.items_in_hand, in_flight)
        # Actors start while the model loads. A task may wait seconds for a new worker, idling many replicas.
        readers = ray.data.ActorPoolStrategy if most > 2 else ray.data.TaskPoolStrategy
        dataset = ray.data.read_datasource(
            _WorkItems(self._worker_context, work_items),
            override_num_blocks=len(work_items),
            num_cpus=0,  # Readers that needed a CPU would wait forever behind replicas that hold them all.
            compute=readers(size=1 + most // _REPLICAS_PER_READER),
        )
        placement = Placement(self._worker_context.store, share.gpus, share.most, share.threads)
        load = cloudpickle.dumps(self._group.load)
        dataset = dataset.map_batches(
            self._actor,
            fn_constructor_args=(
                self._worker_context,
                self._group.name,
                load,
                placement,
                self._group.overlaps,
            ),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                min_size=replicas,
                max_size=most,
                max_tasks_in_flight_per_actor=in_flight,
                max_concurrent_calls_per_actor=at_once,
                # Also for one call at a time, which Ray Data would else move off the thread that loaded.
                enable_true_multi_threading=True,
            ),
            num_cpus=share.cpus,
            num_gpus=share.gpus,
        )
        context = dataset.context
        context.enable_progress_bars = context.print_on_execution_start = False
        # Ray Data grows a pool by this measure of how full its replicas' hands are.
        context.autoscaling_config.actor_pool_util_upscaling_threshold = _FULL * in_flight / at_once
        context.execution_no_progress_timeout_s = -1  # A model may take longer than any limit to download.
        return dataset
