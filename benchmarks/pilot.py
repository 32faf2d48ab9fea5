"""Finds conditions that are hard enough to test pairs in, from the plain baseline alone.

It uses no row of a test sample of STUDY_ROWS, so a study can use those.

Usage: python benchmarks/pilot.py DIR
"""

import sys
from pathlib import Path

import pandas as pd

import contrast_icl

STUDY_ROWS, PILOT_ROWS = 128, 48
COMMON = {
    "models": {"name": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "dtype": "float32"},
    "methods": "random",
    "shots": 8,
    "seeds": [100, 101],
    "overflow": "error",
}
DEVICE = {"phrases": ["Sent from my laptop.", "Sent from my tablet."]}


def other_rows(name: str, task: str, folder: Path) -> str:
    """Writes the rows that a larger sample adds to the study's, and returns the file."""
    study, larger = (
        contrast_icl.read_examples(name, task=task, split=split(name), sample=size)
        for size in (STUDY_ROWS, STUDY_ROWS + PILOT_ROWS)
    )
    fields = contrast_icl.Task.model_validate(task).fields
    rows = [(*one.fields, one.label) for one in larger if one not in study]
    assert len(rows) == PILOT_ROWS
    pd.DataFrame(rows, columns=[*fields, "label"]).to_csv(path := folder / f"{name}.csv", index=False)
    return str(path)


def split(name: str) -> str:
    return "validation_matched" if name == "mnli" else "test"


def jobs(folder: Path) -> dict[str, dict]:
    reviews = {"sources": {"name": "imdb", "max_words": 60}}
    tweets, news = (other_rows(name, "sentiment", folder) for name in ("tweets", "fpb"))
    edits = {"name": "cad-snli", "split": "dev", "halves": "edits", "sample": PILOT_ROWS}
    pairs = {"name": "cad-imdb", "split": "dev", "max_words": 100, "sample": 32}
    return {
        "nli": {"task": "nli", "sources": "cad-snli", "targets": [other_rows("mnli", "nli", folder), edits]},
        "sentiment": reviews | {"targets": [tweets, news]},
        "phrase": reviews | {"targets": tweets, "shortcuts": {"device": DEVICE}},
        "pairs": reviews | {"targets": pairs},
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, job in jobs(folder).items():
        results = contrast_icl.run(COMMON | job, folder / name, local=True, quiet=True).results
        shown = results.filter(regex=r"^(conflict_|pair_)?accuracy").groupby(results.target).mean()
        print(name, shown.dropna(axis=1).round(3).to_string(), sep="\n", flush=True)
