from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from small_jobs import run

import contrast_icl

pytestmark = pytest.mark.usefixtures("without_figures")
LABELS = np.array(["Negative", "Positive"])
HASHED = {"name": "hashed", "engine": "hash_engine:HashEngine", "alias": "<b>NA"}


def test_predictions_carry_each_calibrated_label_on_disk_too(tmp_path):
    output = run(tmp_path, models=HASHED, calibration=["contextual", "domain"], methods="bm25")
    accuracies = output.results.set_index("shots")
    for shots, rows in pd.read_parquet(tmp_path / "predictions").groupby("shots"):
        scores = np.stack(rows.logprobs)
        offsets = {name: np.stack(rows[f"{name}_logprobs"]) for name in ("contextual", "domain")}
        for name, offset in (offsets | {"batch": scores.mean(0)}).items():
            said = rows[f"prediction_{name}"]
            assert list(said) == list(LABELS[(scores - offset).argmax(1)])
            assert (said == rows.label).mean() == pytest.approx(accuracies[f"accuracy_{name}"][shots])
    assert any(output.predictions.prediction_domain != output.predictions.prediction)


def test_an_earlier_output_gets_its_calibrated_labels_and_summary_when_read():
    output = contrast_icl.load(Path(__file__).parents[1] / "released/format-1")
    rows = output.predictions
    right = (rows.prediction_batch == rows.label).groupby([rows.method, rows.shots]).mean()
    summary = output.summary.query("calibration == 'batch'").set_index(["method", "shots"])
    assert right.to_dict() == pytest.approx(summary.accuracy.to_dict())
    assert set(summary.variant) == {"default"}


def test_a_notebook_shows_the_best_rows_of_the_summary(tmp_path):
    assert "<table" not in run(tmp_path, until="select")._repr_html_()
    output = run(tmp_path, models=[HASHED, HASHED | {"alias": "NA"}], methods=["random", "bm25"])
    summary = output.summary
    assert len(summary) == 16 and set(summary.model) == {"<b>NA", "NA"}
    shown = output._repr_html_()
    assert shown.count("<tr>") == 10 and "&lt;b&gt;NA" in shown and "<b>" not in shown
    assert f"<td>{summary.accuracy.max():.1%}</td>" in shown.split("<tr>")[1]
