"""`plan` against fitting every prompt, and against what a run then does."""

import json

import pytest
from plan_jobs import MODEL
from typer.testing import CliRunner

from contrast_icl.cli.main import app
from contrast_icl.core.errors import UserError
from contrast_icl.evaluation.per_model import fitter_for
from contrast_icl.jobs.config.jobfile import load_job
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.jobs.run.context import Context
from contrast_icl.jobs.run.opening import RunOptions
from contrast_icl.jobs.run.pipeline import run_job
from contrast_icl.selectors.choosing.choose import choose_demonstrations
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.store import Store
from contrast_icl.workers.local import LocalRunner

pytestmark = pytest.mark.heavy


def test_overflow_shots_and_tokens_are_those_of_fitting_every_prompt(keys, tmp_path):
    policies = ["drop", "shorten", "cut-left", "cut-right"]
    job = load_job(keys | {"methods": ["random", "bm25+unrelated"], "shots": [0, 2, 4], "overflow": policies})
    output = Folder.at(tmp_path / "unused")
    context = Context(job, output, LocalRunner(Store(output)))
    pool = context.sources["films"].examples
    queries = context.targets["queries"].examples
    fitter = fitter_for(job.task, context.model(job.models[0]))
    cells = plan_job(job)["cells"]
    assert len(cells) == 24 and len({cell["overflow_share"] for cell in cells}) > 3
    for cell in cells:
        choices = choose_demonstrations(pool, queries, cell["method"], cell["shots"])
        fitted = [
            fitter.fit(c.demos, c.ranks, q, cell["overflow"]) for c, q in zip(choices, queries, strict=True)
        ]
        assert not cell["estimated"]
        assert cell["overflow_share"] == sum(one.overflowed for one in fitted) / 20
        assert cell["shots_used"] == sum(len(one.demos) for one in fitted) / 20
        assert cell["prompt_tokens"] == pytest.approx(
            sum(len(one.ids.prompt) for one in fitted) / 20, abs=0.5
        )


def test_the_plan_foretells_a_run_and_then_finds_it_done(keys, tmp_path):
    keys |= {"methods": ["random", "bm25"], "shots": [0, 2]}
    job = load_job(keys)
    out = tmp_path / "out"
    before = plan_job(job, out)
    assert not out.exists()
    assert [before["totals"][key] for key in ("cells", "cells_done", "prompts", "prompts_left")] == [
        4,
        0,
        80,
        60,
    ]
    assert [entry["count"] for entry in before["overlap"]] == [1]
    stage = run_job(job, RunOptions(out, local=True), "select").run["stages"]["select"]
    assert plan_job(job, out)["cells"] == before["cells"] and stage["rows_computed"] == 60

    stage = run_job(job, RunOptions(out, local=True), "evaluate").run["stages"]["evaluate"]
    # So small a job is one work item, in which different methods share a little too. No plan counts on that.
    assert 1 <= before["totals"]["tokens_submitted"] / stage["tokens_submitted"] < 1.1
    assert 1 <= before["totals"]["tokens_to_compute"] / stage["tokens_computed"] < 1.2
    files = {path: path.stat().st_mtime_ns for path in out.rglob("*")}
    after = plan_job(load_job(keys | {"seeds": [0, 1]}), out)
    assert [after["totals"][key] for key in ("cells", "cells_done", "prompts_left")] == [5, 4, 20]
    assert after["selections"] == {"draws": 5, "draws_done": 4, "texts_to_embed": 0}
    assert {path: path.stat().st_mtime_ns for path in out.rglob("*")} == files


@pytest.mark.parametrize(("method", "shots"), [("bm25", [2, 4]), ("random", [4])])
def test_what_queries_shot_counts_and_policies_share_is_counted_once(keys, tmp_path, method, shots):
    keys |= {"methods": [method], "shots": shots, "overflow": ["drop", "shorten", "cut-right"]}
    job = load_job(keys | {"models": [{"name": MODEL, "window": 128}]})
    totals = plan_job(job)["totals"]
    stage = run_job(job, RunOptions(tmp_path / "out", local=True), "evaluate").run["stages"]["evaluate"]
    assert totals["tokens_submitted"] == pytest.approx(stage["tokens_submitted"], rel=0.01)
    assert totals["tokens_to_compute"] == pytest.approx(stage["tokens_computed"], rel=0.02)


def test_what_needs_weights_is_estimated_from_stand_ins_and_marked(keys):
    keys["counterfactuals"] = {"cd": {"model": MODEL, "sample": 10}}
    plan = plan_job(load_job(keys | {"methods": ["random", "kate", "dpp+cd", "bm25+cd"], "shots": [2]}))
    assert {row["method"]: row["estimated_from"] for row in plan["methods"]} == {
        "random": [],
        "kate": ["stand-in for selector kate"],
        "dpp+cd": ["stand-in for bank cd", "stand-in for selector dpp"],
        "bm25+cd": ["stand-in for bank cd"],
    }
    assert all(1 < row["shots_used"] <= 2 and row["tokens_to_compute"] > 0 for row in plan["methods"])
    assert plan["selections"]["texts_to_embed"] == 59
    assert [(bank["rows"], bank["rows_done"]) for bank in plan["banks"]] == [(10, 0)]


def test_a_served_model_counts_requests_and_a_missing_key(keys, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    keys |= {"models": [{"name": "served", "engine": "openai"}], "seeds": [0, 1]}
    plan = plan_job(load_job(keys))
    assert plan["totals"]["api_requests"] == 40
    assert plan["cells"][0]["overflow_share"] is None and plan["cells"][0]["estimated"]
    assert "OPENAI_API_KEY" in plan["resources"]["lacking"][0]
    assert plan_job(load_job(keys | {"overflow": ["drop", "shorten"]}))["totals"]["api_requests"] == 40
    assert 46 <= plan_job(load_job(keys | {"calibration": ["contextual"]}))["totals"]["api_requests"] <= 52


def test_the_command_says_what_the_hardware_lacks_and_what_run_would_refuse(keys, tmp_path):
    keys |= {"models": [{"name": MODEL, "window": 128, "gpus": 1, "replicas": 99}], "overflow": "error"}
    (tmp_path / "job.yaml").write_text(json.dumps(keys))
    arguments = ["plan", str(tmp_path / "job.yaml"), "--set", "shots=[8]"]
    text = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert "cannot run on it" in text and "GPUs" in text and "`run` would refuse" in text and "100%" in text
    plan = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    assert not plan["resources"]["available"] and plan["cells"][0]["shots"] == 8


def test_a_mistake_that_no_hardware_fixes_is_refused(keys):
    with pytest.raises(UserError, match="takes 1024 tokens"):
        plan_job(load_job(keys | {"models": [{"name": MODEL, "window": 5000}]}))


def test_a_job_without_targets_plans_its_banks(keys):
    plan = plan_job(load_job({"sources": keys["sources"], "counterfactuals": {"cd": {"model": MODEL}}}))
    assert plan["totals"]["cells"] == 0 and plan["banks"][0]["rows"] == 40
