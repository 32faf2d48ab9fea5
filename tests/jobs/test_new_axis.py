"""Adds an axis to a copy of the package, as a contributor would, and uses it on an output of format 1."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import contrast_icl
from contrast_icl.reporting.results import write_results

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released"

# In each file, the new line and the one that it goes above. The axis is given no effect on prompts.
NEW_LINES = {
    "core/cell.py": ('    tone: Annotated[str, Axis("tones")] = "plain"\n', "\n    @classmethod\n"),
    "jobs/config/spec.py": ('    tones: OneOrMore[str] = ("plain",)\n', "    calibration: "),
}

# One process, since loading the libraries takes most of the time. It prints what it saw as JSON.
SCRIPT = """
import json, sys
from pathlib import Path
from typer.testing import CliRunner
import contrast_icl
from contrast_icl.cli.main import app
from contrast_icl.reporting import results

job, out = sys.argv[1:]

def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

def state(output):
    numbers = results.load_numbers(output)
    frames = {name: getattr(output, name) for name in ("results", "predictions", "selections")}
    return {
        "cells": [cell.tone for cell in output.cells],
        "columns": {name: list(frame.columns) for name, frame in frames.items()},
        "results": list(frames["results"].tone),
        "predictions": frames["predictions"].tone.value_counts(dropna=False).to_dict(),
        "stored": [
            sorted({row["tone"] for row in numbers.rows}),
            sorted({one.axes["tone"] for one in numbers.summaries}),
            sorted({one.axes["tone"] for one in numbers.answers[0].placings}),
        ],
        "plain": [json.loads(line) for line in command("prompts", out, "--tone", "plain").splitlines()],
        "computed": {stage: counts["rows_computed"] for stage, counts in output.run["stages"].items()},
        "files": {str(file): file.stat().st_mtime_ns for file in Path(out).glob("*tions/*.parquet")},
    }

seen = {"package": contrast_icl.__file__, "opened": state(contrast_icl.load(out))}
seen["resumed"] = state(contrast_icl.run(job, out, local=True))
seen["plan"] = command("plan", job, "--out", out, "--set", "tones=[plain,warm]")
seen["swept"] = state(contrast_icl.run(job, out, overrides="tones=[plain,warm]", local=True))
seen["warm"] = [json.loads(line) for line in command("prompts", out, "--tone", "warm").splitlines()]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("axis")


@pytest.fixture(scope="module")
def seen(folder):
    package = folder / "contrast_icl"
    shutil.copytree(ROOT, package, ignore=shutil.ignore_patterns(".*", "tests", "docs", "out", "build"))
    for file, (line, before) in NEW_LINES.items():
        text = (package / file).read_text()
        assert text.count(before) == 1
        (package / file).write_text(text.replace(before, line + before))

    # The output names its data by the paths of another machine. This makes it the same job as the file's.
    out = Path(shutil.copytree(RELEASED / "format-1", folder / "out"))
    run = (out / "run.json").read_text()
    (out / "run.json").write_text(run.replace('"/contrast-icl/', f'"{ROOT.resolve()}/'))
    write_results(contrast_icl.load(out))  # For a store/results.json without the axis.

    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, RELEASED / "format-1.yaml", out],
        cwd=folder,
        env=os.environ | {"COLUMNS": "200"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    seen = json.loads(done.stdout.splitlines()[-1])
    assert Path(seen["package"]).parent == package
    return seen


def test_an_older_output_opens_with_the_default(seen):
    opened = seen["opened"]
    assert opened["cells"] == opened["results"] == ["plain"] * 8
    assert opened["predictions"] == {"plain": 64}
    assert opened["stored"] == [["plain"]] * 3
    assert [row["tone"] for row in opened["plain"]] == ["plain"] * 64
    assert opened["columns"] == seen["swept"]["columns"]
    assert "tone" not in opened["columns"]["selections"]


def test_an_older_output_resumes_without_computing_or_publishing_again(seen):
    assert seen["resumed"]["computed"] == {"generate": 0, "select": 0, "evaluate": 0}
    assert seen["resumed"]["files"] == seen["opened"]["files"]
    assert len(seen["resumed"]["files"]) == 16


def test_a_second_value_has_its_own_predictions_and_shares_the_selections(seen):
    swept = seen["swept"]
    assert swept["predictions"] == {"plain": 64, "warm": 64}
    assert swept["computed"]["select"] == 0 and swept["computed"]["evaluate"] > 0
    assert swept["files"].keys() > seen["opened"]["files"].keys() and len(swept["files"]) == 24
    assert swept["plain"] == seen["opened"]["plain"]
    assert [row["tone"] for row in seen["warm"]] == ["warm"] * 64


def test_the_axis_is_in_run_json_the_results_the_report_and_the_plan(seen, folder):
    out = folder / "out"
    expected = ["plain"] * 8 + ["warm"] * 8
    assert [cell["tone"] for cell in json.loads((out / "run.json").read_text())["cells"]] == expected
    assert list(pd.read_csv(out / "results.csv").tone) == expected
    assert pd.read_csv(out / "summary.csv").tone.value_counts().to_dict() == {"plain": 18, "warm": 18}
    page = (out / "report.html").read_text()
    assert re.findall(r"<h3>Accuracy, with demonstrations from [\w-]+(.*?)</h3>", page) == [
        "",
        ", tone: warm",
    ]
    assert "Accuracy by tone" in page and (out / "report/figures/tone.png").exists()
    assert re.findall(r"; tone (.+)\n", seen["plan"]) == ["plain and warm"]
    assert "8 of 16 cells done" in seen["plan"] and "8 of 8 draws done" in seen["plan"]
