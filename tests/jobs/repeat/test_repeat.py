"""An output is run again on a machine that lacks its files."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import site_reviews
from scripted_server import ScriptedServer
from skill_engine import skill_job
from small_jobs import MODEL, job
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import UserError
from contrast_icl.cli.main import app
from contrast_icl.core.cell import CELL_KEYS
from contrast_icl.jobs.config.jobfile import READY
from contrast_icl.jobs.repeat.job import load_job_or_output
from contrast_icl.reporting.combined import Combined

pytestmark = pytest.mark.usefixtures("without_figures")
RELEASED = Path(__file__).parents[2] / "released"
HASHED = site_reviews.HASHED
SWAPPED = {"method": "own_methods:WordSwap", "model": HASHED, "judge": "none", "sample": 12}
SWAPPED |= {"options": {"swaps": {"good.": "bad.", "bad.": "good."}}}


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


def run(keys, out=None, *overrides, **options):
    return contrast_icl.run(keys, out, overrides=overrides, local=True, quiet=True, **options)


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in Path(folder).rglob("*")
    }


def edit_run(folder, change):
    stored = json.loads(Path(folder, "run.json").read_text())
    change(stored)
    Path(folder, "run.json").write_text(json.dumps(stored))


def assert_same(first, second):
    def rows(output):
        return output.predictions.sort_values([*CELL_KEYS, "example_id"])

    pd.testing.assert_frame_equal(rows(second).reset_index(drop=True), rows(first).reset_index(drop=True))
    pd.testing.assert_frame_equal(second.results, first.results)


def with_banks(files):
    """A job with a holdout, samples, and a bank of each kind."""
    keys = site_reviews.job(files, seeds=0, shortcuts=None)
    run(keys | {"counterfactuals": {"made": SWAPPED}, "methods": "random"}, files / "made", until="generate")
    assert (
        CliRunner().invoke(app, ["export", str(files / "made"), "--to", str(files / "made.csv")]).exit_code
        == 0
    )
    exported = pd.read_csv(files / "made.csv")
    exported.loc[0, "counterfactual"] = "It is something else."
    exported["status"] = ["accepted", "rejected", *["accepted"] * 10]
    exported.to_csv(files / "made.csv", index=False)
    banks = {
        "human": {"method": "human", "data": str(files / "test.csv"), "sample": 15},
        "checked": {"method": "imported", "data": str(files / "made.csv")},
        "made": SWAPPED,
    }
    return keys | {
        "sources": {"name": str(files / "train.csv"), "sample": 75},
        "targets": [{"name": str(files / "test.csv"), "sample": 20}],
        "holdout": 0.2,
        "counterfactuals": banks,
        "methods": ["bm25", *(f"random+{name}" for name in banks)],
    }


def test_a_repeat_needs_no_file_computes_everything_and_changes_nothing(files):
    keys = with_banks(files)
    keys["targets"][0]["groups"] = "site"
    cues = {
        "none": {},
        "device": {"phrases": site_reviews.PHRASES},
        "site": {"column": "site", "strength": 0.7},
    }
    first = run(keys | {"shortcuts": cues, "methods": ["bm25", "random+made"], "shots": 2}, "first")
    shutil.rmtree(files)
    before = contents("first")
    second = run("first", "second")
    assert contents("first") == before
    assert_same(first, second)
    for bank in first.banks:
        pd.testing.assert_frame_equal(second.counterfactuals(bank), first.counterfactuals(bank))
    for stage, counts in second.run["stages"].items():
        assert counts["rows_computed"] == first.run["stages"][stage]["rows_computed"] > 0
    found = second.run["repeat"]
    assert found["models"]["hashed"]["rows"] == len(first.predictions) and not found["changes"]
    assert (found["models"]["hashed"]["changed"], found["models"]["hashed"]["largest_difference"]) == (0, 0)
    assert found["banks"]["made"] == {"rows": 12, "changed": 0}
    shutil.rmtree("first")
    assert run(second).run["data"] == first.run["data"]


def test_a_file_that_an_override_names_is_read_even_at_its_old_path():
    rows = pd.DataFrame({"text": ["A fine film.", "A poor film."], "label": ["pos", "neg"]})
    rows.to_csv("mine.csv", index=False)
    run(job(models=HASHED, targets="mine.csv", seeds=0, shots=2), "first")
    rows.replace("A poor film.", "A mended text.").to_csv("mine.csv", index=False)
    assert run("first", "stored", "targets.sample=2").predictions.text[1] == "A poor film."
    for out, override in {"listed": "targets=[mine.csv]", "named": "targets.0.name=mine.csv"}.items():
        second = run("first", out, override)
        assert second.predictions.text[1] == "A mended text."
        assert second.run["repeat"]["changes"] == ["The rows of mine differ."]
    Path("mine.csv").unlink()
    assert run("first", "gone", "targets=[mine.csv]").predictions.text[1] == "A poor film."


def test_an_output_without_inputs_gives_its_holdout_and_banks_back(files):
    first = run(with_banks(files) | {"sources": str(files / "plain.csv")}, "first")
    shutil.rmtree(files)
    shutil.rmtree("first/store/inputs")
    edit_run("first", lambda stored: stored.pop("inputs"))
    second = run("first", "second")
    assert_same(first, second)
    for bank in first.banks:
        pd.testing.assert_frame_equal(second.counterfactuals(bank), first.counterfactuals(bank))
    with pytest.raises(UserError, match="does not hold the rows or columns of test"):
        run("first", "third", "counterfactuals.human.sample=20")


@pytest.mark.parametrize("name", ["quiz-multiple-choice", "race"])
def test_questions_and_races_repeat(files, name):
    if name == "race":
        first = run(skill_job(files), "first")
        assert first.results.stopped.any()
    else:
        quiz = shutil.copy(READY / "quiz/model-written-quiz.csv", files)
        changes = [f"sources={quiz}", f"targets={{name: {quiz}, sample: 9}}", f"models={json.dumps(HASHED)}"]
        first = run(name, "first", *changes, "methods=random")
    for file in files.glob("*.csv"):
        file.unlink()
    second = run(first, "second")
    assert_same(first, second)
    assert [one["stopped_elsewhere"] for one in second.run["repeat"]["models"].values()] == [0]


def test_overrides_use_the_stored_data_where_it_is_enough(files):
    keys = site_reviews.job(files, seeds=0, targets=[{"name": str(files / "test.csv"), "sample": 20}])
    run(keys, "first")
    changes = [
        "targets.sample=7",
        "sources.sample=50",
        "holdout=0.1",
        "task.instruction=Label it.",
        "seeds=[0,1]",
    ]
    from_files = run(keys, "from-files", *changes)
    files.rename("moved")
    second = run("first", "second", *changes)
    assert_same(from_files, second)
    assert second.run["repeat"]["cells_only_now"] == 3 * len(contrast_icl.load("first").cells)
    for change in (
        "targets.sample=30",
        "targets.sample=null",
        "targets.groups=site",
        "task.labels=[bad,good]",
    ):
        with pytest.raises(UserError, match=r"(?s)does not hold .* of t\w+ .*--set its `name`.*no file"):
            run("first", "third", change)
    larger = run("first", "third", "targets.sample=30", "targets.name=moved/test.csv")
    assert set(larger.results.n) == {30} and larger.run["repeat"]["changes"] == ["The rows of test differ."]


def test_the_command_says_how_far_the_results_differ():
    old = run(job(models=HASHED), "first").predictions
    arguments = [
        "run",
        "first",
        "--out",
        "second",
        "--local",
        "--quiet",
        "--set",
        "task.instruction=Label it.",
    ]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    both = old.merge(contrast_icl.load("second").predictions, on=["shots", "seed", "example_id", "label"])
    gained = (both.prediction_y == both.label) * 1 - (both.prediction_x == both.label)
    moved = gained.groupby([both.shots, both.seed]).mean().abs().max()
    gap = np.abs(np.stack(both.logprobs_x) - np.stack(both.logprobs_y)).max()
    assert (
        f"hashed: {(both.prediction_x != both.prediction_y).sum()} of 40 predictions changed; "
        f"a cell's accuracy moved by at most {100 * moved:.1f} points; "
        f"log-probabilities differ by at most {gap:.2g}.\nWhat was not the same:\n  --set task.instruction"
    ) in printed


def test_a_repeat_takes_only_a_new_folder_or_its_own(tmp_path):
    first = run(job(), "first")
    shutil.copytree("first", "copy")
    shutil.copytree("first/store", "bare/store")
    Path("link").symlink_to("first")
    before = contents("first")
    for out in ("first", "link", "first/inner", tmp_path, f"file://{tmp_path}/first", "copy", "bare"):
        with pytest.raises(UserError, match="Give --out a new folder"):
            run("first", out)
    assert contents("first") == before
    assert contrast_icl.plan(first)["totals"]["prompts_left"] == 40
    assert Path(run(first, until="select")) == Path(resumed := run(first))
    assert [resumed.run["stages"][stage]["rows_computed"] for stage in ("select", "evaluate")] == [0, 40]


def test_a_damaged_copy_of_the_data_is_explained(files):
    run(site_reviews.job(files, seeds=0), "first")
    for shard in Path("first/store/inputs").iterdir():
        shard.write_bytes(shard.read_bytes()[:-9])
    assert run("first", "second").run["repeat"]["models"]["hashed"]["changed"] == 0
    shutil.rmtree(files)
    with pytest.raises(UserError, match=r"The copy of train in .* is missing or damaged"):
        run("first", "third")


THEIRS = {"name": "m", "engine": "theirs:Engine"}


@pytest.mark.parametrize(
    ("keys", "action"),
    [
        ({"models": THEIRS}, "import and run 'theirs:Engine'"),
        ({"encoder": THEIRS}, "'theirs:Engine'"),
        ({"methods": "theirs:Picker+unrelated"}, "'theirs:Picker'"),
        ({"selectors": {"theirs:Picker": {}}}, "'theirs:Picker'"),
        ({"counterfactuals": {"b": {"method": "theirs:Recipe", "model": "m"}}}, "'theirs:Recipe'"),
        (
            {"counterfactuals": {"b": {"model": "m", "judge": False, "measure": {"judge": THEIRS}}}},
            "'theirs:Engine'",
        ),
        ({"counterfactuals": {"b": {"model": {"name": "m", "engine": "openai"}}}}, "'OPENAI_API_KEY'"),
        ({"models": {"name": "m", "trust_remote_code": True}}, "run the code that comes with 'm'"),
        ({"models": {"name": "m", "options": {"hf_token": "x"}}}, "these options"),
    ],
)
def test_someone_elses_output_runs_nothing_without_consent(keys, action):
    Path("theirs.py").write_text("raise SystemExit('imported')")
    shutil.copytree(RELEASED / "format-1", "first")
    edit_run("first", lambda stored: stored["job"].update(keys))
    for use in (run, contrast_icl.plan):
        with pytest.raises(UserError, match=f"(?s){action}.*--trust"):
            use("first", "second")
    assert not Path("second").exists() and "theirs" not in sys.modules


@pytest.mark.heavy
def test_a_key_goes_to_a_colleagues_server_only_with_consent(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "meant-for-my-own-server")
    with ScriptedServer(lambda call: "Positive") as server:
        model = {"name": "scripted", "engine": "openai", "base_url": server.url, "api_key_env": "MY_KEY"}
        run(job(models=model, shots=0), "first")
        server.calls.clear()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
        with pytest.raises(UserError, match="'MY_KEY' to 'http"):
            run("first", "second")
        assert not server.calls
        assert run("first", "second", f"models={MODEL}", until="select").selections.size
        assert run("first", "third", trust=True).run["repeat"]["models"]["scripted"]["rows"] == 10
        assert len(server.calls) >= 10 and load_job_or_output("first")


def test_models_are_fixed_at_their_commits_unless_an_override_changes_them():
    shutil.copytree(RELEASED / "format-1", "first")
    pinned = load_job_or_output("first")
    text = Path("first/run.json").read_text()
    edit_run("first", lambda stored: stored.update(job=json.loads(text, object_hook=without_revision)["job"]))
    assert contrast_icl.load_job(contrast_icl.load("first").run["job"]).models[0].revision is None
    assert not Combined(["first", str(RELEASED / "format-1")], "both").changed
    assert load_job_or_output("first").model_dump() == pinned.model_dump()
    assert load_job_or_output("first", "models.name=other/model").models[0].revision is None
    assert load_job_or_output("first", "models.revision=main").models[0].revision == "main"


def without_revision(keys):
    return keys | {"revision": None} if "revision" in keys else keys


def test_an_output_of_format_2_repeats():
    first = contrast_icl.load(shutil.copytree(RELEASED / "format-2", "first"))
    second = run(first, "second", trust=True)
    for cell in first.cells:
        assert [row["prompt"] for row in second.prompts(cell)] == [
            row["prompt"] for row in first.prompts(cell)
        ]
    assert [(one["rows"], one["changed"]) for one in second.run["repeat"]["models"].values()] == [(9, 0)] * 2


@pytest.mark.heavy
def test_an_output_of_format_1_repeats_with_its_real_model():
    shutil.copytree(RELEASED / "format-1", "first")
    second = run("first", "second", "counterfactuals={}", "methods=random", "calibration=[]", "seeds=1")
    (found,) = second.run["repeat"]["models"].values()
    assert (found["rows"], found["changed"], found["other_demonstrations"]) == (8, 0, 0)
    assert found["largest_difference"] < found["tolerance"] == 0.001
