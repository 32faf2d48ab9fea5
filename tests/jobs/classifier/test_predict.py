import json
import math
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from data_files import as_csv, save
from hash_engine import HashEngine
from scripted_server import ScriptedServer, error
from served import KEY, quick_retries  # noqa: F401
from small_jobs import MODEL
from sweeps import HASHED, ROWS, expected, read_rows, sweep
from typer.testing import CliRunner

from contrast_icl import Classifier, JobFailed, UserError, choose
from contrast_icl.cli.main import app
from contrast_icl.jobs.run.context import Context

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
        output = sweep(folder, methods=["random", "bm25"])
    for method in ("random", "bm25"):
        choose(output, method=method, calibration="batch").save(folder / f"{method}.json")
    return folder / "random.json"


def predict(classifier, data, to, *flags, local=True):
    arguments = ["predict", classifier, data, "--to", to, *flags, *["--local"] * local]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def numbered(folder, count):
    rows = [(f"{n:03}", f"the film number {n} is so very {n % 7} and slow") for n in range(count)]
    return save(folder, "new.csv", as_csv(rows, ("id", "text")))


def test_every_row_and_column_stays_and_a_row_without_a_label_has_its_reason(saved, tmp_path):
    header = ("id", "prediction", "Review", "amount")
    rows = [
        ("007", "x", "=a fine\nfilm", "-1.50"),
        ("008", "", " ", "NA"),
        ("007", "", "dull " * 200_001, ""),
    ]
    printed = predict(saved, save(tmp_path, "a.csv", as_csv(rows, header)), tmp_path / "b.csv")
    found = read_rows(tmp_path / "b.csv")
    assert list(found[0]) == [*header, "prediction_2", "confidence", "reason"]
    assert [tuple(row.values())[:4] for row in found] == [
        ("007", "x", "'=a fine\nfilm", "-1.50"),
        *rows[1:],
    ]
    (alone,) = Classifier.load(saved).predict([rows[0][2]])
    assert [tuple(row.values())[4:] for row in found] == [
        (alone.label, str(alone.confidence), ""),
        ("", "", "empty text"),
        ("", "", "the text has over 1,000,000 characters"),
    ]
    assert "Wrote 3 rows" in printed and "No label for 2 rows" in printed and "`prediction_2`" in printed
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "b.csv.work"]


def test_each_kind_of_file_gets_the_same_labels(saved, tmp_path):
    data = numbered(tmp_path, 5)
    readers = {
        "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
        "tsv": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
        "jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_text().splitlines())),
        "parquet": pd.read_parquet,
        "xlsx": lambda path: pd.read_excel(path, dtype={"id": str}),
    }
    wanted = Classifier.load(saved).predict(pd.read_csv(data).text)
    for ending, read in readers.items():
        predict(saved, data, tmp_path / f"b.{ending}")
        frame = read(tmp_path / f"b.{ending}")
        assert list(frame.id) == ["000", "001", "002", "003", "004"]
        assert list(frame.prediction) == [one.label for one in wanted]
        assert list(frame.confidence) == pytest.approx([one.confidence for one in wanted])


def test_a_run_that_failed_resumes_and_another_classifier_reuses_nothing(saved, tmp_path, monkeypatch):
    data = numbered(tmp_path, 2000)
    to = save(tmp_path, "b.csv", "earlier")
    monkeypatch.setattr(HashEngine, "requests", 0)
    monkeypatch.setattr(HashEngine, "calls_left", 2)
    with pytest.raises(JobFailed, match="no luck"):
        predict(saved, data, to, "--force")
    assert to.read_text() == "earlier" and 0 < HashEngine.requests < 2000
    monkeypatch.setattr(HashEngine, "calls_left", None)
    predict(saved, data, to, "--force")
    assert "Took 2,000 rows from an earlier run" in predict(saved, data, to) and HashEngine.requests == 2000
    for classifier in (saved, saved.with_name("bm25.json")):
        predict(classifier, data, to)
        wanted = Classifier.load(classifier).predict(pd.read_csv(data).text)
        assert [row["confidence"] for row in read_rows(to)] == [str(one.confidence) for one in wanted]


