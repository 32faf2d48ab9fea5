"""Data files, job files and marked sheets are decoded alike. The sentences are model-written."""

import pytest
from data_files import as_csv, load, notes_of, rows_of, save

from contrast_icl import UserError, load_job
from contrast_icl.analysis.blind_sheet import read_marks
from contrast_icl.data.messages import visible

JOB = "sources: imdb\ntargets: sst2\nmodels: openai-community/gpt2\ndescription: "
RUSSIAN = "Прекрасный фильм, всем советую посмотреть"
LEGACY = [
    ("cp1252", "Well à la carte it is"),
    ("cp1251", RUSSIAN),
    ("koi8-r", RUSSIAN),
    ("cp1253", "Πολύ καλή ταινία, μου άρεσε"),
    ("gb18030", "这部电影非常好看，我很喜欢"),
    ("cp932", "とても面白い映画でした"),
    ("cp949", "정말 재미있는 영화였습니다"),
]
UNICODE = [(encoding, RUSSIAN) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")]


@pytest.mark.parametrize(("encoding", "text"), LEGACY + UNICODE)
def test_each_kind_of_file_is_decoded_and_a_guess_shows_a_line(tmp_path, caplog, encoding, text):
    rows = [(text, "Positive"), ("so dull", "Negative")]
    data = load(save(tmp_path, "a.csv", as_csv(rows).encode(encoding)))
    assert rows_of(data) == rows
    assert load_job(save(tmp_path, "job.yaml", (JOB + text).encode(encoding))).description == text
    sheet = as_csv([("i1", text, "yes")], ("id", "instruction", "correct"))
    assert read_marks(sheet.encode(encoding), "sheet.csv") == {"i1": True}
    is_guess = (encoding, text) in LEGACY
    for said, line in ((notes_of(data), 2), (caplog.text, 4)):
        assert (f"line {line} has" in said and text[:12] in said) == is_guess


@pytest.mark.parametrize("text", ["Well città è bella it is", "Señor Ruiz isn’t worth £5", "a fine\x8d café"])
def test_a_guess_from_too_few_letters_shows_what_was_read(tmp_path, text):
    encoding = "latin-1" if "\x8d" in text else "cp1252"
    rows = [(text, "Positive"), ("so dull", "Negative")]
    path = save(tmp_path, "a.csv", as_csv(rows).encode(encoding))
    guessed = load(path)
    assert visible(guessed.examples[0].text) in notes_of(guessed)
    assert rows_of(load(path, encoding=encoding)) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_the_only_foreign_rows_may_come_last(tmp_path, encoding):
    rows = [(f"so dull {n}", "Negative") for n in range(20_000)] + [(RUSSIAN, "Positive")] * 50
    assert rows_of(load(save(tmp_path, "a.csv", as_csv(rows).encode(encoding)))) == rows


def test_a_named_encoding_is_not_questioned(tmp_path):
    path = save(tmp_path, "a.csv", as_csv([("я", "Positive"), ("so dull", "Negative")]).encode("cp1251"))
    data = load(path, encoding="cp1251")
    assert (data.examples[0].text, data.metadata["notes"]) == ("я", [])
    with pytest.raises(UserError, match="is not valid utf-8"):
        load(path, encoding="utf-8")


def test_a_folder_per_class_shows_its_first_guesses(tmp_path):
    for number in range(5):
        save(tmp_path, f"pos/{number}.txt", "The café scene is a joy.".encode("cp1252"))
    save(tmp_path, "neg/0.txt", "so dull")
    notes = load(tmp_path).metadata["notes"]
    assert notes[0].startswith("pos/0.txt: ") and "The café scene" in notes[0]
    assert notes[3:] == ["The encoding of 2 more files was guessed too."]


def test_a_binary_job_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a text file"):
        load_job(save(tmp_path, "job.yaml", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\x02"))
