"""A kind of task is one class and one line in the registry. This is the example in docs/architecture.md."""

import json
import re

import pyarrow as pa
import pytest
from data_files import as_csv, save
from typer.testing import CliRunner

import contrast_icl
from contrast_icl import Reply, UserError
from contrast_icl.cli.main import app
from contrast_icl.tasks.kinds.written import Written
from contrast_icl.tasks.registry import KINDS


class Estimate(Written):
    """The model writes a number, which is right if it is within a tenth of the answer."""

    def graded(self, table, queries):
        found = [re.search(r"\d+", reply) for reply in table["reply"].to_pylist()]
        said = [number and number[0] for number in found]
        truth = map(int, table["label"].to_pylist())
        right = [
            bool(own) and abs(int(own) - true) <= true / 10 for own, true in zip(said, truth, strict=True)
        ]
        table = table.append_column("prediction", pa.array(said, pa.string()))
        return table.append_column("accuracy", pa.array(right))


class Guesser:
    """Is 5% off for an even number of boxes, and 50% for an odd one. For 7 it has no idea."""

    def __init__(self, model, placement):
        pass

    def generate(self, requests):
        boxes = [int(re.findall(r"(\d+) boxes", request.prompt)[-1]) for request in requests]
        return [
            Reply(" no idea" if n == 7 else f" about {n * (150 if n % 2 else 105)}", "stop") for n in boxes
        ]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "estimate", Estimate)

    def questions(name, counts):
        rows = [(f"How many nails are in {n} boxes?", str(100 * n)) for n in counts]
        return str(save(tmp_path, name, as_csv(rows)))

    return {
        "task": {"type": "estimate", "template": "Q: {text}\nA: {label}", "max_tokens": 8},
        "sources": questions("solved.csv", range(20, 30)),
        "targets": questions("asked.csv", range(1, 9)),
        "models": {"name": "guesser", "engine": f"{__name__}:Guesser"},
        "methods": ["random", "bm25"],
        "shots": [0, 2],
        "seeds": [0, 1],
    }


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_it_runs_through_a_whole_job_and_every_view_of_it(tmp_path, job):
    file, out = tmp_path / "job.yaml", tmp_path / "out"
    file.write_text(json.dumps(job))
    assert "estimate questions" in command("data", job["targets"], "--task", file)
    assert sum(cell["prompts_left"] for cell in json.loads(command("plan", file, "--json"))["cells"]) == 32
    assert "(50.0%)" in command("run", file, "--out", out, "--local")

    output = contrast_icl.load(out)
    assert (set(output.results.accuracy), set(output.results.unanswered)) == ({0.5}, {1})
    assert list(output.predictions.prediction[:2]) == ["150", "210"]
    assert "Few-shot estimate questions" in (out / "report.html").read_text()
    wrong = command("prompts", out, "--method", "bm25", "--shots", 2, "--wrong", "--format", "text")
    assert re.findall(r"Predicted (.*): wrong, it is (\d+)", wrong) == [
        ("150", "100"),
        ("450", "300"),
        ("750", "500"),
        ("no answer", "700"),
    ]
    again = contrast_icl.run(job, out, local=True, quiet=True)
    assert again.run["stages"]["evaluate"]["rows_computed"] == 0


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        ({"strict": True}, {}, "`strict` is for a task of `type: free-form`, and this one is estimate"),
        ({"metric": "f1"}, {}, "which has accuracy"),
        ({"type": "estimated"}, {}, "Did you mean .?estimate"),
        ({}, {"calibration": "domain"}, "`domain` needs labels"),
    ],
)
def test_what_it_cannot_serve_is_refused(job, task, keys, message):
    with pytest.raises(UserError, match=message):
        contrast_icl.load_job(job | keys | {"task": job["task"] | task})
