import json
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pytest
from scripted_editor import reviews, write_rows
from sklearn.metrics import cohen_kappa_score

from contrast_icl import JobFailed, Reply, Score, Task, UserError, load_job
from contrast_icl.analysis.blind_sheet import read_marks
from contrast_icl.analysis.instructions import InduceInstructions, JudgeInstructions
from contrast_icl.jobs.analyses.instructions import analyze_instructions
from contrast_icl.jobs.run.opening import RunOptions
from contrast_icl.jobs.run.status import read_status
from contrast_icl.storage.folder import Folder
from contrast_icl.workers.local import LocalRunner

RIGHT = "Give the sentiment."
NARROW = "Give the film's sentiment."
WRONG = "=Repeat the input."


class Stater:
    """States the task when its demonstrations have both labels, and judges by key words."""

    def __init__(self, model, placement):
        pass

    def generate(self, requests):
        kinds = [{"Positive", "Negative"} & set(request.prompt.split()) for request in requests]
        texts = [RIGHT if len(kind) == 2 else NARROW if "Positive" in kind else WRONG for kind in kinds]
        return [Reply(f" {text}\nAnd so on.", "stop") for text in texts]

    def score(self, requests):
        last = [request.prompt.rpartition("Instruction:")[2].partition("\n") for request in requests]
        yes = [("sentiment" if "this task" in question else "film") in text for text, _, question in last]
        return [Score((-0.1, -3.0) if one else (-3.0, -0.1)) for one in yes]


@pytest.fixture
def analyze(tmp_path):
    source = write_rows(tmp_path / "reviews.csv", reviews(40))
    model = {"name": "stater", "engine": f"{__name__}:Stater"}
    job = load_job(
        {"sources": source, "targets": source, "models": model, "methods": ["random", "balanced", "bm25"]}
    )
    run_options = RunOptions(str(tmp_path / "out"), local=True)
    return lambda **options: analyze_instructions(
        job, run_options, shots=2, sets=12, **{"judge": "stater"} | options
    )


def test_instructions_are_judged_and_a_blind_sheet_is_read_back(analyze, tmp_path):
    folder = tmp_path / "out/analyses/instructions"
    first = analyze()
    rows = pd.read_csv(folder / "instructions.csv")
    assert len(rows) == 36 and rows.correct_by_model.equals(rows.instruction == RIGHT)
    accuracy = {row["method"]: row["accuracy"] for row in first.summary}
    assert accuracy == pytest.approx(rows.groupby("method").correct_by_model.mean().to_dict())
    assert accuracy["balanced"] == 1 > accuracy["random"]
    assert {row["labels"] for row in first.summary} == {"model-labelled"}

    sheet = pd.read_csv(folder / "sheet.csv")
    assert list(sheet.columns) == ["id", "instruction", "correct", "question"]
    assert sorted(sheet.instruction) == sorted([RIGHT, NARROW, f"'{WRONG}"])
    sheet["correct"] = ["yes" if "sentiment" in text else "No" for text in sheet.instruction]
    sheet.to_csv(folder / "sheet.csv", sep=";", index=False, encoding="utf-16")
    filled = (folder / "sheet.csv").read_bytes()
    second = analyze()
    marked = {row["method"]: row["accuracy"] for row in second.summary if row["labels"] == "from sheets"}
    assert marked == pytest.approx(
        rows.instruction.str.contains("sentiment").groupby(rows.method).mean().to_dict()
    )
    assert second.metadata["agreement"]["kappa"] == pytest.approx(cohen_kappa_score([1, 0, 0], [1, 1, 0]))
    assert (folder / "sheet.csv").read_bytes() == filled
    assert json.loads((folder / "analysis.json").read_text())["stages"]["evaluate"]["rows_computed"] == 0

    (tmp_path / "other.csv").write_text("id,correct\ni000,yes\n")
    with pytest.raises(UserError, match="marks none"):
        analyze(labels=[str(tmp_path / "other.csv")])


def test_a_default_judge_that_fails_the_marked_examples_gives_no_figures(analyze, tmp_path, monkeypatch):
    monkeypatch.setattr(Stater, "score", lambda self, requests: [Score((-0.1, -3.0))] * len(requests))
    folder = tmp_path / "out/analyses/instructions"
    assert analyze().summary and (folder / "summary.csv").exists()
    assert analyze(judge=None).summary == []
    assert sorted(path.name for path in folder.iterdir()) == [
        "analysis.json",
        "instructions.csv",
        "sheet.csv",
    ]
    assert pd.read_csv(folder / "instructions.csv").correct_by_model.isna().all()


def test_the_runner_is_closed_while_the_output_is_still_locked(analyze, tmp_path, monkeypatch):
    states = []
    output = Folder.at(tmp_path / "out")
    monkeypatch.setattr(LocalRunner, "close", lambda self: states.append(read_status(output)["state"]))
    monkeypatch.setattr(Stater, "generate", lambda self, requests: [Reply("", "error")] * len(requests))
    with pytest.raises(JobFailed):
        analyze()
    assert states[0] == "running" and states[-1] == "failed"


@pytest.mark.parametrize(
    "content",
    [
        b"id,instruction,correct\ni1,a,yes\ni2,b,no\ni3,c,\n",
        "\ufeffID; Instruction; Correct\r\ni1;caf\u00e9, b;Y\r\n\r\ni2;b;0\r\n".encode(),
        "correct\tid\nTRUE\ti1\nFALSE\ti2\n".encode("utf-16"),
        'Sheet 1\n\nid;instruction;correct\ni1;"caf\u00e9\nb";1.0\ni2;b;0.0\n'.encode("cp1252"),
        b"sep=;\rid;correct\ri1;yes\ri2;no\r",
    ],
)
def test_a_sheet_is_read_as_spreadsheets_save_it(content):
    assert read_marks(content, "sheet.csv") == {"i1": True, "i2": False}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no columns"),
        (b"id,correct\ni1,maybe\n", "row 2: `correct` is 'maybe'"),
        (b"id,correct\n,yes\n", "no id"),
        (b"id,correct\ni1,yes\ni1,no\n", "both yes and no"),
        (b'id,correct,instruction\ni1,yes,"a\ni2,no,b\n', "Cannot read"),
    ],
)
def test_a_doubtful_sheet_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        read_marks(content, "sheet.csv")


def test_a_batch_with_a_failed_reply_is_not_stored():
    engine = SimpleNamespace(
        generate=lambda requests: [Reply("Rate it.", "stop"), Reply("", "error")],
        score=lambda requests: [Score((-1.0, -2.0)), Score((None, None), "failed")],
    )
    batch = pa.table({"prompt": ["a", "b"], "instruction": ["a", "b"]})
    for step in (
        InduceInstructions("shard", True),
        JudgeInstructions("shard", Task.model_validate("sentiment")),
    ):
        with pytest.raises(JobFailed, match="no usable reply to 1 requests"):
            step(batch, engine, None)
