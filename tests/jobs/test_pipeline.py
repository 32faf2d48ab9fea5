"""Whole jobs in one process. Real scores come from distilgpt2; faults use a scripted engine."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from cluster_jobs import SUPPORT
from data_files import save
from small_jobs import ENCODER, MODEL, SCRIPTED, job, run
from transformers import AutoModelForCausalLM, AutoTokenizer

import contrast_icl
from contrast_icl import JobFailed, UserError
from contrast_icl.jobs.config.jobfile import READY
from contrast_icl.reporting.results import publish

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("without_figures")]
KEYS = ["model", "source", "target", "method", "shots", "seed", "overflow", "pool"]
COMMAND = str(Path(sys.executable).with_name("contrast-icl"))


def computed(output):
    return output.run["stages"]["evaluate"]["rows_computed"]


@pytest.fixture(scope="module")
def plain_logprob():
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)

    @torch.inference_mode()
    def logprob(prompt, continuation):
        start, ids = len(tokenizer(prompt).input_ids), tokenizer(prompt + continuation).input_ids
        rows = model(torch.tensor([ids]), logits_to_keep=len(ids) - start + 1).logits[0].log_softmax(-1)
        return sum(rows[offset, token].item() for offset, token in enumerate(ids[start:]))

    return logprob


def test_stored_prompts_give_the_stored_scores_and_calibrations(tmp_path, plain_logprob):
    output = run(
        tmp_path,
        models={"name": MODEL, "window": 90},
        task={"base": "sentiment", "labels": ["Negative", "Positive"], "instruction": "Rate it."},
        targets={"name": str(READY / "model-written-shopping.csv"), "sample": 2},
        shots=4,
        seeds=0,
        overflow=["drop", "shorten", "cut-left"],
        calibration="contextual",
    )
    for cell in output.cells:
        for row in output.prompts(cell):
            expected = [plain_logprob(row["prompt"], label) for label in row["continuations"]]
            assert row["logprobs"] == pytest.approx(expected, abs=1e-3)
            assert row["prediction"] == ["Negative", "Positive"][expected[1] > expected[0]]
            assert row["overflowed"]
            assert (row["shots_used"] == 4) == (cell.overflow == "shorten")
            assert all(demo["text"] in row["prompt"] for demo in row["demos"])
    row = next(output.prompts(next(iter(output.cells))))
    demos = row["prompt"].rpartition("Sentence:")[0]
    probes = [f"{demos}Sentence: {text}\nSentiment:" for text in ("N/A", "", "[MASK]")]
    mean = sum(math.exp(plain_logprob(probe, " Negative")) for probe in probes) / 3
    assert row["contextual_logprobs"][0] == pytest.approx(math.log(mean), abs=1e-3)


def test_results_are_the_accuracy_of_the_published_predictions(tmp_path):
    run(tmp_path)
    predictions, results = pd.read_parquet(tmp_path / "predictions"), pd.read_csv(tmp_path / "results.csv")
    accuracy = (
        (predictions.prediction == predictions.label).groupby([predictions[key] for key in KEYS]).mean()
    )
    assert len(predictions) == 40
    assert results.set_index(KEYS).accuracy.to_dict() == pytest.approx(accuracy.to_dict())


def test_a_changed_job_removes_only_the_files_that_a_job_wrote(tmp_path):
    publish(run(tmp_path), "report", {"report/figures/ours.png": b"ours"})
    mine = ["report/notes.md", "report/figures/a.png", "predictions/a.parquet", "selections/b/a.parquet"]
    paths = [save(tmp_path, name, "mine") for name in [*mine, "selections/a.parquet"]]
    output = run(tmp_path, seeds=1, shots=4)
    assert [path.read_text() for path in paths] == ["mine"] * 5
    assert not (tmp_path / "report/figures/ours.png").exists()
    assert len(output.predictions) == len(output.selections) == 10


def test_a_changed_job_pays_only_for_what_changed(tmp_path):
    assert computed(run(tmp_path)) == 40
    again = run(tmp_path)
    assert (computed(again), again.run["stages"]["evaluate"]["rows_reused"]) == (0, 40)
    assert computed(run(tmp_path, seeds=[0, 1, 2])) == 20
    assert computed(run(tmp_path, shots=[0, 2], methods=["random", "balanced"])) == 10 + 20
    assert computed(run(tmp_path, models=[SCRIPTED, SCRIPTED | {"name": "other"}])) == 40
    assert computed(run(tmp_path, models=SCRIPTED | {"replicas": 3, "alias": "renamed"})) == 0
    assert computed(run(tmp_path, models=SCRIPTED | {"revision": "2"})) == 40
    assert computed(run(tmp_path, task={"base": "sentiment", "template": "{text} => {label}"})) == 40
    output = run(tmp_path, seeds=1, shots=4)
    for folder in ("predictions", "selections"):
        published = pd.read_parquet(tmp_path / folder)
        assert (len(published), set(published.seed), set(published.shots)) == (10, {1}, {4})
    assert len(output.results) == 1


@pytest.mark.parametrize("key", ["sources", "targets"])
def test_an_edited_file_never_reuses_rows(tmp_path, key):
    path = tmp_path / "mine.csv"
    for word in ("bad", "awful"):
        path.write_text(f"text,label\n{word} one,Negative\n{word} good,Positive\n")
        output = run(tmp_path / "out", shots=2, seeds=0, **{key: str(path)})
        assert all(word in row["prompt"] for row in output.prompts(next(iter(output.cells))))
        assert output.run["stages"]["evaluate"]["rows_reused"] == 0


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: b[:40] + b"?" + b[41:]])
def test_damaged_files_are_rebuilt(tmp_path, damage):
    before = run(tmp_path).predictions
    for folder in ("store/predictions", "store/selections", "store/examples", "predictions", "selections"):
        path = min((tmp_path / folder).glob("*.parquet"))
        path.write_bytes(damage(path.read_bytes()))
    output = run(tmp_path)
    assert computed(output) == 10
    pd.testing.assert_frame_equal(output.predictions, before)
    assert len(output.selections) == 40


def test_a_failing_model_leaves_the_others_and_names_its_cells(tmp_path):
    broken = SCRIPTED | {"name": "broken", "options": {"fail": True}}
    with pytest.raises(
        JobFailed, match=r"(?s)broken failed: no luck.*4 of 8 cells.*\(broken, .*4 shots, seed 1\)"
    ):
        run(tmp_path, models=[broken, SCRIPTED])
    output = contrast_icl.load(tmp_path)
    assert (output.run["state"], set(output.results.model)) == ("failed", {"scripted"})


def test_a_failing_encoder_leaves_the_methods_that_do_not_need_it(tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("no luck")

    keys = {"methods": ["kate", "random"], "shots": 2, "encoder": ENCODER}
    with monkeypatch.context() as patch:
        patch.setattr("contrast_icl.jobs.stages.embed.load_embedder", fail)
        with pytest.raises(JobFailed, match=r"(?s)embed .* failed: no luck.*1 of 3 cells.*kate"):
            run(tmp_path, **keys)
    output = contrast_icl.load(tmp_path)
    assert set(output.results.method) == set(output.selections.method) == {"random"}
    assert output.run["stages"]["select"]["texts_embedded"] == 0
    mended = run(tmp_path, **keys)
    assert (computed(mended), set(mended.results.method)) == (10, {"kate", "random"})


@pytest.mark.parametrize("overflow", ["drop", "error"])
def test_a_failing_selector_leaves_the_others(tmp_path, overflow):
    methods = ["scripted_selectors:Unlucky", "scripted_selectors:FirstRows", "kate"]
    keys = {"shots": 2, "seeds": 0, "encoder": ENCODER}
    with pytest.raises(JobFailed, match=r"(?s)Unlucky failed: .*no luck.*1 of 3 cells"):
        run(tmp_path, methods=methods, overflow=overflow, **keys)
    assert set(contrast_icl.load(tmp_path).results.method) == set(methods[1:])


def test_overflow_error_refuses_before_any_model_loads(tmp_path):
    broken = SCRIPTED | {"tokenizer": MODEL, "window": 100, "options": {"fail": True}}
    with pytest.raises(UserError, match=r"4 shots.*of 100 tokens"):
        run(tmp_path, "report", models=broken, overflow="error", counterfactuals={"cd": {"model": broken}})


def test_labels_that_are_cut_off_tie_and_go_to_the_first(tmp_path):
    output = run(tmp_path, models=SCRIPTED | {"tokenizer": MODEL, "window": 40}, overflow="cut-right")
    rows = output.predictions
    assert (set(rows.prediction), set(rows.tie), set(rows.scored_by)) == ({"Negative"}, {True}, {"cut-off"})
    assert set(output.results.accuracy) == {0.5}


def test_an_earlier_stage_keeps_this_jobs_results_and_withdraws_anothers(tmp_path):
    run(tmp_path)
    assert len(run(tmp_path, "select").finished_cells) == 4
    assert run(tmp_path, "select", seeds=5).predictions.empty
    assert not (tmp_path / "results.csv").exists()
    assert computed(run(tmp_path)) == 0


def test_a_mistake_changes_nothing(tmp_path):
    run(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for mistake in ({"targets": "absent.csv"}, {"shots": 500}, {"models": {"name": MODEL, "gpus": 64}}):
        with pytest.raises(UserError):
            run(tmp_path, **mistake)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.csv", "mine", "no job wrote"),
        ("run.json", '{"format": 3}', "Upgrade"),
        ("run.json", "{", "damaged"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        run(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_the_command_line(tmp_path):
    def command(*arguments):
        return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, cwd=SUPPORT)

    path, out = tmp_path / "job.yaml", tmp_path / "out"
    path.write_text(json.dumps(job()))
    done = command("run", path, "--out", out, "--local", "--set", "seeds=3")
    assert (done.returncode, "random" in done.stdout, "rows/s" in done.stderr) == (0, True, True)
    assert "engine chatter" in (out / "logs/run.log").read_text()
    assert "engine chatter" not in done.stdout + done.stderr
    assert (out / "report.html").exists()
    rows = [
        json.loads(line) for line in command("prompts", out, "--shots", 2, "--limit", 3).stdout.splitlines()
    ]
    assert [(row["seed"], len(row["demos"]), row["continuations"][0]) for row in rows] == [
        (3, 2, " Negative")
    ] * 3
    for arguments, message in {
        ("run", "dmeo", "--out", out): "Did you mean 'demo'?",
        ("prompts", out, "--shots", 9): "There are: 2, 4",
        ("prompts", tmp_path): "holds no run.json",
        ("run", path, "--out", path): "is a file",
    }.items():
        refused = command(*arguments)
        assert (refused.returncode, message in refused.stderr, "Traceback" in refused.stderr) == (
            2,
            True,
            False,
        )


def test_a_human_bank_tells_what_it_skipped_and_an_unused_one_changes_no_selection(tmp_path, capsys):
    path = tmp_path / "pairs.csv"
    path.write_text("text,label,counterfactual\nA good one,Positive,A bad one\n,Negative,A fine one\n")
    (tmp_path / "source.csv").write_text("text,label\nA good one,Positive\nFine,Positive\nDull,Negative\n")
    (tmp_path / "target.csv").write_text("text,label\nA bad one,Negative\nA joy,Positive\n")
    data = {key: str(tmp_path / f"{key[:-1]}.csv") for key in ("sources", "targets")}
    keys = job(counterfactuals={"mine": {"method": "human", "data": str(path)}}, shots=2, **data)
    contrast_icl.run(keys, tmp_path / "out", until="evaluate", local=True)
    assert "pairs: Skipped 1" in capsys.readouterr().err
    output = contrast_icl.run(keys, tmp_path / "out", local=True)
    assert output.run["data"]["pairs"]["mine"]["rows"] == 1
    assert output.run["stages"]["select"]["rows_computed"] == computed(output) == 0


@pytest.mark.parametrize("mistake", [{"shots": True}, {"seeds": 2**32}])
def test_a_flag_or_a_huge_number_is_no_count(tmp_path, mistake):
    with pytest.raises(UserError, match=next(iter(mistake))):
        run(tmp_path, **mistake)


def test_a_failing_writer_or_gauge_leaves_the_cells_and_banks_that_do_not_need_it(tmp_path):
    broken = SCRIPTED | {"name": "broken", "options": {"fail": True}}
    (tmp_path / "pairs.csv").write_text("text,label,counterfactual\nA good one,Positive,A bad one\n")
    mine = {"method": "human", "data": str(tmp_path / "pairs.csv"), "measure": {"judge": broken}}
    keys = {"methods": ["random", "random+cd", "random+mine"], "shots": 2}
    with pytest.raises(JobFailed, match=r"(?s)broken failed: no luck.*2 of 6 cells.*random\+cd"):
        run(tmp_path / "out", counterfactuals={"cd": {"model": broken}, "mine": mine}, **keys)
    output = contrast_icl.load(tmp_path / "out")
    assert (output.banks, set(output.results.method)) == (["mine"], {"random", "random+mine"})


def test_predictions_are_withdrawn_when_new_code_changes_their_selections(tmp_path, monkeypatch):
    run(tmp_path)
    monkeypatch.setattr("contrast_icl.selectors.random_order.Random.version", 2)
    assert run(tmp_path, "select").predictions.empty and not (tmp_path / "results.csv").exists()
    assert len(run(tmp_path).predictions) == 40


def test_predictions_are_withdrawn_when_new_code_changes_their_bank(tmp_path, monkeypatch):
    def run_with(word, until):
        source = "from contrast_icl import Attempt, GenerationMethod\n\nclass Append(GenerationMethod):\n"
        source += f"    def write(self, edits, models):\n        return [{word} for edit in edits]\n"
        (tmp_path / "appending.py").write_text(source)
        sys.modules.pop("appending", None)
        bank = {"method": "appending:Append", "model": SCRIPTED, "judge": "none", "sample": 4}
        return run(tmp_path / "out", until, counterfactuals={"cd": bank}, methods="random+cd", shots=2)

    monkeypatch.syspath_prepend(tmp_path)
    assert len(run_with("Attempt(edit.example.text + ' Not.')", "evaluate").predictions) == 20
    assert len(run_with("Attempt(edit.example.text + ' Not.')", "generate").predictions) == 20
    assert run_with("Attempt(edit.example.text + ' Hardly.')", "generate").predictions.empty
    with pytest.raises(JobFailed, match=r"no attribute 'text' \(in \S+, appending.py line 5\)"):
        run_with("edit.text", "generate")


def test_an_engine_that_scores_too_few_labels_stores_nothing(tmp_path):
    with pytest.raises(UserError, match="one score for each continuation"):
        run(tmp_path, task={"base": "sentiment", "labels": ["Negative", "Positive", "Neutral"]})
    assert not (tmp_path / "store/predictions").exists()


def test_reading_a_results_file_that_is_cut_off_warns(tmp_path):
    output = run(tmp_path)
    (tmp_path / "results.csv").write_text(
        "".join((tmp_path / "results.csv").read_text().splitlines(True)[:2])
    )
    with pytest.warns(UserWarning, match="cut off"):
        assert len(output.results) == 1
