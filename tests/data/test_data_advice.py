"""An entry that a refusal offers has been tried, and following it ends in the right examples."""

import pytest
import yaml
from data_files import ROWS, SENTIMENT, as_csv, load, rows_of, save

import contrast_icl
from contrast_icl.core.errors import UserError
from contrast_icl.data import read_pairs
from contrast_icl.data.advice import advise
from contrast_icl.data.questions import Question
from contrast_icl.data.spec import DataSpec
from contrast_icl.tasks.task import Task

N, P = "Negative", "Positive"


def refusal(path, task=SENTIMENT):
    with pytest.raises(UserError) as caught:
        load(path, task)
    return str(caught.value)


def load_advised(path, task=SENTIMENT):
    return load(task=task, **yaml.safe_load(refusal(path, task).splitlines()[-1]))


@pytest.mark.parametrize("date", ["Wed Mar 0{} 08:15:00 PST 2011", "March {}th, 2011 at 8:15 pm"])
def test_tweets_with_a_date_and_a_scale(tmp_path, date):
    texts = ["late again, of course", "the train is here", "what a fine ride"] * 3
    rows = [(i % 3 * 2, 70 + i, date.format(i), ("bus", "rail")[i % 2], text) for i, text in enumerate(texts)]
    path = save(tmp_path, "a.csv", as_csv(rows, None))
    assert "has the labels 0, 2, 4 in column 1" in refusal(path)
    assert rows_of(load_advised(path)) == [(texts[0], N), (texts[2], P)] * 3


def test_a_finer_label_stays_out_of_the_text(tmp_path):
    rows = [
        ("Where is the , oldest , mill ?", "LOC", "other"),
        ("Who rang the bell ?", "HUM", "ind"),
        ("Which town has a ford ?", "LOC", "city"),
        ("Which choir sang ?", "HUM", "gr"),
    ]
    path = save(tmp_path, "a.label", "".join(f"{label}:{fine} {text}\n" for text, label, fine in rows))
    task = Task(template="{text}\nType: {label}", labels=("HUM", "LOC"))
    assert rows_of(load_advised(path, task)) == [row[:2] for row in rows]


@pytest.mark.parametrize("form", ["{w}:{t}", "[{w}] {t}", "{t} ({w})"])
def test_other_lines_get_a_pattern(tmp_path, form):
    path = save(tmp_path, "a.txt", "".join(form.format(t=text, w=word) + "\n" for text, word in ROWS))
    assert rows_of(load_advised(path)) == ROWS


def test_labels_are_not_paired_with_the_tasks_by_their_order(tmp_path):
    path = save(tmp_path, "a.csv", as_csv([("what a day", "Cheerful"), ("rain again", "Gloomy: very")]))
    message = refusal(path)
    assert "For example" not in message
    assert yaml.safe_load(message.split("`")[1])["task"]["labels"] == ["Cheerful", "Gloomy: very"]


def test_a_label_that_the_task_shortens_is_mapped_and_not_dropped(tmp_path):
    rows = [("a tap drips", "Plumbing"), ("no light", "Power"), ("drums all night", "Noise complaint")]
    task = Task(template="{text}\nKind: {label}", labels=("plumbing", "power", "noise"))
    examples = rows_of(load_advised(save(tmp_path, "a.csv", as_csv(rows)), task))
    assert [label for _, label in examples] == ["plumbing", "power", "noise"]


def test_a_file_of_labels_beside_the_texts_is_offered(tmp_path):
    save(tmp_path, "dev_labels.txt", "".join(f"{word}\n" for _, word in ROWS))
    assert rows_of(load_advised(save(tmp_path, "dev_text.txt", "".join(f"{t}\n" for t, _ in ROWS)))) == ROWS


@pytest.mark.parametrize(
    "wrong", [{"label": "flag"}, {"text": "day"}, {"text": "raw"}, {"text": "absent"}, {}], ids=str
)
def test_a_suggestion_that_reads_badly_is_passed_over(tmp_path, wrong):
    rows = [(text, word, 1, f"Mon 4 May 201{i}", f"{text} [{word}]") for i, (text, word) in enumerate(ROWS)]
    spec = DataSpec(name=str(save(tmp_path, "a.csv", as_csv(rows, ("text", "label", "flag", "day", "raw")))))

    def read(entry):
        if entry == spec:
            raise Question("Which?", [{}])
        return load(**entry.model_dump())

    assert advise(Question("Which?", [wrong]), spec, read) == "Which?"
    assert advise(Question("Which?", [wrong, {"text": "text"}]), spec, read).endswith("text: text}")


def test_with_no_sound_entry_the_columns_are_shown(tmp_path):
    path = save(tmp_path, "a.csv", as_csv([(text, 1, 0) for text, _ in ROWS], ("text", "a", "b")))
    assert refusal(path).endswith("\n  2 a: '1'\n  3 b: '0'")


def test_pairs_get_tried_advice_too(tmp_path):
    rows = [("so good", "so dull", 2), ("so slow", "so brisk", 1)]
    path = save(tmp_path, "a.csv", as_csv(rows, ("text", "revised", "label")))
    with pytest.raises(UserError, match=r"labels: \[1, 2\]"):
        read_pairs(DataSpec(name=str(path)), SENTIMENT)


def test_a_first_row_taken_for_a_header_is_named_when_one_label_is_left_over(tmp_path):
    (tmp_path / "a.csv").write_text("Great night,I loved it\nBig yawn,Far too long\nLovely thing,Well told\n")
    (tmp_path / "l.txt").write_text("Positive\nNegative\nPositive\n")
    keys = {"text": [1, 2], "label_file": str(tmp_path / "l.txt")}
    with pytest.raises(UserError, match=r"(?s)taken for a header.*reads 3 texts.*header: 0"):
        contrast_icl.read_examples(tmp_path / "a.csv", **keys)


def test_no_advice_drops_a_class_called_none(tmp_path):
    rows = [f"Post {number},{label}" for number, label in enumerate(["none", "hate", "spam"] * 2)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    with pytest.raises(UserError, match="has the labels hate, none, spam") as refusal:
        contrast_icl.read_examples(tmp_path / "a.csv")
    assert "For example" not in str(refusal.value)
