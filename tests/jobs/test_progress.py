import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from small_jobs import run

from contrast_icl.engines.local import LocalEngine
from contrast_icl.jobs.run.progress import Progress, Tally
from contrast_icl.tokenization.tokenizer import common_length
from contrast_icl.workers.work import WorkerGroup, WorkItem, WorkResult

pytestmark = pytest.mark.heavy


def test_time_left_follows_cost_and_without_one_rows():
    tenth = {"total": 1000, "done": 100, "started": 0, "updated": 60}
    assert str(Tally("evaluate", "m", **tenth, cost_total=8, cost_done=4)).endswith(" 0:01:00 left")
    assert str(Tally("select", "select", **tenth)) == "select: 100/1,000, 1.7 rows/s, 0:09:00 left"


def test_a_prompt_of_its_own_costs_more_than_a_shared_one(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
    costs = {}
    for method in ("random", "bm25"):
        run(tmp_path, methods=method, shots=8, seeds=0)
        tally = json.loads((tmp_path / "status.json").read_text())["progress"][-1]
        assert (tally["stage"], tally["done"], tally["cost_done"]) == ("evaluate", 10, tally["cost_total"])
        costs[method] = tally["cost_total"]
    assert costs["bm25"] > 3 * costs["random"]


def test_neither_waiting_nor_a_failed_attempt_counts():
    progress, pool = Progress(quiet=True), WorkerGroup("m", print, [WorkItem(print, (), 10)] * 4)
    progress.add("evaluate", pool)
    progress.fail("evaluate", "m")
    progress.add("evaluate", pool)
    tally = progress.tallies["evaluate", "m"]
    tally.started -= 3600
    progress.advance("evaluate", WorkResult("m", (), 10, Counter(), 0, 600, {}, 10))
    assert str(tally).startswith("evaluate m: 10/40, 0.017 rows/s, 0:30:0")


def test_time_left_counts_every_replica_and_runs_down_between_receipts(monkeypatch):
    now = [0]
    monkeypatch.setattr("contrast_icl.jobs.run.progress.time", SimpleNamespace(time=lambda: now[0]))
    progress = Progress(quiet=True)
    progress.add("evaluate", WorkerGroup("m", print, [WorkItem(print, (), 10)] * 32))
    tally = progress.tallies["evaluate", "m"]
    now[0] = 600
    for pid in range(3):  # Eight replicas take four units of a minute each, and three are just done with one.
        progress.advance(
            "evaluate", WorkResult("m", (), 10, Counter(), 540, 60, {"pid": pid}, 10, replicas=8)
        )
    assert tally.seconds_left == pytest.approx(180)
    now[0] = 620
    progress.refresh()
    assert tally.seconds_left == pytest.approx(160)


def test_a_slow_first_item_does_not_set_the_pace(monkeypatch):
    monkeypatch.setattr("contrast_icl.jobs.run.progress.time", SimpleNamespace(time=lambda: 0))
    progress = Progress(quiet=True)
    progress.add("evaluate", WorkerGroup("m", print, [WorkItem(print, (), 10)] * 30))
    for seconds in (20, 2, 2):
        progress.advance("evaluate", WorkResult("m", (), 10, Counter(), 0, seconds, {}, 10))
    assert progress.tallies["evaluate", "m"].seconds_left == pytest.approx(27 * 2)


class CountingEngine(LocalEngine):
    """Counts tokens as an engine with a prefix cache computes them."""

    def __init__(self, model, placement):
        super().__init__(model)
        self.cached = ()

    def _logprobs(self, reads):
        for read in reads:
            self.usage["tokens_computed"] += len(read.context) - common_length(self.cached, read.context)
            self.cached = read.context
        return [dict.fromkeys(read.tokens, -1.0) for read in reads]

    def _generate(self, prompts):
        raise NotImplementedError


COUNTING = {"name": "m", "engine": "test_progress:CountingEngine", "tokenizer": "openai-community/gpt2"}


@pytest.mark.parametrize(
    "keys",
    [{"overflow": ["drop", "shorten"], "calibration": "contextual"}, {"overflow": ["cut-left", "cut-right"]}],
    ids=["fitted", "cut"],
)
def test_the_cost_left_follows_the_tokens_left_once_a_tenth_is_done(tmp_path, monkeypatch, real_data, keys):
    results = []
    monkeypatch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
    monkeypatch.setattr(Progress, "advance", lambda _, stage, result: results.append((stage, result)))
    monkeypatch.setattr(
        WorkerGroup, "items_in_hand", 1
    )  # So that a receipt counts the tokens of its own unit.
    data = {"sources": {"name": "imdb", "sample": 2000}, "targets": {"name": "sst2", "sample": 200}}
    run(
        tmp_path,
        models=COUNTING,
        methods=["random", "bm25"],
        shots=[0, 2, 8],
        seeds=[0, 1, 2],
        **data,
        **keys,
    )
    work_items = np.array(
        [(r.cost, r.usage["tokens_computed"]) for stage, r in results if stage == "evaluate"]
    )
    done = work_items.cumsum(axis=0)
    done = done[(done[:, 1] / done[-1, 1] > 0.1) & (done[:, 1] / done[-1, 1] < 0.98)]
    left = work_items.sum(axis=0) - done
    ratios = left[:, 0] * done[:, 1] / done[:, 0] / left[:, 1]
    assert len(ratios) > 3 and 1 / 1.5 < ratios.min() <= ratios.max() < 1.5


def test_a_models_throughput_is_recorded_and_kept_until_it_changes(tmp_path):
    output = run(tmp_path, "report", models=COUNTING)
    (entry,) = output.run["throughput"]
    (replica,) = (replica for replica in output.run["replicas"] if replica["stage"] == "evaluate")
    tokens, seconds = (
        output.run["stages"]["evaluate"]["tokens_computed"],
        replica["ended"] - replica["started"],
    )
    assert (entry["stage"], entry["model"], entry["tokens"]) == ("evaluate", "m", tokens)
    assert entry["tokens_per_second"] == pytest.approx(tokens / seconds, rel=0.01)
    assert 0 < entry["busy_share"] < 1
    assert f"{entry['tokens_per_second']:,.0f}" in (tmp_path / "report.html").read_text()
    assert run(tmp_path, models=COUNTING, seeds=0).run["throughput"] == [entry]
    assert run(tmp_path, "select", models=COUNTING | {"revision": "2"}).run["throughput"] == []
