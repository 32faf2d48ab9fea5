"""What is refused before any work: wrong data, models that cannot run, an output held elsewhere."""

import json
import re
import threading
import time
from functools import partial

import huggingface_hub
import pytest
from local_cluster import free_port
from small_jobs import job, run

import contrast_icl
from contrast_icl import UserError
from contrast_icl.cli import submit
from contrast_icl.core.model import ModelSpec
from contrast_icl.jobs.config.models import resolve_model
from contrast_icl.jobs.plan.planner import plan_job
from contrast_icl.storage.folder import Folder
from contrast_icl.workers.work import Hardware

GPUS = Hardware(cpus=8, gpus=8, gpus_per_node=8, has_vllm=True)


def test_tensor_parallelism_must_divide_the_heads(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"n_head": 25, "n_positions": 1024}))
    assert resolve_model(ModelSpec(name=str(tmp_path), gpus=5), "language", GPUS).engine == "vllm"
    with pytest.raises(UserError, match=r"25 attention heads.* one of 1, 5"):
        resolve_model(ModelSpec(name=str(tmp_path), gpus=2), "language", GPUS)


@pytest.mark.parametrize(
    ("kind", "hint"),
    [("GatedRepoError", "Accept its terms"), ("RepositoryNotFoundError", "Check the spelling")],
)
def test_a_gated_or_misspelt_model_names_its_mend(monkeypatch, kind, hint):
    def refuse(*_arguments, **_options):
        error = getattr(huggingface_hub.errors, kind)
        raise error.__new__(error)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(UserError, match=hint):
        resolve_model(ModelSpec(name="someone/some-model"), "language", GPUS)


def test_another_machines_lock_holds_only_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
    monkeypatch.setattr("contrast_icl.jobs.run.lock.BEAT_SECONDS", 0.4)
    output, dead = run(tmp_path).folder, threading.Event()
    status = output.read_json("status.json") | {
        "state": "running",
        "machine": "far",
        "host": "far",
        "id": "x",
    }

    def beat():
        while not dead.wait(0.05):
            Folder.at(tmp_path).write_json("status.json", status | {"updated": time.time()})

    output.write_json("status.json", status)
    heart = threading.Thread(target=beat)
    heart.start()
    try:
        with pytest.raises(UserError, match=r"Another job is running .* on far"):
            run(tmp_path)
    finally:
        dead.set()
        heart.join()
    assert run(tmp_path).run["stages"]["evaluate"]["rows_reused"] == 40


@pytest.mark.parametrize("start", [plan_job, partial(contrast_icl.run, local=True)])
def test_every_wrong_data_file_is_named_at_once(tmp_path, start):
    (tmp_path / "empty.csv").write_text("text,label\n")
    one, two, empty, pairs = (str(tmp_path / f"{name}.csv") for name in ("one", "two", "empty", "pairs"))
    keys = job(
        sources=one, targets=[two, empty], counterfactuals={"mine": {"method": "human", "data": pairs}}
    )
    with pytest.raises(UserError, match=r"one\.csv.*\n.*two\.csv.*\n.*empty\.csv has no rows.\n.*pairs\.csv"):
        start(contrast_icl.load_job(keys), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_submit_reads_the_data_before_it_contacts_the_cluster(tmp_path, capsys):
    for name in ("empty", "pairs"):
        (tmp_path / f"{name}.csv").write_text("text,label\n")
    bank = {"mine": {"method": "human", "data": "pairs.csv"}}
    keys = job(sources="elsewhere.csv", targets="empty.csv", counterfactuals=bank)
    (tmp_path / "job.yaml").write_text(json.dumps(keys))
    with pytest.raises(UserError, match=r"empty\.csv has no rows.\n.*pairs\.csv"):
        submit.command(str(tmp_path / "job.yaml"), f"127.0.0.1:{free_port()}", str(tmp_path / "out"))
    assert re.search(r"elsewhere\.csv.*unless the cluster", capsys.readouterr().err)