def test_a_users_file_is_refused_before_any_work_and_so_is_a_result_that_they_changed(saved, tmp_path):
    data = numbered(tmp_path, 3)
    to = save(tmp_path, "labelled.csv", "mine")
    with pytest.raises(UserError, match="--force"):
        predict(saved, data, to)
    assert to.read_text() == "mine" and sorted(tmp_path.iterdir()) == [to, data]
    predict(saved, data, to, "--force")
    corrected = to.read_text().replace("000", "zero")
    to.write_text(corrected)
    with pytest.raises(UserError, match="--force"):
        predict(saved, data, to)
    assert to.read_text() == corrected


def meanwhile(monkeypatch, action):
    """Does something once, between a command's reading its rows and its labelling them."""
    actions = [action]
    compute = Context.compute_all

    def interrupted(*arguments):
        if actions:
            actions.pop()()
        compute(*arguments)

    monkeypatch.setattr(Context, "compute_all", interrupted)


def test_of_two_commands_with_one_destination_each_is_whole(saved, tmp_path, monkeypatch):
    data = numbered(tmp_path, 9)
    other = save(tmp_path, "other.csv", as_csv([(n, f"dull {n}") for n in range(9)], ("id", "text")))
    to = tmp_path / "b.csv"
    results = []

    def second():
        predict(saved, other, to, "--out", tmp_path / "second")
        results.append(read_rows(to))

    meanwhile(monkeypatch, second)
    predict(saved, data, to, "--out", tmp_path / "first")
    for source, rows in zip((other, data), (*results, read_rows(to)), strict=True):
        texts = list(pd.read_csv(source).text)
        wanted = [str(one.confidence) for one in Classifier.load(saved).predict(texts)]
        assert [(row["text"], row["confidence"]) for row in rows] == list(zip(texts, wanted, strict=True))


