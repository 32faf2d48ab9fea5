import csv
import datetime
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import NLI, ROWS, SENTIMENT, as_csv, load, save
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from contrast_icl import UserError
from contrast_icl.data import table as text_table
from contrast_icl.data.readers import text_files
from contrast_icl.data.spec import DataSpec
from contrast_icl.data.unlabelled.read import UnlabelledRows
from contrast_icl.data.unlabelled.write import conformed, joint_schema, writer_for
from contrast_icl.storage.spreadsheet import escape

TEXTS = [text for text, _ in ROWS]
WITH_IDS = [(f"{n:03}", text) for n, text in enumerate(TEXTS)]


def read(path, task=SENTIMENT, **keys):
    found = list(UnlabelledRows(DataSpec.model_validate({"name": path, **keys}), task))
    return [" | ".join(fields) for texts, _ in found for fields in texts], [table for _, table in found]


def written(tables, ending):
    schema = joint_schema([table.schema for table in tables])
    file = io.BytesIO()
    writer_for(Path(f"a.{ending}"))(file, schema, (conformed(table, schema) for table in tables))
    return file.getvalue()


@pytest.fixture(params=["whole", "streamed"])
def any_size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(text_files, "_HEAD_BYTES", 10)
        monkeypatch.setattr(text_table, "BATCH_ROWS", 4)


FILES = {
    "ids.csv": as_csv(WITH_IDS, ("id", "text")),
    "unknown-names.csv": as_csv(WITH_IDS, ("ticket", "what they wrote")),
    "semicolons.csv": "sep=;\n" + as_csv(WITH_IDS, ("id", "text"), delimiter=";"),
    "title.csv": "Our reviews\n\n" + as_csv(WITH_IDS, ("id", "Review"), lineterminator="\r\n"),
    "no-header.tsv": "".join(f"{n}\t{text}\n" for n, text in WITH_IDS),
    "utf16.csv": as_csv(WITH_IDS, ("id", "text")).encode("utf-16"),
    "cp1252.csv": as_csv(WITH_IDS, ("id", "text")).encode("cp1252"),
    "packed.csv.gz": gzip.compress(as_csv(WITH_IDS, ("id", "text")).encode("utf-8-sig")),
    "one-column.csv": as_csv(zip(TEXTS), ("text",)),
    "one-unknown-column.csv": as_csv(zip(TEXTS), ("description",)),
    "one-titled-column.csv": "Our reviews\n\n" + as_csv(zip(TEXTS), ("text",)),
    "one-european-column.csv": as_csv(zip(TEXTS), ("text",), delimiter=";"),
    "one-column.tsv": as_csv(zip(TEXTS), ("text",), delimiter="\t"),
    "one-bare-column.csv": as_csv(zip(TEXTS), None),
    "one-unquoted-column.csv": "\n".join(["text", *TEXTS]),
    "lines.txt": "\n".join(TEXTS) + "\n\n",
    "records.jsonl": "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in WITH_IDS),
    "nested.json": json.dumps({"rows": [{"data": {"text": text}} for text in TEXTS]}),
    "texts.json": json.dumps(TEXTS),
    "arrays.json": json.dumps([("id", "text"), *WITH_IDS]),
    "columns.json": json.dumps({"text": TEXTS}),
}
LABELLED = {
    "labelled.csv": as_csv(),
    "bare.csv": as_csv(header=None),
    "commas.txt": as_csv(header=None),
    "at.txt": "".join(f"{text}@{label.lower()}\n" for text, label in ROWS),
    "numbers.txt": "".join(f"{int(label == 'Positive')} {text}\n" for text, label in ROWS),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}


@pytest.mark.parametrize("name", FILES | LABELLED)
def test_each_form_gives_its_texts(tmp_path, any_size, name):
    path = save(tmp_path, name, (FILES | LABELLED)[name])
    texts, tables = read(path)
    assert texts == TEXTS and sum(map(len, tables)) == len(TEXTS)
    if name in LABELLED:
        assert texts == [example.text for example in load(path).examples]


@pytest.mark.parametrize(
    "lines",
    [
        ["It was good", "It was bad", "Not good"],
        ["Yes, it works", "No, it broke", "Well, so so"],
        ["Yes, it works", "No, it broke"],
        ["a b", "", "c d"],
    ],
)
def test_plain_lines_are_never_cut_into_columns(tmp_path, lines):
    assert read(save(tmp_path, "a.txt", "\n".join(lines)))[0] == lines


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.lists(st.tuples(*[st.text("a07,;\"'\n =é", max_size=6)] * 3), min_size=1, max_size=12))
def test_every_row_and_cell_of_a_csv_file_comes_back_but_for_formulas(tmp_path, any_size, rows):
    rows = [("007", "first", ""), *rows]
    texts, tables = read(save(tmp_path, "a.csv", as_csv(rows, ("id", "text", "id"))))
    assert texts == [row[1] for row in rows]
    again = csv.reader(io.StringIO(written(tables, "csv").decode(), newline=""))
    assert list(map(tuple, again)) == [("id", "text", "id"), *(tuple(map(escape, row)) for row in rows)]


