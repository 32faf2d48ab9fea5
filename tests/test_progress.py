import json
from collections import Counter

from test_pipeline import run

from contrast_icl.core.work import Pool, Receipt, Unit
from contrast_icl.jobs.progress import Progress, Tally


def test_time_left_follows_cost_and_without_one_rows():
    tenth = {"total": 1000, "done": 100, "started": 0, "updated": 60}
    assert str(Tally("evaluate", "m", **tenth, cost_total=8, cost_done=4)).endswith(" 0:01:00 left")
    assert str(Tally("select", "select", **tenth)) == "select: 100/1,000, 1.7 rows/s, 0:09:00 left"


def test_a_prompt_of_its_own_costs_more_than_a_shared_one(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.report.write_report", lambda output: None)
    costs = {}
    for method in ("random", "bm25"):
        run(tmp_path, methods=method, shots=8, seeds=0)
        tally = json.loads((tmp_path / "status.json").read_text())["progress"][-1]
        assert (tally["stage"], tally["done"], tally["cost_done"]) == ("evaluate", 10, tally["cost_total"])
        costs[method] = tally["cost_total"]
    assert costs["bm25"] > 3 * costs["random"]


def test_neither_waiting_nor_a_failed_attempt_counts():
    progress, pool = Progress(quiet=True), Pool("m", print, [Unit(print, (), 10)] * 4)
    progress.add("evaluate", pool)
    progress.fail("evaluate", "m")
    progress.add("evaluate", pool)
    tally = progress.tallies["evaluate", "m"]
    tally.started -= 3600
    progress.advance("evaluate", Receipt("m", (), 10, Counter(), 0, 600, {}, 10))
    assert str(tally).startswith("evaluate m: 10/40, 0.017 rows/s, 0:30:0")
