"""A metric, a calibration and a section, added to a copy of the package as docs/architecture.md says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from data_files import as_csv, save
from sklearn.metrics import recall_score
from sweeps import HASHED, ROWS

pytestmark = pytest.mark.heavy
ROOT = Path(__file__).parents[2]
SCRIPT = """
import contrast_icl
job = {{"sources": "rows.csv", "holdout": 0.3, "models": {model!r}, "shots": 2, "seeds": [0, 1]}}
job |= {{"task": {{"base": "sentiment", "metric": "worst-recall"}}, "calibration": "unknown"}}
output = contrast_icl.run(job, "out", local=True, quiet=True)
output.predictions.to_parquet("predictions.parquet")
for name in ("median", "unknown"):
    contrast_icl.choose(output, calibration=name).save(name + ".json")
    assert contrast_icl.Classifier.load(name + ".json", trust=True).predict(["Fine."])[0].label
"""
EXAMPLES = re.findall(r"```py\n# (\S+)\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)
OURS = [(file, code) for file, code in EXAMPLES if file.startswith(("tasks/", "reporting/"))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    package = folder / "contrast_icl"
    shutil.copytree(ROOT, package, ignore=shutil.ignore_patterns(".*", "tests", "docs", "out", "build"))
    for file, code in [*OURS, ("reporting/section.py", '"misses": "misses:Misses",\n')]:
        path = package / file
        if path.exists():  # The lines go at the end of its table.
            table = re.search(r"^[A-Z]+ = \{\n.*?^(?=\})", path.read_text(), re.DOTALL | re.MULTILINE)[0]
            code = path.read_text().replace(table, table + code)
        path.write_text(code)
    save(folder, "rows.csv", as_csv(ROWS))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(model=HASHED)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests/support")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def cells(folder):
    rows = pd.read_parquet(folder / "predictions.parquet")
    results = pd.read_csv(folder / "out/results.csv")
    assert len(results) == 2
    return [(result, rows[rows.seed == result.seed]) for result in results.itertuples()]


def test_a_metric_is_reported_under_every_calibration_and_ranks(folder):
    for result, rows in cells(folder):
        for suffix in ("", "_batch", "_median", "_unknown"):
            recalls = recall_score(rows.label, rows[f"prediction{suffix}"], average=None)
            assert getattr(result, f"worst_recall{suffix}") == pytest.approx(recalls.min())
    assert "Its worst recall on" in (folder / "out/report.html").read_text()


def test_a_calibration_of_either_kind_is_applied_and_explained(folder):
    for result, rows in cells(folder):
        logprobs = np.stack(rows.logprobs)
        for name, offsets in (
            ("median", np.median(logprobs, 0)),
            ("unknown", np.stack(rows.unknown_logprobs)),
        ):
            right = ((logprobs - offsets).argmax(1) == (rows.label == "Positive")).mean()
            assert getattr(result, f"accuracy_{name}") == pytest.approx(right)
    page = (folder / "out/report.html").read_text()
    assert "Worst recall after median calibration" in page and "Median calibration subtracts" in page
    assert "Worst recall after unknown calibration" in page


def test_a_section_has_its_column_its_file_its_finding_and_its_table(folder):
    misses = [(rows.label != rows.prediction).sum() for _, rows in cells(folder)]
    assert [result.misses for result, _ in cells(folder)] == misses
    assert list(pd.read_csv(folder / "out/misses.csv").misses) == misses
    page = (folder / "out/report.html").read_text()
    assert '<a href="#misses">' in page and f"{sum(misses)} predictions are wrong." in page
    assert f'<td class="name key">0</td><td>{misses[0]}</td>' in page.partition('<section id="misses">')[2]
    assert (folder / "out/report/tables/misses.tex").exists()
