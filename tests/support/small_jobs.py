"""A small job on the shipped sample, scored by a scripted engine unless a test names a model."""

import pytest

import contrast_icl
from contrast_icl.jobs.config.jobfile import READY

MODEL = "distilbert/distilgpt2"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SCRIPTED = {"name": "scripted", "engine": "length_engine:LengthEngine"}


def job(**changes):
    return {
        "sources": str(READY / "model-written-films.csv"),
        "targets": {"name": str(READY / "model-written-shopping.csv"), "sample": 10},
        "models": SCRIPTED,
        "shots": [2, 4],
        "seeds": [0, 1],
    } | changes


def run(out, until="evaluate", **changes):
    return contrast_icl.run(job(**changes), out, until=until, local=True, quiet=True)


@pytest.fixture
def without_figures(monkeypatch):
    monkeypatch.setattr("contrast_icl.reporting.page.report.write_report", lambda output: None)
