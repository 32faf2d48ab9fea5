"""`--local`: runs worker groups in this process, one after another."""

import gc
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cached_property

from ..core.errors import raised_where
from ..storage.store import Store
from .hardware import local_hardware
from .model_thread import ModelThread
from .replica import Replica
from .work import Failure, Hardware, Notify, Placement, WorkerGroup, WorkItem

logger = logging.getLogger(__name__)


class LocalRunner:
    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def hardware(self) -> Hardware:
        return local_hardware()

    def run(self, groups: Sequence[WorkerGroup], notify: Notify) -> None:
        for group in groups:
            try:
                self._run_group(group, notify)
            except Exception as error:
                logger.exception("%s failed", group.name)
                where = raised_where(error)
                notify(Failure(group.name, error.with_traceback(None), where))  # A traceback holds the model.
            gc.collect()

    def close(self) -> None:
        """Does nothing: each group has released its model."""

    def _run_group(self, group: WorkerGroup, notify: Notify) -> None:
        replica = Replica(group.name, group.load, Placement(self._store, group.gpus), group.overlaps)
        with closing(replica):
            if group.overlaps:
                _overlap(group, lambda work_item: notify(replica.execute(work_item)), replica.model_thread)
            else:
                for work_item in group.work_items:
                    notify(replica.execute(work_item))


def _overlap(group: WorkerGroup, execute: Callable[[WorkItem], None], model_thread: ModelThread) -> None:
    """Executes the items on other threads. The model stays on this one, where Ctrl-C can interrupt it."""
    steps = ThreadPoolExecutor(group.items_in_hand, "step")
    futures = []

    def feed() -> None:
        try:
            futures.extend(steps.submit(execute, work_item) for work_item in group.work_items)
            wait(futures, return_when=FIRST_EXCEPTION)
            steps.shutdown(cancel_futures=True)  # Items in hand are still finished and stored.
        finally:
            model_thread.stop()

    feeder = threading.Thread(target=feed, daemon=True)
    try:
        model_thread.serve(on_ready=feeder.start)
    finally:
        if feeder.is_alive():
            feeder.join()
    for future in futures:
        future.result()
