"""Small sweeps to choose a classifier from, and what each of their configurations predicted."""

import csv

import numpy as np
from data_files import as_csv, save
from scipy.special import softmax

import contrast_icl

HASHED = {"name": "hashed", "engine": "hash_engine:HashEngine"}
LABELS = ("Negative", "Positive")
_THINGS = ("film", "plot", "cast", "score", "ending", "camera")
_WORDS = ("dull and slow", "fine and warm", "so very poor", "so very good")
_SHORT = [
    (f"the whole {thing} is {word}", LABELS[i % 2]) for thing in _THINGS for i, word in enumerate(_WORDS)
]
# Each long text holds several short ones, which the sweep then keeps out of its prompt.
ROWS = _SHORT + [
    (". ".join(text for text, _ in _SHORT[start : start + 12 : 2]), LABELS[start % 2]) for start in range(12)
]


def sweep(folder, **changes):
    """Runs a job with a holdout, and deletes its data files."""
    edits = [(text, label, f"never say {text[::-1]}") for text, label in ROWS]
    files = [
        save(folder, "rows.csv", as_csv(ROWS)),
        save(folder, "pairs.csv", as_csv(edits, ("text", "label", "counterfactual"))),
    ]
    job = {
        "sources": str(files[0]),
        "holdout": 0.3,
        "models": HASHED,
        "counterfactuals": {"human": {"method": "human", "data": str(files[1])}},
        "shots": 4,
    }
    output = contrast_icl.run(job | changes, folder / "out", until="evaluate", local=True, quiet=True)
    for file in files:
        file.unlink()
    return output


def expected(output, cell, calibration):
    """Returns a cell's texts, and its labels and probabilities after calibration, from its raw scores."""
    rows = output.cell_table(cell).to_pandas()
    scores = np.array(rows.logprobs.tolist(), float)
    if calibration == "batch":
        scores -= np.nanmean(scores, axis=0)
    elif calibration != "none":
        scores -= np.array(rows[f"{calibration}_logprobs"].tolist(), float)
    texts = [ROWS[int(example_id.rpartition("-")[2])][0] for example_id in rows.example_id]
    labels = rows["prediction" if calibration == "none" else f"prediction_{calibration}"].tolist()
    return texts, labels, softmax(scores, axis=1)


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
