"""Every form, and every way of saving it, gives the same examples."""

import bz2
import csv
import gzip
import json
import lzma

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_files import NUMBER, ROWS, as_csv, load, notes_of, rows_of, save

from contrast_icl.core.records import Example

CLEAN = as_csv()
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
EXAMPLES = tuple(Example(f"reviews-{row}", (text,), label) for row, (text, label) in enumerate(ROWS))


def lines(form, header=""):
    return header + "".join(form.format(t=text, w=word, n=NUMBER[word]) + "\n" for text, word in ROWS)


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FORMS = {
    "clean.csv": CLEAN,
    "semicolons.csv": as_csv(delimiter=";"),
    "pipes.csv": as_csv(delimiter="|"),
    "tabs.csv": as_csv(delimiter="\t"),
    "quoted.tsv": as_csv(delimiter="\t"),
    "all quoted.tsv": as_csv(delimiter="\t", quoting=csv.QUOTE_ALL),
    "all quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "backslashes.csv": as_csv(doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL),
    "unquoted.tsv": lines("{t}\t{w}", "text\tlabel\n"),
    "unquoted commas.csv": lines("{t},{w}", "text,label\n"),
    "unquoted commas, label first.csv": lines("{n},{t}", "label,text\n"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "crlf.csv": as_csv(lineterminator="\r\n"),
    "cr.csv": as_csv(lineterminator="\r"),
    "no last line end.csv": CLEAN.rstrip(),
    "latin-1.csv": CLEAN.encode("latin-1"),
    "utf-16.tsv": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 without a mark.csv": CLEAN.encode("utf-16-le"),
    "utf-16-be.csv": CLEAN.encode("utf-16-be"),
    "utf-32.csv": CLEAN.encode("utf-32"),
    "title.csv": "Film reviews, spring 2024\n\n" + CLEAN,
    "title of one usual name.csv": "Reviews,\n,\n" + CLEAN,
    "title, semicolons.csv": "Review, sentiment\n" + as_csv(delimiter=";"),
    "details above.csv": "Exported,2024-05-01\nSource,Comments\n\n" + CLEAN,
    "title, other names.csv": "Kritiken\n\n" + as_csv(header=("Kritik", "Urteil")),
    "excel hint.csv": "sep=;\n" + as_csv(delimiter=";"),
    "code fence.csv": f"```csv\n{CLEAN}```\n",
    "blank rows.csv": "\n" + CLEAN.replace("NA,", "\n , \n,\nNA,") + ",\n\n",
    "repeated header.csv": as_csv(ROWS[:3]) + as_csv(ROWS[3:]),
    "pandas index.csv": as_csv([(i, *row) for i, row in enumerate(ROWS)], ("", "text", "label")),
    "pandas, no names.csv": as_csv([(i, t, NUMBER[w]) for i, (t, w) in enumerate(ROWS)], ("", 0, 1)),
    "R row names.csv": as_csv([(i, *row) for i, row in enumerate(ROWS, 1)]),
    "header case.csv": as_csv(header=(" Review Text ", "SENTIMENT ")),
    "sentence.csv": as_csv(header=("sentence", "polarity")),
    "other names.csv": as_csv(header=("What did you think?", "Verdict")),
    "spaces after commas.csv": "text, label\n"
    + "".join(f"{as_csv([[t]], None)[:-1]}, {w}\n" for t, w in ROWS),
    "spaces before unquoted cells.csv": "label, text\n"
    + "".join(f"{w},{as_csv([[t]], None)}" if "," in t else f"{w}, {t}\n" for t, w in ROWS),
    "trailing delimiter.csv": CLEAN.replace("\n", ",\n"),
    "no header.csv": as_csv(header=None),
    "no header, label first.csv": as_csv([(NUMBER[w], t) for t, w in ROWS], None),
    "label tab text.txt": lines("{n}\t{t}"),
    "text tab label.txt": lines("{t}\t{n}"),
    "label space text.txt": lines("{n} {t}"),
    "text space label.txt": lines("{t} {w}"),
    "label comma text.txt": lines("{w},{t}"),
    "label comma space text.txt": lines("{w}, {t}"),
    "text comma label.txt": lines("{t},{n}"),
    "bars.txt": lines("{n} ||| {t}"),
    "phrase bank.txt": lines("{t}@{w}"),
    "fastText.txt": lines("__label__{w} {t}"),
    "fastText, label last.txt": lines("{t}\t__label__{n}"),
    "fastText with a comma.txt": lines("__label__{n} , {t}"),
    "gzip.csv.gz": gzip.compress(CLEAN.encode()),
    "gzip, unmarked.csv": gzip.compress(CLEAN.encode("utf-16")),
    "gzip.jsonl.gz": gzip.compress(jsonl(RECORDS).encode()),
    "bzip2.txt.bz2": bz2.compress(lines("__label__{w} {t}").encode()),
    "xz.json.xz": lzma.compress(json.dumps(RECORDS).encode()),
    "lines.jsonl": jsonl(RECORDS),
    "lines with blanks and a mark.jsonl": jsonl(RECORDS).replace("\n", "\r\n \r\n").encode("utf-8-sig"),
    "lines.json": jsonl(RECORDS),
    "lines.txt": jsonl(RECORDS),
    "nested.jsonl": jsonl({"data": {"text": t}, "label": [w], "meta": {"n": 3}} for t, w in ROWS),
    "list.json": json.dumps(RECORDS, indent=2),
    "list.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"version": 2, "data": RECORDS}),
    "arrays.json": json.dumps(ROWS),
    "columns.json": json.dumps({"text": TEXTS, "label": LABELS}),
    "pandas columns.json": json.dumps({"text": dict(enumerate(TEXTS)), "label": dict(enumerate(LABELS))}),
    "pandas index.json": json.dumps(dict(enumerate(RECORDS))),
    "pandas split.json": json.dumps({"columns": ["text", "label"], "index": list(range(6)), "data": ROWS}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_examples(tmp_path, form):
    data = load(save(tmp_path, "reviews" + form[form.index(".") :], FORMS[form]))
    assert data.examples == EXAMPLES
    assert json.loads(json.dumps(data.metadata)) == data.metadata


def test_a_clean_file_needs_no_notes(tmp_path):
    assert load(save(tmp_path, "a.csv", CLEAN)).metadata["notes"] == []


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("latin-1.csv", "line 3 has '\"The café scene"),
        ("title.csv", "Ignored 1 line above the table"),
        ("unquoted commas.csv", "Kept an unquoted ',' as part of the text: line 2, 3"),
        ("other names.csv", "Took the labels from 'Verdict'"),
        ("no header.csv", "Took the text from column 1"),
    ],
)
def test_a_guess_is_stated(tmp_path, form, note):
    assert note in notes_of(load(save(tmp_path, "a.csv", FORMS[form])))


@pytest.mark.parametrize(
    "texts",
    [
        ['"Great" is too weak a word', "a plain one", 'it ends on "a quote"'],
        ['"A quote that never closes', "a plain one", "and another"],
        ['"A quote that opens here', "would swallow this row", 'and close on a 12"'],
        ['"Wow."', "a plain one", "and another"],
        ['"Wow, just wow."', 'he said "no"', "and another"],
    ],
)
@pytest.mark.parametrize("form", ["text\tlabel\n|{t}\t{w}\n", "|{w}\t{t}\n"])
def test_stray_quotes_in_an_unquoted_tsv_stay(tmp_path, texts, form):
    rows = list(zip(texts, ["Positive", "Negative", "Positive"], strict=True))
    header, line = form.split("|")
    content = header + "".join(line.format(t=text, w=word) for text, word in rows)
    assert rows_of(load(save(tmp_path, "a.tsv", content))) == rows


def test_valid_csv_is_read_as_such_until_the_job_says_otherwise(tmp_path):
    path = save(tmp_path, "a.csv", 'text,label\n"So good,1\nso dull,0\nbest 12",1\n')
    assert rows_of(load(path)) == [("So good,1\nso dull,0\nbest 12", "Positive")]
    assert "set `quoted: false`" in notes_of(load(path))
    data = load(path, quoted=False)
    assert rows_of(data) == [('"So good', "Positive"), ("so dull", "Negative"), ('best 12"', "Positive")]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_line_breaks_inside_a_text_stay(tmp_path, delimiter):
    rows = [("Good, really\nloved it", "Positive"), ("a\x85b\u2028c\x0cd\n\ne", "Negative")]
    content = as_csv(rows, delimiter=delimiter)
    assert rows_of(load(save(tmp_path, "a.csv", content))) == rows
    assert rows_of(load(save(tmp_path, "b.csv", content.replace("\n", "\r\n")))) == rows


def test_plain_lines_do_not_end_at_u0085(tmp_path):
    data = load(save(tmp_path, "a.txt", "1 good\x85 very good\n0 dull\u2028 very dull\n"))
    assert rows_of(data) == [("good\x85 very good", "Positive"), ("dull\u2028 very dull", "Negative")]


def test_windows_punctuation_is_read_and_joined_encodings_are_shown(tmp_path):
    rows = [("“Naïve” – but it’s worth €5…", "Positive"), ("déjà vu, ennuyé", "Negative")]
    assert rows_of(load(save(tmp_path, "a.csv", as_csv(rows).encode("cp1252")))) == rows
    joined = load(
        save(tmp_path, "b.csv", as_csv(rows[:1]).encode() + as_csv(rows[1:], None).encode("cp1252"))
    )
    assert "line 2 has" in notes_of(joined) and joined.examples[0].text[:20] in notes_of(joined)


def test_a_text_stays_text(tmp_path):
    texts = [
        "{text} {label} {{x}}",
        "<|endoftext|>",
        "=1+1",
        "[red]x[/]",
        "null",
        " spaced ",
        "a<br />b",
        "1e5",
    ]
    rows = [(text, ("Negative", "Positive")[i % 2]) for i, text in enumerate(texts)]
    assert rows_of(load(save(tmp_path, "a.csv", as_csv(rows)))) == rows
    assert rows_of(load(workbook(tmp_path / "a.xlsx", Sheet=[("text", "label"), *rows]))) == rows


def test_half_an_emoji_is_replaced(tmp_path):
    data = load(save(tmp_path, "a.jsonl", '{"text": "ok \\ud83d", "label": 1}\n{"text": 1.50, "label": 0}\n'))
    assert rows_of(data) == [("ok \ufffd", "Positive"), ("1.50", "Negative")]
    assert "U+FFFD in 1 row: line 1" in notes_of(data)


def test_parquet_with_other_columns(tmp_path):
    columns = {"vector": [[0.5]] * 6, "review": pa.array(TEXTS).dictionary_encode()}
    columns["label"] = [float(NUMBER[word]) for word in LABELS]
    pq.write_table(pa.table(columns), tmp_path / "reviews.parquet")
    assert load(tmp_path / "reviews.parquet").examples == EXAMPLES


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    table = [["Reviews"], [], [None, "Text", "Label"], *([None, t, NUMBER[w]] for t, w in ROWS)]
    data = load(workbook(tmp_path / "reviews.xlsx", Notes=[["Collected in May"]], Data=table))
    assert data.examples == EXAMPLES
    assert "Read the sheet 'Data'" in notes_of(data)


def test_workbook_with_two_tables(tmp_path):
    first, second = ([("text", "label"), *rows] for rows in (ROWS[:2], ROWS[2:]))
    path = workbook(tmp_path / "a.xlsx", May=first, June=second)
    with pytest.raises(ValueError, match="sheet: May"):
        load(path)
    assert rows_of(load(path, sheet="June")) == ROWS[2:]
    assert (
        rows_of(load(workbook(tmp_path / "b.xlsx", train=first, test=second), default_split="test"))
        == ROWS[2:]
    )


def test_a_folder_per_class_inside_a_folder_per_split(tmp_path):
    for number, (text, word) in zip((2, 1, 9, 10, 11, 12), ROWS, strict=True):
        save(tmp_path, f"films/train/{word[:3].lower()}/{number}_7.txt", text + "\n")
    for other in (
        "train/unsup/0.txt",
        "train/urls_pos.txt",
        "train/pos/.DS_Store",
        "test/pos/0.txt",
        "README",
    ):
        save(tmp_path / "films", other, "other")
    data = load(tmp_path / "films")
    assert rows_of(data) == sorted(ROWS, key=lambda row: row[1])
    assert data.examples[0].id == "films-train-0"
    assert rows_of(load(tmp_path / "films/train")) == rows_of(data)


def test_a_file_per_class(tmp_path):
    save(tmp_path, "rt.neg", "so dull\nso slow\n")
    save(tmp_path, "rt.pos", "so good\n")
    expected = [("so dull", "Negative"), ("so slow", "Negative"), ("so good", "Positive")]
    assert rows_of(load(tmp_path)) == expected
    grouped = json.dumps({"negative": ["so dull", "so slow"], "positive": ["so good"]})
    assert rows_of(load(save(tmp_path, "a.json", grouped))) == expected


def test_splits_as_files_keys_or_a_column(tmp_path):
    save(tmp_path, "folder/train.csv", as_csv(ROWS[:2]))
    save(tmp_path, "folder/films_dev.jsonl", jsonl(RECORDS[2:]))
    keyed = save(tmp_path, "a.json", json.dumps({"train": RECORDS[:2], "dev": RECORDS[2:]}))
    marked = [(*row, "train" if i < 2 else "dev") for i, row in enumerate(ROWS)]
    column = save(tmp_path, "a.csv", as_csv(marked, ("text", "label", "split")))
    for path in (tmp_path / "folder", keyed, column):
        assert rows_of(load(path, split="validation")) == ROWS[2:]
        with pytest.raises(ValueError, match="has no split 'test'"):
            load(path, split="test")
    assert load(column).examples == load(column, split="train").examples
    with pytest.raises(ValueError, match="has no split 'test'; it has train, dev"):
        load(column, default_split="test")


def with_splits(folder, heading, names):
    rows = [(*row, name) for row, name in zip(ROWS, names, strict=True)]
    return save(folder, "a.csv", as_csv(rows, ("text", "label", heading)))


@pytest.mark.parametrize("heading", ["split", "Data split", "set", "fold"])
def test_a_column_of_splits_loses_no_row_silently(tmp_path, heading):
    path = with_splits(tmp_path, heading, ["train", " Train ", "test", "TEST", "", "tset"])
    assert rows_of(load(path)) == ROWS[:2]
    assert rows_of(load(path, default_split="test")) == ROWS[2:4]
    assert "left out 4: 2 'test', 1 blank, 1 'tset'." in notes_of(load(path))


def test_a_source_gets_no_rows_of_a_split_with_another_name(tmp_path):
    path = with_splits(tmp_path, "split", ["train", "holdout"] * 3)
    assert (rows_of(load(path)), rows_of(load(path, split="holdout"))) == (ROWS[::2], ROWS[1::2])
    with pytest.raises(ValueError, match="has no split 'train'; it has tr, te"):
        load(with_splits(tmp_path, "split", ["tr", "te"] * 3))
    assert rows_of(load(with_splits(tmp_path, "subset", ["books", "films"] * 3))) == ROWS
    assert rows_of(load(with_splits(tmp_path, "split", ["test"] * 6))) == ROWS


def test_a_workbook_gives_percentages_and_codes_as_shown_and_no_errors(tmp_path):
    cells = [(0.5, "0%"), (0.07, "0.0%"), (0.1234, "0%"), (2134, "00000"), (2134, "General"), ("#N/A", "@")]
    book = openpyxl.Workbook()
    sheet = book.worksheets[0]
    sheet.append(["text", "label"])
    for row, (value, shown_as) in enumerate(cells, 2):
        sheet.append([value, "pos"])
        sheet.cell(row, 1).number_format = shown_as
    book.save(tmp_path / "a.xlsx")
    data = load(tmp_path / "a.xlsx")
    assert [example.text for example in data.examples] == ["50%", "7.0%", "12.34%", "02134", "2134"]
    assert data.metadata["skipped_rows"] == {"empty text": [7]}


def test_a_refusal_says_if_the_encoding_was_guessed(tmp_path):
    path = save(tmp_path, "a.txt", "Очень плохой фильм\nОчень хороший фильм\n".encode("cp1251"))
    with pytest.raises(ValueError, match=r"(?s)Found no labels.*set `encoding`"):
        load(path)