@pytest.mark.parametrize(
    ("name", "last", "text"),
    [
        ("a.csv", '"He said \\"no\\", twice",Negative\n', 'He said "no", twice'),
        ("a.tsv", '"Awful" is kind\tNegative\n', '"Awful" is kind'),
        ("a.csv", "dull, and long,Negative\n", "dull, and long"),
    ],
)
def test_what_only_the_last_row_shows_is_read_as_a_job_reads_it(tmp_path, any_size, name, last, text):
    rows = [(f"Review {n} " + "is fine " * 5, "Positive") for n in range(2000)]
    path = save(tmp_path, name, as_csv(rows, delimiter="," if name == "a.csv" else "\t") + last)
    assert read(path)[0] == [e.text for e in load(path).examples] == [*(own for own, _ in rows), text]


@pytest.mark.parametrize(
    ("header", "text"),
    [("Reason,Text,Prediction,Confidence", "=so good"), ("reason,text,note,confidence", "'=so good")],
)
def test_only_a_file_with_the_columns_of_predict_loses_the_apostrophe(tmp_path, header, text):
    assert read(save(tmp_path, "a.csv", f"{header}\n,'=so good,Positive,0.5\n"))[0] == [text]


def test_a_file_over_the_limit_of_a_job_is_streamed(tmp_path, any_size, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_FILE_BYTES", 10)
    assert read(save(tmp_path, "a.csv", as_csv()))[0] == TEXTS


def test_json_values_keep_their_types_and_spelling(tmp_path, any_size):
    lines = [f'{{"id": {n}.10, "text": "fine {n}", "tags": ["a", 1e3, {{"b": null}}]}}' for n in range(5)]
    lines += ['{"id": "007", "late": true}', '{"id": null, "text": "cut \\ud83d"}']
    texts, tables = read(save(tmp_path, "a.jsonl", "\n".join(lines)))
    assert texts[4:] == ["fine 4", "", "cut \ufffd"]
    assert written(tables, "jsonl").decode().splitlines() == lines
    rows = list(csv.reader(written(tables, "csv").decode().splitlines()))
    assert rows[5:7] == [["4.10", "fine 4", '["a", 1e3, {"b": null}]', ""], ["007", "", "", "true"]]


def test_parquet_keeps_columns_that_are_no_text(tmp_path):
    columns = {"text": ["fine", None], "at": [datetime.date(2020, 1, 2), None], "vector": [[0.5], []]}
    table = pa.table(columns | {"user": [{"id": 7}, None], "split": ["test", "train"]})
    pq.write_table(table, tmp_path / "a.parquet")
    texts, tables = read(tmp_path / "a.parquet")
    assert texts == ["fine", ""]
    assert pq.read_table(pa.BufferReader(written(tables, "parquet"))).equals(table)
    assert written(tables, "csv").splitlines()[1] == b'fine,2020-01-02,[0.5],"{""id"": 7}",test'
    assert read(tmp_path, split="train")[1][0].to_pylist() == table[1:].to_pylist()


def test_decimal_commas_are_not_taken_for_the_delimiter(tmp_path, any_size):
    texts = [f"The parcel came {n} days late" for n in range(9)]
    lines = ["ticket;what they wrote;paid", *(f"{n};{text};{n},50" for n, text in enumerate(texts))]
    assert read(save(tmp_path, "a.csv", "\n".join(lines)))[0] == texts


def test_a_workbook_of_one_column(tmp_path):
    book = openpyxl.Workbook()
    for text in ["text", *TEXTS]:
        book.active.append([text])
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[0] == TEXTS


def test_several_fields_and_joined_columns(tmp_path):
    path = save(tmp_path, "a.csv", "hypothesis,id,premise\nIt is wet.,1,It rains.\n")
    assert read(path, NLI)[0] == ["It rains. | It is wet."]
    assert read(path, text=["premise", "hypothesis"])[0] == ["It rains. It is wet."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "is empty"),
        ("id,text\n", "has no rows"),
        (
            "a,b\nOne long text is here,And another long text is here\n",
            "several columns that could hold the text",
        ),
        (
            "id,text\n" + "1,some words\n" * 20 + '2,"open\n3,more, and more\n',
            "row at line 22 .* is not closed",
        ),
        ("id,text\n" + "1,some words\n" * 20 + "7,more, and more\n8,last\n", "Line 22 .* has 3 cells"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(tmp_path, any_size, content, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path, "a.csv", content))
