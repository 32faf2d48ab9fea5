"""Model-written rows, and ways to save and load them."""

import csv
import io

from contrast_icl.data import load_dataset
from contrast_icl.data.spec import DataSpec
from contrast_icl.tasks.task import Task

SENTIMENT = Task.model_validate("sentiment")
NLI = Task.model_validate("nli")
ROWS = [
    ("A warm, funny film; I'd see it again.", "Positive"),
    ('The café scene is dull, and "awful" is kind.', "Negative"),
    ("NA", "Negative"),
    ("007", "Positive"),
    ("Nothing in it works at all.", "Negative"),
    ("Fine acting from start to end.", "Positive"),
]
NUMBER = {"Negative": 0, "Positive": 1}


def as_csv(rows=ROWS, header=("text", "label"), **options):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **options}).writerows([header, *rows] if header else rows)
    return text.getvalue()


def save(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load(name, task=SENTIMENT, default_split="train", **keys):
    return load_dataset(DataSpec.model_validate({"name": name, **keys}), task, default_split)


def rows_of(data):
    return [(*example.fields, example.label) for example in data.examples]


def notes_of(data):
    return "\n".join(data.metadata["notes"])
