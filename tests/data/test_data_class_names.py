"""Hugging Face's class names, where they are numbers or letters and the rows store other numbers."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import SENTIMENT, load, notes_of

from contrast_icl.core.errors import UserError
from contrast_icl.tasks.task import Task

N, P = "Negative", "Positive"
STARS = Task(template="{text}\nStars: {label}", labels=list("12345"))
TWELVE = Task(template="{text}\nTopic: {label}", labels=[f"topic {number}" for number in range(12)])
CHOICE = Task(type="multiple-choice", fields=["question"], template="Q: {question}\nA: {label}")
POLAR = {1: N, 2: N, 3: None, 4: P, 5: P}


def encoded(folder, values, names=None, heading="label", **columns):
    """Stores the values as `class_encode_column` does, and None as -1."""
    names = names or sorted({str(value) for value in values if value is not None})
    stored = [-1 if value is None else names.index(str(value)) for value in values]
    columns = columns or {"text": [f"review number {row}" for row in range(len(values))]}
    features = json.dumps({"info": {"features": {heading: {"names": names, "_type": "ClassLabel"}}}})
    pq.write_table(pa.table(columns | {heading: stored}, metadata={"huggingface": features}), folder / "a.pq")
    return {"name": folder / "a.pq", "format": "parquet"}


def labels_of(entry, task, **keys):
    return [example.label for example in load(task=task, **entry, **keys).examples]


@pytest.mark.parametrize(
    ("values", "names", "task", "given", "expected"),
    [
        ([1, 2, 3, 4, 5], None, STARS, None, list("12345")),
        ([2, 5], list("12345"), STARS, None, ["2", "5"]),
        ([2, 4, 5], None, STARS, None, ["2", "4", "5"]),
        (range(12), None, TWELVE, None, list(TWELVE.labels)),
        ([f"LABEL_{number}" for number in range(12)], None, TWELVE, None, list(TWELVE.labels)),
        ([1, 0], ["1", "0"], SENTIMENT, None, [P, N]),
        ([2, 1], None, SENTIMENT, None, [P, N]),
        ([2, 1], None, SENTIMENT, [0, 1], [P, N]),
        ([2, 1], None, SENTIMENT, [1, 2], [P, N]),
        ([2, 3, 4, 5], list("12345"), SENTIMENT, POLAR, [N, P, P]),
        ([1, 2, 4, 5], None, SENTIMENT, POLAR, [N, N, P, P]),
        ([1, None, 0], None, SENTIMENT, None, [P, N]),
        ([1, None], ["0", "1"], SENTIMENT, None, [P]),
    ],
)
def test_classes_mean_the_numbers_that_name_them(tmp_path, values, names, task, given, expected):
    assert labels_of(encoded(tmp_path, values, names), task, labels=given) == expected


def test_labels_that_fit_names_and_stored_numbers_alike_mean_the_stored_ones_and_say_so(tmp_path):
    data = load(**encoded(tmp_path, [1, 0], ["1", "0"]), labels=[0, 1])
    assert [example.label for example in data.examples] == [N, P]
    assert "0 (1) as Negative, 1 (0) as Positive" in notes_of(data)


def test_a_heading_that_reverses_the_names_is_refused(tmp_path):
    entry = encoded(tmp_path, [1, 0], ["1", "0"], "is_negative")
    with pytest.raises(UserError, match=r"yes means Negative(.|\n)*{0: Negative, 1: Positive}"):
        load(**entry, label="is_negative")


@pytest.mark.parametrize(
    ("answers", "names", "expected"),
    [
        (["C", "A", None], None, "CA"),
        (["C", "A", "B"], None, "CAB"),
        (["yes", "no", "maybe"], None, "ABC"),
        ([0, 2, 2], None, "ACC"),
        ([3, 1, 1], None, "CAA"),
        ([2, 2, 2], ["1", "2", "3"], "BBB"),
        (["third", "first", "first"], ["first", "second", "third"], "CAA"),
    ],
)
def test_an_encoded_answer_is_the_option_that_its_name_gives(tmp_path, answers, names, expected):
    columns = {"question": ["Is it?", "Was it?", "Will it?"], "choices": [["yes", "no", "maybe"]] * 3}
    assert labels_of(encoded(tmp_path, answers, names, "answer", **columns), CHOICE) == list(expected)
