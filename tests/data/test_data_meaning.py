"""Which column is which and what the labels mean; what is refused, and that the advice works."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from data_files import NLI, ROWS, SENTIMENT, as_csv, load, notes_of, rows_of, save

from contrast_icl.core.errors import UserError
from contrast_icl.data.describe import describe
from contrast_icl.data.readers import text_files
from contrast_icl.data.spec import DataSpec
from contrast_icl.data.table import MAX_TEXT_CHARACTERS
from contrast_icl.tasks.task import Task

N, P = "Negative", "Positive"


def labelled(folder, values, header=("text", "label")):
    return save(folder, "a.csv", as_csv([(f"review number {i}", v) for i, v in enumerate(values)], header))


def task_with(*labels):
    return Task(template="{text}\nAnswer: {label}", labels=labels)


def labels_of(data):
    return [example.label for example in data.examples]


def refusal(path, task=SENTIMENT, **keys):
    with pytest.raises(UserError) as caught:
        load(path, task, **keys)
    return str(caught.value)


def load_advised(message, task=SENTIMENT):
    """Load the entry that a refusal ends with."""
    return load(task=task, **yaml.safe_load(message.splitlines()[-1]))


@pytest.mark.parametrize(
    "values",
    [
        (0, 1),
        (-1, 1),
        ("-1", "+1"),
        (0.0, 1.0),
        ("0,0", "1,0"),
        ("neg", "pos"),
        ("NEGATIVE", " positive. "),
        ("ｎｅｇ", "Ｐｏｓｉｔｉｖｅ"),
        ("__label__neg", "__label__pos"),
        ("False", "True"),
        ("-", "+"),
        ("negative", 1),
    ],
)
def test_spellings_of_labels(tmp_path, values):
    assert labels_of(load(labelled(tmp_path, values))) == [N, P]
    assert labels_of(load(labelled(tmp_path, values[::-1] * 2, None))) == [P, N, P, N]


def test_an_unusual_mapping_is_stated(tmp_path):
    assert "no as Negative, yes as Positive" in notes_of(load(labelled(tmp_path, ["no", "yes"])))
    topics = load(labelled(tmp_path, [2, 0, 1]), task_with("World", "Sports", "Science and Tech"))
    assert labels_of(topics) == ["Science and Tech", "World", "Sports"]
    assert "0 as World, 1 as Sports" in notes_of(topics)


@pytest.mark.parametrize(
    ("values", "labels", "expected"),
    [
        (["A+", "a-"], ("A+", "A-"), ["A+", "A-"]),
        (["very_bad", "VERY GOOD"], ("very bad", "very good"), ["very bad", "very good"]),
        (["pos", "neg"], ("great", "terrible"), ["great", "terrible"]),
        ([1, 0, -1], ("positive", "negative", "neutral"), ["positive", "neutral", "negative"]),
        ([5, 1.0], ("1", "2", "3", "4", "5"), ["5", "1"]),
        (["none", "abuse"], ("none", "abuse"), ["none", "abuse"]),
        (["caf\u00e9", "cafe\u0301", "bar"], ("bar", "café"), ["café", "café", "bar"]),
    ],
)
def test_a_task_with_its_own_labels(tmp_path, values, labels, expected):
    assert labels_of(load(labelled(tmp_path, values), task_with(*labels))) == expected


@pytest.mark.parametrize(
    ("values", "task", "after_advice"),
    [
        ([1, 2], SENTIMENT, [N, P]),
        ([0, 4], SENTIMENT, [N, P]),
        ([1, 2, 3, 4, 5], SENTIMENT, [N, N, P, P]),
        ([0, 1, 2], SENTIMENT, [N, P]),
        ([-1, 0, 1], SENTIMENT, [N, P]),
        (["negative", "neutral", "positive"], SENTIMENT, [N, P]),
        (["ham", "spam"], SENTIMENT, None),
        ([1, 2, 3], task_with("a", "b", "c"), ["a", "b", "c"]),
        ([0, 1], task_with("yes", "no"), ["yes", "no"]),
        ([0, 1, 2], task_with("1", "2", "3"), None),
    ],
)
def test_labels_of_unknown_meaning_are_refused_with_advice(tmp_path, values, task, after_advice):
    message = refusal(labelled(tmp_path, values), task)
    assert f"has the labels {', '.join(map(str, values))} in 'label'" in message
    if after_advice:
        assert labels_of(load_advised(message, task)) == after_advice


def test_one_odd_label_is_named_with_its_line(tmp_path):
    assert "'positve' (line 4)" in refusal(labelled(tmp_path, ["pos", "neg", "positve"]))


def test_labels_given_in_the_job(tmp_path):
    path = labelled(tmp_path, [0, 1])
    assert labels_of(load(path, labels=[1, 0])) == [P, N]
    assert labels_of(load(path, labels=["positive", "negative"])) == [P, N]
    assert "not a label of the task" in refusal(path, labels={0: "Negatve", 1: "Positive"})
    assert "must list 2 different labels" in refusal(path, labels=[0, 1, 2])
    data = load(labelled(tmp_path, ["neg", "neutral", "pos"]), labels={"neutral": None})
    assert (labels_of(data), data.metadata["dropped"], data.metadata["skipped"]) == ([N, P], 1, {})


def test_words_beside_numbers_say_what_they_mean(tmp_path):
    rows = [("so good", 0, "positive"), ("so dull", 1, "negative")]
    assert labels_of(load(save(tmp_path, "a.csv", as_csv(rows, ("text", "label", "label_text"))))) == [P, N]


def test_an_unlabelled_split_names_the_labelled_copy(tmp_path):
    assert "sst2 (SetFit/sst2" in refusal(labelled(tmp_path, [-1, -1, -1], ("sentence", "label")))


@pytest.mark.parametrize("rows", [2, 3])
def test_row_numbers_are_no_labels(tmp_path, rows):
    content = as_csv([(i, text) for i, (text, _) in enumerate(ROWS[:rows])], ("index", "sentence"))
    message = refusal(save(tmp_path, "test.csv", content))
    assert "Found no labels" in message and "known name sst2" in message


@pytest.mark.parametrize("values", [(0, 1), ("False", "True"), ("no", "yes")])
def test_a_flag_is_not_read_against_its_heading(tmp_path, values):
    for heading in ("is_negative", "isNeg", "negative", "bad", "not_positive"):
        assert labels_of(load_advised(refusal(labelled(tmp_path, values, ("text", heading))))) == [P, N]
    for heading in ("is_positive", "pos/neg", "positive", "non-negative", "positive_or_not"):
        assert labels_of(load(labelled(tmp_path, values, ("text", heading)))) == [N, P]


@pytest.mark.parametrize("text", ["text", "mail"])
def test_a_heading_may_be_a_label(tmp_path, text):
    task = task_with("spam", "ham")
    message = refusal(labelled(tmp_path, [0, 1, 1], (text, "spam")), task)
    assert labels_of(load_advised(message, task)) == ["ham", "spam", "spam"]
    assert labels_of(load(labelled(tmp_path, ["ham", "spam"], ("text", "spam")), task)) == ["ham", "spam"]


def test_a_missing_header_and_numbered_labels_are_stated(tmp_path):
    notes = notes_of(load(labelled(tmp_path, [0, 1, 1], None)))
    assert "Found no header, so line 1 is data" in notes and "0 as Negative, 1 as Positive" in notes


def test_empty_texts_and_missing_labels_are_skipped_and_counted(tmp_path):
    content = 'text,label\n"two\nlines",1\n ,0\n\nno label,\nunknown,NaN\nshort row\nlast,0\n'
    data = load(save(tmp_path, "a.csv", content))
    assert [example.id for example in data.examples] == ["a-0", "a-5"]
    assert data.metadata["skipped"] == {"empty text": 1, "missing label": 3}
    assert data.metadata["skipped_rows"] == {"empty text": [4], "missing label": [6, 7, 8]}
    assert "Skipped 3 rows (missing label): lines 6, 7, 8." in data.metadata["notes"]


@pytest.mark.parametrize("missing", ["", "n/a"])
def test_a_first_row_without_a_label_is_no_header(tmp_path, missing):
    data = load(
        save(tmp_path, "a.tsv", as_csv([("It was a long night.", missing), *ROWS], None, delimiter="\t"))
    )
    assert (rows_of(data), data.metadata["skipped_rows"]) == (ROWS, {"missing label": [1]})


def test_two_fields_by_name_and_minus_one_as_no_label(tmp_path):
    rows = [("h0", "p0", 2), ("h1", "p1", -1), ("h2", "p2", 0), ("h3", "p3", 1)]
    data = load(save(tmp_path, "a.csv", as_csv(rows, ("sentence2", "sentence1", "gold_label"))), NLI)
    assert rows_of(data) == [
        ("p0", "h0", "contradiction"),
        ("p2", "h2", "entailment"),
        ("p3", "h3", "neutral"),
    ]
    assert data.metadata["skipped"] == {"missing label": 1}


def with_columns(folder, header, *extra):
    rows = [(*row, *(cells[i % len(cells)].format(i) for cells in extra)) for i, row in enumerate(ROWS)]
    return save(folder, "a.csv", as_csv(rows, header))


LONGER = ["a much longer remark by someone else, number {}, that goes on and on and on"]


@pytest.mark.parametrize(
    ("header", "extra"),
    [
        (("review", "sentiment", "summary", "verified"), (LONGER, ["1", "1", "0"])),
        (("text", "label", "comment", "category"), (LONGER, ["books", "films"])),
        (("text", "label", "review"), (["5", "1", "2"],)),
        (("text", "sentiment", "label"), (["books", "films"],)),
        (("a", "b", "c", "d", "e"), (["https://example.org/{}"], ["2024-01-0{}"], ["user{}"])),
        (("a", "b", "c"), (["books", "films"],)),
    ],
)
def test_a_usual_name_wins_and_else_the_content(tmp_path, header, extra):
    assert rows_of(load(with_columns(tmp_path, header, *extra))) == ROWS


@pytest.mark.parametrize(
    ("header", "extra", "cause"),
    [
        (("a", "label", "b"), LONGER, "could hold the text: 'a', 'b'"),
        (("review", "label", "sentence"), LONGER, "could hold the text: 'review', 'sentence'"),
        (("text", "label", "text"), LONGER, "could hold the text: column 1, column 3"),
        (("text", "label", "sentiment"), ["pos", "neg"], "could hold the label: 'label', 'sentiment'"),
        (("text", "rater1", "rater2"), ["pos", "neg"], "could hold the label: 'rater1', 'rater2'"),
    ],
)
def test_equally_likely_columns_are_refused_with_advice(tmp_path, header, extra, cause):
    message = refusal(with_columns(tmp_path, header, extra))
    assert cause in message
    assert rows_of(load_advised(message)) == ROWS


@pytest.mark.parametrize("id_", ["100{}", "R{}"])
def test_ids_under_a_usual_heading_are_not_taken_for_the_text(tmp_path, id_):
    message = refusal(with_columns(tmp_path, ("body", "label", "review"), [id_]))
    assert "could hold the text: 'body', 'review'" in message and rows_of(load_advised(message)) == ROWS


@pytest.mark.parametrize("values", [("neg", "pos", "pos", "neg"), (0, 1, 1, 0), ("neg", "pos", P, N)])
def test_label_columns_that_contradict_each_other_are_refused(tmp_path, values):
    rows = [("so dull", *values[::2]), ("so good", *values[1::2])]
    path = save(tmp_path, "a.csv", as_csv(rows, ("text", "label", "label")))
    assert "could hold the label: column 2, column 3" in refusal(path)
    assert labels_of(load(path, label="3")) == [P, N]


@pytest.mark.parametrize(("heading", "end"), [(",,", ",,"), (",note", "")])
def test_an_unquoted_comma_cuts_no_text(tmp_path, heading, end):
    content = f"label,text{heading}\npos,so good{end}\nneg,TEXT{end[1:]}\nneg,so dull{end}\n"
    path = save(tmp_path, "a.csv", content.replace("TEXT", "fine, but awful"))
    assert "In line 3" in refusal(path) and "' but awful' may be the end of the text" in refusal(path)
    save(tmp_path, "a.csv", content.replace("TEXT", '"fine, but awful"'))
    assert rows_of(load(path))[1] == ("fine, but awful", N)


def test_a_label_at_both_ends_of_a_line_is_refused_with_advice(tmp_path):
    message = refusal(save(tmp_path, "a.txt", "good but slow 0\nbad jokes that work 1\ngood fun 1\n"))
    assert labels_of(load_advised(message)) == [N, P, P]


@pytest.mark.parametrize(
    ("name", "content", "keys", "cause"),
    [
        ("a.csv", "", {}, "is empty"),
        ("a.csv", "\n \n", {}, "is empty"),
        ("a.csv", "text,label\n", {}, "has no rows"),
        ("a.csv", "text,label\n,1\n", {}, "no usable rows"),
        ("a.txt", "a good film\na dull film\nthe best one\n", {}, "Found no labels"),
        ("a.csv", as_csv(), {"text": "txet"}, "no column 'txet'.*Did you mean 'text'"),
        ("a.csv", as_csv(), {"text": "label", "label": "label"}, "are both"),
        ("a.csv", as_csv(), {"split": "test"}, "has no splits"),
        ("a.csv", as_csv(), {"encoding": "klingon"}, "not an encoding"),
        ("a.csv", as_csv(), {"revision": "main"}, "for hub data sets"),
        ("a.csv", 'text,label\nfine,1\n"cut sh', {}, "line 3 .* is not closed"),
        ("a.csv", "id,text,label\n1,good,1\n2,slow, dull,0\n", {}, "Line 3 .* has 4 cells"),
        ("a.txt", "__label__a __label__b both\n", {}, "Line 1 .* several labels"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b",\n', {}, "Line 2 .* not valid JSON"),
        ("a.json", '["a good film", "a dull film"]', {}, "record 1 is not an object"),
        ("a.json", "[" * 100_000, {}, "nested too deeply"),
        ("a.csv.gz", gzip.compress(as_csv().encode())[:-20], {}, "damaged or cut short"),
        ("a.parquet", b"PAR1 cut short", {}, "damaged or cut short"),
        ("a.xlsx", b"PK\x03\x04 cut short", {}, "damaged or cut short"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "old or password-protected Excel"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
        ("a.csv", "<!DOCTYPE html><html>", {}, "web page"),
        ("a.csv", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\x02", {}, "not a text file"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_broken_file_gets_its_cause(tmp_path, name, content, keys, cause):
    with pytest.raises(UserError, match=cause):
        load(save(tmp_path, name, content), **keys)


def test_names_that_lead_nowhere(tmp_path):
    save(tmp_path, "reviews.csv", as_csv())
    assert "Did you mean 'reviews.csv'" in refusal(tmp_path / "review.csv")
    assert "Did you mean 'sst2'" in refusal("SST-2")
    assert "Download it" in refusal("s3://bucket/a.csv")
    assert "no file or folder" in refusal("x" * 5000 + ".csv")


def test_limits(tmp_path, monkeypatch):
    longest = "x" * MAX_TEXT_CHARACTERS
    assert rows_of(load(save(tmp_path, "a.csv", as_csv([(longest, 1)])))) == [(longest, P)]
    assert "1,000,001 characters (line 2)" in refusal(save(tmp_path, "a.csv", as_csv([(longest + "x", 1)])))
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 100_000)
    assert "the limit for one file" in refusal(save(tmp_path, "a.csv.gz", gzip.compress(longest.encode())))


def test_an_entry_round_trips_and_has_a_safe_title():
    spec = DataSpec.model_validate(
        {"name": "my/Reviews.v2.CSV.gz", "text": 2, "labels": {1: N, 3: None, False: P}, "header": False}
    )
    assert DataSpec.model_validate(json.loads(spec.model_dump_json())) == spec
    assert spec.title == "Reviews.v2"
    assert DataSpec(name="nyu-mll/glue", config="../sst2").title == "glue-.._sst2"
    assert DataSpec(name="..").title == "data"
    with pytest.raises(ValueError, match="plain name"):
        DataSpec(name="a.csv", alias="../b")


def test_only_the_rows_that_a_person_accepted_in_prodigy_keep_their_label(tmp_path):
    rows = [
        ("warm", P, "accept"),
        ("hated it", P, "reject"),
        ("see above", N, "ignore"),
        ("dull", N, "accept"),
    ]
    path = save(tmp_path, "a.csv", as_csv(rows, ("text", "label", "answer")))
    assert rows_of(load(path)) == [("warm", P), ("dull", N)]
    assert "2 rows (not accepted): lines 3, 4" in notes_of(load(path))
    one_label = save(tmp_path, "b.csv", as_csv(rows[:2], ("text", "label", "answer")))
    assert "`label: answer`" in refusal(one_label)
    by_answer = load(one_label, label="answer", labels={"accept": P, "reject": N})
    assert rows_of(by_answer) == [("warm", P), ("hated it", N)]


@pytest.mark.parametrize("form", ["jsonl", "parquet", repr, json.dumps, ";".join, ", ".join, "|".join])
def test_multi_label_data_is_refused(tmp_path, form):
    columns = {
        "text": ["It broke.", "Late and broken.", "Late."],
        "label": [["bug"], ["bug", "ship"], ["ship"]],
    }
    rows = list(zip(*columns.values(), strict=True))
    path = tmp_path / "a"
    if form == "parquet":
        pq.write_table(pa.table(columns), path)
    elif form == "jsonl":
        path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    else:
        path.write_text(as_csv([(text, form(labels)) for text, labels in rows]))
    with pytest.raises(UserError, match="Multi-label data is not supported"):
        load(path, Task(template="{text} {label}", labels=("bug", "ship")))
    with pytest.raises(UserError, match="Multi-label data is not supported"):
        describe(DataSpec(name=str(path)))
