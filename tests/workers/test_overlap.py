"""A replica prepares and stores units while its model runs. Events show the order; nothing is timed."""

import os
import signal
import threading
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pytest
from cluster_jobs import until

from contrast_icl.cluster.runner import RayRunner
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.store import Store
from contrast_icl.workers.local import LocalRunner
from contrast_icl.workers.model_thread import on_model_thread
from contrast_icl.workers.work import Failure, Rows, WorkerGroup, WorkItem

pytestmark = pytest.mark.heavy

UNITS = 8


def names(store, prefix):
    return [file.removeprefix("store/").removesuffix(".parquet") for file, _ in store.intact(prefix)]


class Model:
    """Ends a call only once the next unit is prepared and every earlier one is stored."""

    def __init__(self, store):
        self.store, self.thread, self.usage = store, threading.get_ident(), Counter()
        self.prepared, self.called = [], []

    def work(self, number, action):
        assert threading.get_ident() == self.thread
        until(lambda: len(self.prepared) >= min(len(self.called) + 2, UNITS), 60)
        until(lambda: all(self.store.has(f"done/{earlier}") for earlier in self.called), 60)
        self.store.write(f"called/{number}", pa.table({"number": [number]}))
        self.called.append(number)
        self.usage["tokens_computed"] += 10
        if action == "fail in the model":
            raise RuntimeError("no luck")
        if action == "interrupt":
            os.kill(os.getpid(), signal.SIGINT)
            threading.Event().wait(60)


def load(placement):
    return Model(placement.store)


def step(batch, model, store):
    (row,) = batch.to_pylist()
    model.prepared.append(row["number"])
    if row["action"] == "fail on the host":
        model.prepared.extend(range(UNITS))
        raise RuntimeError("no luck")
    on_model_thread(model.work, row["number"], row["action"])
    return {f"done/{row['number']}": batch}


def run(store, runner, action=""):
    store.write("input", pa.table({"number": range(UNITS), "action": [""] * 3 + [action] + [""] * 4}))
    work_items = [WorkItem(step, (Rows("input", number, number + 1),), 1) for number in range(UNITS)]
    events = []
    with closing(runner):
        runner.run([WorkerGroup("model", load, work_items, replicas=1, overlaps=True)], events.append)
    return events


@pytest.fixture
def store(tmp_path):
    return Store(Folder.at(tmp_path))


@pytest.mark.parametrize("on_ray", [False, pytest.param(True, marks=pytest.mark.oldest_ray)])
def test_the_next_unit_is_prepared_and_the_last_stored_while_the_model_runs(store, tmp_path, on_ray):
    results = run(store, RayRunner(store, None, tmp_path / "logs") if on_ray else LocalRunner(store))
    assert sorted(shard for result in results for shard in result.shards) == names(store, "done")
    assert len(results) == UNITS
    assert sum(result.usage["tokens_computed"] for result in results) == 10 * UNITS
    seconds = sum(result.seconds for result in results)
    span = max(r.started + r.seconds for r in results) - min(r.started for r in results)
    assert 0 < sum(result.busy_seconds for result in results) <= seconds == pytest.approx(span, abs=1e-3)


def test_a_model_that_fails_gets_no_more_work(store):
    *results, failure = run(store, LocalRunner(store), "fail in the model")
    assert (type(failure), str(failure.error)) == (Failure, "no luck")
    assert len(names(store, "called")) == len(results) + 1 < UNITS


def test_a_step_that_fails_leaves_the_earlier_units_stored(store):
    *_, failure = run(store, LocalRunner(store), "fail on the host")
    assert str(failure.error) == "no luck"
    assert names(store, "done")[:3] == ["done/0", "done/1", "done/2"]


def test_ctrl_c_interrupts_the_model_and_leaves_no_thread(store):
    threads = threading.active_count()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(store, LocalRunner(store), "interrupt")
    finally:
        signal.signal(signal.SIGINT, before)
    assert threading.active_count() <= threads
    assert len(names(store, "called")) == len(names(store, "done")) + 1 < UNITS
