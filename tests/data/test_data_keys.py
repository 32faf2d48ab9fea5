"""`pattern`, `label_file`, JSON paths and joined columns; and labels that must not be merged or dropped."""

import csv
import json
import shutil

import pytest
from data_files import NLI, ROWS, as_csv, load, rows_of, save

from contrast_icl.core.errors import UserError
from contrast_icl.core.settings import key_values
from contrast_icl.data import load_dataset
from contrast_icl.data.describe import describe
from contrast_icl.data.spec import DataSpec
from contrast_icl.jobs import submit_bundle
from contrast_icl.jobs.config.jobfile import load_job
from contrast_icl.tasks.task import Task

N, P = "Negative", "Positive"
TEXTS = "".join(f"{text}\n" for text, _ in ROWS)
WORDS = "".join(f"{word}\n" for _, word in ROWS)
NEWS = [
    (1 + i % 4, f"The ferry makes trip {i} today", "Crews, " * (1 + i % 2) + "are glad of it.")
    for i in range(12)
]


def task_with(*labels):
    return Task(template="{text}\nAnswer: {label}", labels=labels)


def labelled(folder, values):
    return save(folder, "a.csv", as_csv([("some text", value) for value in values]))


def labels_of(data):
    return [example.label for example in data.examples]


@pytest.mark.parametrize("delimiter", ",;|")
def test_a_quoted_text_whose_lines_look_like_rows(tmp_path, delimiter):
    rows = [(f"Sound: rich{delimiter} good\nBattery: weak", P), ("It hums.", N)]
    assert rows_of(load(save(tmp_path, "a.csv", as_csv(rows, delimiter=delimiter)))) == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_a_table_without_a_header_and_joined_columns(tmp_path, quoting):
    path = save(tmp_path, "a.csv", as_csv(NEWS, None, quoting=quoting))
    task = task_with(*"1234")
    assert rows_of(load(path, task, text=3)) == [(body, str(n)) for n, _, body in NEWS]
    assert rows_of(load(path, task, text=[2, 3])) == [(f"{title} {body}", str(n)) for n, title, body in NEWS]
    shown = describe(DataSpec(name=str(path), text=("2", "3")))
    assert shown["first_rows"][0]["fields"] == [" ".join(NEWS[0][1:])]
    with pytest.raises(UserError, match="are both"):
        load(path, task, text=[1, 2], label=1)


def test_two_columns_stay_two_fields_where_the_task_has_two(tmp_path):
    rows = [("It rains.", "It is wet.", "entailment"), ("It rains.", "It is dry.", "contradiction")]
    path = save(tmp_path, "a.csv", as_csv(rows, ("a", "b", "label")))
    assert rows_of(load(path, NLI, text=["a", "b"])) == rows
    assert describe(DataSpec(name=str(path), text=("a", "b")))["first_rows"][0]["fields"] == list(rows[0][:2])


def test_pattern(tmp_path):
    path = save(tmp_path, "a.log", "Exported today\n" + "".join(f"<{w}> #7 {t}\r\n\n" for t, w in ROWS))
    pattern = r"<(?P<label>\w+)> #\d+ (?P<text>.+)"
    assert rows_of(load(path, pattern=pattern, header=1)) == ROWS
    with pytest.raises(UserError, match=r"Line 1 .* does not match"):
        load(path, pattern=pattern)
    for wrong, cause in (("(", "no regular expression"), ("(.+) (.+)", "name its groups")):
        with pytest.raises(ValueError, match=cause):
            load(path, pattern=wrong)
    save(tmp_path, "classes/rt.pos", "so good\n")
    save(tmp_path, "classes/rt.neg", "so dull\n")
    with pytest.raises(UserError, match="`pattern` is for text files"):
        load(tmp_path / "classes", pattern=pattern)


