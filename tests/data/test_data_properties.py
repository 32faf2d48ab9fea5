"""Whatever the standard writers save is read back; whatever else comes gets a message."""

import csv
import gzip
import json
from collections import Counter
from contextlib import suppress

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import as_csv, load, rows_of, save
from hypothesis import given
from hypothesis import strategies as st

from contrast_icl.core.errors import UserError
from contrast_icl.core.records import Example
from contrast_icl.data import sample_examples

AWKWARD = [*',;|"\t\n\\ {}=é雨😀\x85\u2028', '""', "NA", "007", "1", "word", "text", "label", "<|endoftext|>"]
LABELS = st.sampled_from(["Negative", "Positive"])


def rows_from(pieces):
    texts = st.lists(st.sampled_from(pieces), min_size=1, max_size=8).map("".join).filter(str.strip)
    return st.lists(st.tuples(texts, LABELS), min_size=1, max_size=8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@given(
    rows=rows_from(AWKWARD),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    end=st.sampled_from(["\n", "\r\n"]),
    order=st.sampled_from([1, -1]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_csv_round_trips(folder, rows, delimiter, quoting, encoding, end, order, pack):
    ordered, header = [row[::order] for row in rows], ("text", "label")[::order]
    content = as_csv(ordered, header, delimiter=delimiter, quoting=quoting, lineterminator=end)
    assert rows_of(load(save(folder, "a.csv", pack(content.encode(encoding))))) == rows


@given(
    rows=rows_from([p for p in AWKWARD if p not in "\t\n"]), form=st.sampled_from(["{0}\t{1}", "{1}\t{0}"])
)
def test_unquoted_tsv_round_trips(folder, rows, form):
    rows = [(f'{text}"x', label) for text, label in rows]  # so that no text is also a validly quoted cell
    content = "\n".join(form.format(*row) for row in [("text", "label"), *rows])
    assert rows_of(load(save(folder, "a.tsv", content))) == rows


@given(rows=rows_from([p for p in AWKWARD if p != "\n"]))
def test_fasttext_round_trips(folder, rows):
    rows = [(f"a{text}z", label) for text, label in rows]
    content = "\n".join(f"__label__{label} {text}" for text, label in rows)
    assert rows_of(load(save(folder, "a.txt", content))) == rows


@given(rows=st.lists(st.tuples(st.text().filter(str.strip), LABELS), min_size=1), ascii_only=st.booleans())
def test_json_and_parquet_round_trip(folder, rows, ascii_only):
    records = [{"text": text, "label": label} for text, label in rows]
    lines = "\n".join(json.dumps(record, ensure_ascii=ascii_only) for record in records)
    pq.write_table(pa.Table.from_pylist(records), folder / "a.parquet")
    assert rows_of(load(save(folder, "a.jsonl", lines))) == rows
    assert rows_of(load(save(folder, "a.json", json.dumps(records, ensure_ascii=ascii_only)))) == rows
    assert rows_of(load(folder / "a.parquet")) == rows


@given(rows=rows_from(AWKWARD))
def test_xlsx_round_trips(folder, rows):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    book.save(folder / "a.xlsx")
    assert rows_of(load(folder / "a.xlsx")) == rows


JSON_VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | st.sampled_from(["", "pos", "a good film"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["text", "label", "data", "columns", "train", "0"]), inner, max_size=3
        )
    ),
    max_leaves=8,
)
NOISE = st.lists(
    st.sampled_from([*AWKWARD, "\n", ",", "\r", "\0", "0", "pos", "__label__", "sep="]), max_size=20
)


@given(content=st.binary(max_size=40) | NOISE.map("".join) | JSON_VALUES.map(json.dumps))
def test_anything_else_is_read_or_refused(folder, content):
    for name in ("a.csv", "a.json"):
        with suppress(UserError):
            assert all(text.strip() for text, _ in rows_of(load(save(folder, name, content))))


@given(labels=st.lists(st.sampled_from("aaabbc"), min_size=1, max_size=60), n=st.integers(1, 60))
def test_samples_are_stratified_and_nest(labels, n):
    examples = [Example(str(row), ("",), label) for row, label in enumerate(labels)]
    sample = sample_examples(examples, n)
    assert len(sample) == min(n, len(examples))
    assert sample == [example for example in examples if example in sample]
    assert set(sample) <= set(sample_examples(examples, n + 1))
    for label, count in Counter(labels).items():
        assert abs(sum(e.label == label for e in sample) - count * len(sample) / len(labels)) <= 1


def test_the_sample_never_changes():
    """Stored results depend on it. Python's draws for seed 0 begin .84 .76 .42 .26 .51 .40."""
    examples = [Example(str(row), ("",), label) for row, label in enumerate("aaabbb")]
    assert [example.id for example in sample_examples(examples, 2)] == ["2", "3"]
    assert [example.id for example in sample_examples(examples, 4)] == ["1", "2", "3", "5"]
