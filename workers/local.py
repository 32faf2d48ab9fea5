"""`--local`: the same units in this process, one pool after another."""

import gc
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cached_property

from ..core.storage.store import Store
from ..core.work import Failure, Hardware, Notify, Placement, Pool, Unit
from .hardware import local_hardware
from .model_thread import ModelThread
from .replica import Replica

logger = logging.getLogger(__name__)


class LocalRunner:
    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def hardware(self) -> Hardware:
        return local_hardware()

    def run(self, pools: Sequence[Pool], notify: Notify) -> None:
        for pool in pools:
            try:
                self._run_pool(pool, notify)
            except Exception as error:
                logger.exception("%s failed", pool.name)
                notify(Failure(pool.name, error.with_traceback(None)))  # The traceback would hold the model.
            gc.collect()

    def close(self) -> None:
        """Each pool has released what it held."""

    def _run_pool(self, pool: Pool, notify: Notify) -> None:
        replica = Replica(pool.name, pool.load, Placement(self._store, pool.gpus), pool.overlaps)
        with closing(replica):
            if pool.overlaps:
                _overlap(pool, lambda unit: notify(replica.execute(unit)), replica.model_thread)
            else:
                for unit in pool.units:
                    notify(replica.execute(unit))


def _overlap(pool: Pool, execute: Callable[[Unit], None], model_thread: ModelThread) -> None:
    """Executes the units on other threads. The model stays on this one, where Ctrl-C can interrupt it."""
    steps = ThreadPoolExecutor(pool.units_in_hand, "step")
    futures = []

    def feed() -> None:
        try:
            futures.extend(steps.submit(execute, unit) for unit in pool.units)
            wait(futures, return_when=FIRST_EXCEPTION)
            steps.shutdown(cancel_futures=True)  # Units in hand are still finished and stored.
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