@pytest.mark.parametrize(
    ("name", "texts", "labels"),
    [
        ("a.txt", TEXTS, WORDS),
        ("a.txt", TEXTS + "\n\n", WORDS.replace("\n", "\r\n").rstrip().encode("utf-16")),
        ("a.csv", as_csv([(text,) for text, _ in ROWS], ("text",)), "label\n" + WORDS),
        ("a.csv", TEXTS, WORDS),
        ("a.csv", as_csv([(text, "old") for text, _ in ROWS]), WORDS),
        ("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text, _ in ROWS), WORDS),
    ],
    ids=["lines", "other line ends", "one column", "unquoted", "other labels", "jsonl"],
)
def test_label_file(tmp_path, name, texts, labels):
    assert rows_of(load(save(tmp_path, name, texts), label_file=save(tmp_path, "y", labels))) == ROWS


def test_labels_never_slip_against_their_texts(tmp_path):
    path = save(tmp_path, "a.txt", "so good\n\nunsure\nso dull\n")
    data = load(path, label_file=save(tmp_path, "y", "1\n1\n\n0\n"))
    assert rows_of(data) == [("so good", P), ("so dull", N)]
    with pytest.raises(UserError, match="has 3 labels, but there are 4 texts"):
        load(path, label_file=save(tmp_path, "y", "1\n1\n0\n"))
    with pytest.raises(UserError, match="There is no file"):
        load(path, label_file=tmp_path / "absent")
    with pytest.raises(UserError, match="goes with one file"):
        load("sst2", label_file=tmp_path / "y")


def test_a_folder_of_texts_beside_labels(tmp_path):
    for split, rows in (("train", ROWS[:4]), ("val", ROWS[4:])):
        save(tmp_path, f"{split}_text.txt", "".join(f"{text}\n" for text, _ in rows))
        save(tmp_path, f"{split}_labels.txt", "".join(f"{int(word == N)}\n" for _, word in rows))
    save(tmp_path, "mapping.txt", "0\tpositive\n1\tnegative\n")
    assert rows_of(load(tmp_path)) == ROWS[:4]
    assert rows_of(load(tmp_path, split="validation")) == ROWS[4:]


def test_label_file_counts_from_the_job_file_and_is_submitted(tmp_path, monkeypatch):
    save(tmp_path, "home/a.txt", TEXTS)
    save(tmp_path, "home/gold/a.txt", WORDS)
    entry = "{name: a.txt, label_file: gold/a.txt}"
    job = load_job(save(tmp_path, "home/job.yaml", f"sources: [{entry}]\ntargets: [{entry}]\nmodels: [gpt2]"))
    assert rows_of(load_dataset(job.sources[0], job.task)) == ROWS
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    submit_bundle.pack(job, bundle, with_data=True)
    shutil.rmtree(tmp_path / "home")
    monkeypatch.chdir(bundle)
    assert rows_of(load_dataset(load_job(submit_bundle.JOB_FILE).targets[0], job.task)) == ROWS


def test_unused_keys_rename_no_stored_result():
    assert not {"pattern", "label_file"} & key_values(DataSpec(name="a")).keys()
    assert key_values(DataSpec(name="a", label_file="b"))["label_file"] == "b"


def test_paths_into_json(tmp_path):
    def exported(*opinions):
        records = [
            {
                "annotations": [
                    {"result": [{"value": {"choices": [say(word)]}}], "was_cancelled": False}
                    for say in opinions
                ],
                "data": {"text": text},
                "spans": [{"text": "a word", "label": "NAME"}],
                "allow_skip": True,
                "project": 1,
            }
            for text, word in ROWS
        ]
        return save(tmp_path, "a.json", json.dumps(records))

    other = {N: P, P: N}.get
    assert rows_of(load(exported(str))) == ROWS
    path = exported(other, str, other, str)
    with pytest.raises(UserError, match="could hold the label"):
        load(path)
    for index in (1, 3, -1):
        assert rows_of(load(path, label=f"annotations[{index}].result[0].value.choices[0]")) == ROWS
    with pytest.raises(UserError, match="has no column"):
        load(path, label="annotations[4].result[0].value.choices[0]")


@pytest.mark.parametrize("labels", [("1.1", "1.10", "1.2"), ("1", "01", "1.0"), ("a-b", "a b", "c")])
def test_labels_that_the_task_keeps_apart(tmp_path, labels):
    assert labels_of(load(labelled(tmp_path, labels), task_with(*labels))) == list(labels)


def test_fractions_that_the_file_or_the_job_keeps_apart(tmp_path):
    path = labelled(tmp_path, ["1.1", "1.10", "1.2"])
    assert describe(DataSpec(name=str(path)))["labels"] == {"1.1": 1, "1.10": 1, "1.2": 1}
    assert labels_of(load(path, labels={"1.1": N, "1.10": P, "1.2": None})) == [N, P]
    with pytest.raises(UserError, match=r"what '1\.10'"):
        load(path, task_with("1.1", "1.2"))
    assert labels_of(load(labelled(tmp_path, ["0.50", "1.0"]), task_with("0.5", "1"))) == ["0.5", "1"]


@pytest.mark.parametrize("word", ["none", "N/A", "-"])
def test_a_class_is_not_dropped_as_missing(tmp_path, word):
    path = labelled(tmp_path, [word, "spam", "abuse"])
    task = task_with("fine", "spam", "abuse")
    with pytest.raises(UserError, match=f"What does '{word}' mean"):
        load(path, task)
    assert labels_of(load(path, task, labels={word: "fine"})) == ["fine", "spam", "abuse"]
    assert labels_of(load(path, task, labels={word: None})) == ["spam", "abuse"]
    assert load(path, task_with("spam", "abuse")).metadata["skipped"] == {"missing label": 1}
