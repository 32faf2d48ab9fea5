"""The time that `plan` estimates."""

import json
from dataclasses import replace

import pytest
from plan_jobs import MODEL
from typer.testing import CliRunner

from contrast_icl.cli.main import app
from contrast_icl.core.errors import UserError
from contrast_icl.core.model import Model, ModelSpec
from contrast_icl.engines.registry import capabilities_of
from contrast_icl.jobs.config.jobfile import load_job
from contrast_icl.jobs.plan.duration import StatedRates, plan_time
from contrast_icl.jobs.run.opening import RunOptions
from contrast_icl.jobs.run.pipeline import run_job
from contrast_icl.workers.work import Hardware

CLUSTER = Hardware(cpus=64, gpus=8, gpus_per_node=4)


def estimate(specs, hardware=CLUSTER, rates=("100",), generation_rates=(), writer=None):
    """Each model has 24,000 tokens and 100 requests left to score, and the writer as many to generate."""
    models = {}
    for name, settings in specs.items():
        spec = ModelSpec(name=name, **settings)
        model = Model(spec, spec.engine, None, "auto", None, spec.gpus or 0, None, None)
        models[name] = replace(model, capabilities=capabilities_of(spec.engine))
    plan = {
        "banks": [{"model": writer, "tokens": 24_000, "requests": 100}] if writer else [],
        "cells": [{"model": name, "tokens_to_compute": 12_000, "api_requests": 50} for name in specs] * 2,
    }
    plan["trials"] = []
    return plan_time(plan, models, hardware, StatedRates.parse(rates, generation_rates), {})


@pytest.mark.parametrize(
    ("settings", "hardware", "replicas"),
    [
        ({"gpus": 1}, CLUSTER, 8),
        ({"gpus": 0.4}, CLUSTER, 16),
        ({"gpus": 2}, Hardware(cpus=8, gpus=6, gpus_per_node=3), 2),
        ({"gpus": 1, "replicas": 3}, CLUSTER, 3),
        ({"gpus": 1}, Hardware(cpus=2), 1),
        ({"gpus": 0}, CLUSTER, 4),
        ({"engine": "openai"}, CLUSTER, 1),
    ],
)
def test_the_work_is_divided_among_the_replicas_that_fit(settings, hardware, replicas):
    time = estimate({"a": settings}, hardware)
    assert (time["models"][0]["replicas"], time["seconds"]) == (replicas, 240 / replicas)


@pytest.mark.parametrize(
    ("first", "second", "seconds"),
    [
        ({"gpus": 1}, {"gpus": 1}, 30 + 30),
        ({"gpus": 1, "replicas": 4}, {"gpus": 1, "replicas": 2}, 120),
        ({"gpus": 1}, {"engine": "openai"}, 240),
        ({"engine": "openai"}, {"engine": "openai", "requests_per_minute": 10}, 240 + 600),
        ({"engine": "openai"}, {"engine": "openai", "base_url": "http://127.0.0.1:1/v1"}, 240),
    ],
)
def test_models_take_turns_only_on_what_they_share(first, second, seconds):
    assert estimate({"a": first, "b": second})["seconds"] == seconds


def test_a_models_own_rate_comes_first_and_writing_may_have_another():
    specs = {"a": {"gpus": 1}, "b=c": {"gpus": 1}}
    time = estimate(specs, rates=["b=c=300", "100"], generation_rates=["10"], writer="a")
    assert [(one["stage"], one["seconds"]) for one in time["models"]] == [
        ("generate", 300),
        ("evaluate", 30),
        ("evaluate", 10),
    ]
    assert time["seconds"] == 340
    partly = estimate(specs, rates=["a=100"], writer="a")
    assert ([one["seconds"] for one in partly["models"]], partly["seconds"]) == ([30, 30, None], None)


@pytest.mark.parametrize("rate", ["0", "-5", "fast", "gpt2=", "nan", "inf", "", "gtp2=100"])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(UserError, match="Did you mean 'gpt2'" if "gtp2" in rate else "a number above 0"):
        estimate({"gpt2": {}}, rates=[rate])


@pytest.mark.heavy
def test_the_command_says_which_rate_it_used_or_how_to_give_one(keys, tmp_path):
    def plan(*more):
        arguments = ["plan", str(tmp_path / "job.yaml"), "--out", str(out), *more]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    out = tmp_path / "out"
    keys["models"] = [{"name": MODEL, "alias": "m", "window": 96, "replicas": 1}]
    (tmp_path / "job.yaml").write_text(json.dumps(keys))
    assert "Time: unknown, since a model's speed is not known" in plan()
    bank = f"counterfactuals={{cd: {{model: {MODEL}}}}}"
    used = ("--set", bank, "--set", "methods=[random, random+cd]")
    stated = plan(*used, "--tokens-per-second", "m=2.5", "--generation-tokens-per-second", "1000000")
    assert "on 1 replica at 2.5 tokens a second each (from --tokens-per-second)" in stated
    assert "at 1,000,000 tokens a second each (from --generation-tokens-per-second)" in stated

    run = run_job(load_job(keys), RunOptions(out, local=True), "evaluate").run
    assert "Time" not in plan() and json.loads(plan("--json"))["time"]["seconds"] == 0
    run["throughput"] = [{"stage": "evaluate", "model": "m", "replicas": 1, "tokens_per_second": 50.0}]
    run["throughput"][0] |= {"tokens": 500, "seconds": 10.0, "busy_share": 0.9}
    (out / "run.json").write_text(json.dumps(run))
    more = ("--set", "seeds=[0,1,2]")
    assert "at 50 tokens a second each (measured in run.json)" in plan(*more)
    found = json.loads(plan(*more, "--json"))
    assert found["time"]["seconds"] == pytest.approx(found["totals"]["tokens_to_compute"] / 50) != 0
    assert "at 7 tokens a second each (from" in plan(*more, "--tokens-per-second", "7")
    keys["models"][0]["dtype"] = "bfloat16"
    (tmp_path / "job.yaml").write_text(json.dumps(keys))
    assert "(measured in run.json under other settings)" in plan()