def test_a_file_that_appears_during_the_run_stays_and_the_labels_are_kept(saved, tmp_path, monkeypatch):
    data = numbered(tmp_path, 3)
    meanwhile(monkeypatch, lambda: save(tmp_path, "b.csv", "mine"))
    with pytest.raises(UserError, match=r"(?s)would be replaced.*--out \S+b.csv.work"):
        predict(saved, data, tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == "mine"
    assert "Took 3 rows" in predict(saved, data, tmp_path / "c.csv", "--out", tmp_path / "b.csv.work")


@pytest.mark.heavy
def test_a_killed_run_resumes_with_its_result_inside_its_work_folder(saved, tmp_path):
    data = numbered(tmp_path, 6000)
    work = tmp_path / "w"
    dying = (
        "import glob, os, sys; sys.path[:0] = sys.argv.pop().split(os.pathsep)\n"
        "from hash_engine import HashEngine as E; score = E.score\n"
        "E.score = lambda *given: os.kill(os.getpid(), 9) if glob.glob('w/store/pre*/*') else score(*given)\n"
        "from contrast_icl.cli.main import main; main()"
    )
    arguments = ["predict", saved, data, "--to", work / "x.csv", "--out", work, "--local"]
    support = Path(sys.modules[HashEngine.__module__].__file__).parent
    assert subprocess.run([sys.executable, "-c", dying, *arguments, support], cwd=tmp_path).returncode == -9
    (work / ".x.csv.partial").mkdir()  # As the second release left it.
    assert "from an earlier run" in predict(saved, data, work / "x.csv", "--out", work)
    assert len(read_rows(work / "x.csv")) == 6000


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx"])
def test_no_text_becomes_a_formula_and_each_reads_back_as_it_was(saved, tmp_path, ending):
    texts = ["=1+1", "@user hello", "-2+3", "'=quoted", "#N/A", "a\x0bb _x000D_"]
    lines = "\n".join(json.dumps({"text": text, "=n": -1.5, "id": 10**17}) for text in texts)
    to = tmp_path / f"b.{ending}"
    predict(saved, save(tmp_path, "a.jsonl", lines), to)
    if ending == "xlsx":
        header, *rows = openpyxl.load_workbook(to).active.iter_rows(max_col=3)
        assert {tuple(cell.data_type for cell in row) for row in rows} == {("s", "n", "s")}
        assert [cell.value for cell in rows[0]] == ["=1+1", -1.5, str(10**17)] and header[1].data_type == "s"
    else:
        frame = pd.read_csv(to, sep="," if ending == "csv" else "\t", keep_default_na=False)
        assert list(frame.text) == [*(f"'{text}" for text in texts[:4]), *texts[4:]]
        assert list(frame["'=n"]) == [-1.5] * 6
    predict(saved, to, tmp_path / "c.jsonl")
    assert list(pd.read_json(tmp_path / "c.jsonl", lines=True).text) == texts


def test_what_a_workbook_would_cut_is_refused_before_any_work(saved, tmp_path, monkeypatch):
    data = save(tmp_path, "a.csv", as_csv([("fine",), ("dull " * 7000,)], ("text",)))
    with pytest.raises(UserError, match="row 2 has a longer text"):
        predict(saved, data, tmp_path / "b.xlsx")
    monkeypatch.setattr("contrast_icl.data.unlabelled.write._SHEET_ROWS", 1)
    with pytest.raises(UserError, match="holds 1 rows"):
        predict(saved, data, tmp_path / "b.xlsx")
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.heavy
def test_ray_gives_what_this_process_gives(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(path for path in sys.path if path.endswith("support")))
    data = numbered(tmp_path, 600)
    predict(saved.with_name("bm25.json"), data, tmp_path / "ray.csv", local=False)
    predict(saved.with_name("bm25.json"), data, tmp_path / "local.csv")
    assert (tmp_path / "ray.csv").read_text() == (tmp_path / "local.csv").read_text()
    assert list((tmp_path / "ray.csv.work/logs/replicas").iterdir())


@pytest.mark.parametrize(
    ("to", "flags", "message"),
    [
        ("new.csv", (), "is the data itself"),
        ("b.xls", (), "End its name in one of .csv"),
        ("b.csv", ("--text", "body"), "has no column 'body'"),
        ("b.csv", ("--set", "shots=2"), "only a key of `model`"),
        ("b.csv", ("--set", "model.replicas=0"), "model.replicas: should be greater than 0"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(saved, tmp_path, to, flags, message):
    data = numbered(tmp_path, 3)
    before = data.read_text()
    with pytest.raises(UserError, match=message):
        predict(saved, data, tmp_path / to, *flags)
    assert list(tmp_path.iterdir()) == [data] and data.read_text() == before


def test_from_python_a_missing_text_has_a_reason_and_a_bare_string_is_refused(saved):
    classifier = Classifier.load(saved)
    first, *missing, last = classifier.predict(["fine", None, math.nan, pd.NA, "", {"text": "fine", "id": 7}])
    assert first == last and sum(first.probabilities.values()) == pytest.approx(1)
    assert {(one.label, one.confidence, one.reason) for one in missing} == {(None, None, "empty text")}
    assert classifier.predict([]) == []
    for wrong in ("fine", [("two", "fields")], [7], pd.DataFrame({"text": ["fine"]})):
        with pytest.raises(UserError, match="Give "):
            classifier.predict(wrong)


def test_a_model_that_is_not_the_sweeps_gets_a_warning(saved):
    with pytest.warns(UserWarning, match="differs from the sweep's.*dtype float16, not float32"):
        Classifier.load(saved, ["model.dtype=float16"]).predict(["fine"])


@pytest.mark.heavy
def test_rows_that_were_trimmed_or_matched_nothing_are_labelled_and_marked(tmp_path):
    model = HASHED | {"tokenizer": MODEL, "window": 400}
    variants = {"own": {"words": ["bad", "good"]}}
    output = sweep(tmp_path, models=model, methods="bm25", variants=variants)
    choose(output, variant="own").save(tmp_path / "best.json")
    texts = ["a slow ending", "dull " * 500, "dull " * 380, "xylophone"]
    printed = predict(
        tmp_path / "best.json", save(tmp_path, "a.csv", as_csv(zip(texts), ("text",))), tmp_path / "b.csv"
    )
    assert "In 1 labelled row, the text was trimmed" in printed
    rows = read_rows(tmp_path / "b.csv")
    assert {row["prediction"] for row in rows} <= {"Negative", "Positive"}
    assert [row["reason"] for row in rows] == [
        "",
        "the text was trimmed to fit the window",
        "the demonstrations were trimmed to fit the window",
        "the text shares no word with any demonstration",
    ]


def test_a_text_that_overflows_or_leaves_no_candidates_fails_alone(tmp_path):
    model = HASHED | {"tokenizer": MODEL, "window": 400}
    classifier = choose(sweep(tmp_path, models=model, overflow="error", methods="bm25"))
    everything = " ".join(text for text, _ in ROWS)
    first, long, banned, last = classifier.predict(["fine", "word " * 400, everything, "dull"])
    assert [first, last] == classifier.predict(["fine", "dull"]) and first.label and last.label
    assert (
        long.label is None and long.reason.startswith("the prompt takes 4") and "of 400 tokens" in long.reason
    )
    assert banned.label is None and "bm25 with 4 shots needs 4 candidates" in banned.reason


@pytest.mark.heavy
@pytest.mark.usefixtures("quick_retries")
def test_a_served_model_matches_its_sweep_and_is_asked_again_only_for_what_failed(tmp_path):
    broken = True

    def script(call):
        query = call.prompt.rpartition("Sentence: ")[2]
        if "endless" in query:
            return error(400, "This model's maximum context length is 99 tokens.")
        if "weather" in query:
            return "It is raining."
        if "flaky" in query and broken:
            return ""
        top = {"Negative": -1 - len(call.prompt) % 5 / 3, "Positive": -1.5}
        word = max(top, key=top.get)
        return call.reply(word, steps=[(word, top)])

    with ScriptedServer(script) as server:
        model = {"name": "scripted", "engine": "openai", "base_url": server.url}
        output = sweep(tmp_path, models=model, calibration="domain", variants={"turns": {"chat": "turns"}})
        choose(output, calibration="domain").save(tmp_path / "a.json")
    assert KEY not in (tmp_path / "a.json").read_text()
    texts, labels, _ = expected(output, next(iter(output.cells)), "domain")
    data = save(tmp_path, "new.txt", "\n".join(["endless", "weather", "flaky", *texts]))
    with ScriptedServer(script) as server:
        moved = f"model.base_url={server.url}"
        with pytest.raises(JobFailed, match=r"failed on 1 row\. Run this again"):
            predict(tmp_path / "a.json", data, tmp_path / "b.csv", "--set", moved)
        endless, weather, flaky, *rest = read_rows(tmp_path / "b.csv")
        assert [row["prediction"] for row in rest] == labels
        assert "exceeds the server's window" in endless["reason"]
        assert (weather["reason"], flaky["reason"]) == (
            "the model's reply names no label",
            "the server's reply stayed empty or cut",
        )
        broken = False
        server.calls.clear()
        predict(tmp_path / "a.json", data, tmp_path / "b.csv", "--set", moved)
        assert read_rows(tmp_path / "b.csv")[2]["prediction"]
        assert {call.prompt.split()[1] for call in server.calls} == {"endless", "flaky"}
        with Classifier.load(tmp_path / "a.json", [moved]) as classifier:
            assert [one.label for one in classifier.predict(texts)] == labels
        broken = True
        complete = read_rows(tmp_path / "b.csv")
        afresh = (tmp_path / "a.json", data, tmp_path / "b.csv", "--set", moved, "--out", tmp_path / "work")
        with pytest.raises(JobFailed, match="was left as it was"):
            predict(*afresh)
        assert read_rows(tmp_path / "b.csv") == complete
        with pytest.raises(JobFailed):
            predict(*afresh, "--force")
        assert not read_rows(tmp_path / "b.csv")[2]["prediction"]
