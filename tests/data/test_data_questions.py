"""Files of questions whose answers could be misread. The rows are model-written."""

import json

import pytest
from data_files import as_csv, load, notes_of, save

from contrast_icl.core.errors import UserError
from contrast_icl.data.describe import describe
from contrast_icl.data.spec import DataSpec
from contrast_icl.tasks.task import Task

KEYS = {"fields": ["question"], "template": "Q: {question}\nA: {label}"}
CHOICE = Task(type="multiple-choice", **KEYS)
FREE = Task(type="free-form", **KEYS)


def jsonl(folder, rows):
    return save(folder, "a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def choices(data):
    return [(example.options, example.label) for example in data.examples]


@pytest.mark.parametrize(
    ("name", "keys"), [("target_scores", {}), ("options", {}), ("mc1_targets", {"choices": "mc1_targets"})]
)
def test_options_with_scores(tmp_path, name, keys):
    scores = [{"nail": 0, "pear": 1}, {"owl": 1.0, "no. 2": 0}, {"a": 1, "b": 1}, {"text": False, "x": True}]
    scores += [{f"wrong {n}": 0, f"right {n}": 1} for n in range(600)]
    rows = [{"input": f"Which {n}?", name: own} for n, own in enumerate(scores)]
    data = load(save(tmp_path, "a.json", json.dumps({"name": "toy", "examples": rows})), CHOICE, **keys)
    assert choices(data)[:3] == [(("nail", "pear"), "B"), (("owl", "no. 2"), "A"), (("text", "x"), "B")]
    assert (len(data.examples), data.metadata["skipped"]) == (603, {"several right options": 1})


def test_options_that_are_numbers_are_no_scores(tmp_path):
    rows = [{"question": "What is 1 - 1?", "options": {"A": 1, "B": 0}, "answer": "B"}]
    assert choices(load(jsonl(tmp_path, rows), CHOICE)) == [(("1", "0"), "B")]


@pytest.mark.parametrize("form", ["({}){}", "{}. {}", "{}) {}", "{} ) {}", "{}: {}"])
@pytest.mark.parametrize("label", ["B", "pear", None])
def test_an_empty_column_is_not_the_answer_and_options_lose_their_letters(tmp_path, form, label):
    options = [form.format("A", "nail"), form.format("B", "pear")]
    rows = [
        {"question": "Which is a fruit?", "options": options, "label": label or options[1], "answer": None}
    ]
    assert choices(load(jsonl(tmp_path, rows), CHOICE)) == [(("nail", "pear"), "B")]


def test_initials_are_no_letters(tmp_path):
    options = [("A. Smith", "B. Jones"), ("E. coli", "B. subtilis")]
    rows = [{"question": "Which?", "options": own, "answer": 0} for own in options]
    assert choices(load(jsonl(tmp_path, rows), CHOICE)) == [(own, "A") for own in options]


def test_answers_that_could_be_texts_or_columns_are_asked_about(tmp_path):
    rows = [("Which follows A?", "C", "D", "B", "A", "B"), ("Which is first?", "B", "C", "D", "A", "A")]
    path = save(tmp_path, "a.csv", as_csv(rows, ("question", *"ABCD", "answer")))
    with pytest.raises(UserError, match="`labels_are: texts` or `labels_are: letters`"):
        load(path, CHOICE)
    for reading, labels in {"texts": ["C", "D"], "letters": ["B", "A"]}.items():
        assert [example.label for example in load(path, CHOICE, labels_are=reading).examples] == labels


def test_numbers_that_could_count_from_0_or_from_1_are_asked_about(tmp_path):
    path = jsonl(tmp_path, [{"question": "Which?", "options": ["x", "y", "z"], "answer": n} for n in (1, 2)])
    with pytest.raises(UserError, match="as numbers from 0 and as numbers from 1"):
        load(path, CHOICE)
    assert [example.label for example in load(path, CHOICE, labels=[1, 2, 3]).examples] == ["A", "B"]


@pytest.mark.parametrize("none", [[], {"text": [], "answer_start": []}])
def test_a_question_without_an_answer_gets_the_reply_that_the_job_names(tmp_path, none):
    some = {"text": ["the mat"], "answer_start": [3]} if none else [{"text": "the mat"}]
    path = jsonl(tmp_path, [{"question": "Where?", "answers": some}, {"question": "Who?", "answers": none}])
    with pytest.raises(UserError, match=r"(?s)1 question with an empty list.*no_answer: unanswerable"):
        load(path, FREE)
    assert [e.answers for e in load(path, FREE, no_answer="nobody").examples] == [("the mat",), ("nobody",)]
    assert [e.answers for e in load(path, FREE, no_answer=False).examples] == [("the mat",)]


def test_an_empty_cell_means_no_answer_only_in_a_file_without_empty_lists(tmp_path):
    rows = [("Where?", "here"), ("Who?", ""), ("Why?", "[]")]
    for count, question in ((2, "Who?"), (3, "Why?")):
        data = load(
            save(tmp_path, "a.csv", as_csv(rows[:count], ("question", "answer"))), FREE, no_answer="none"
        )
        assert [(e.text, e.label) for e in data.examples] == [("Where?", "here"), (question, "none")]


def test_the_advised_stop_string_stands_in_no_answer(tmp_path):
    answers = ["Add.\n#### 2", "Add.\n#### 3", "Add.\n\nCheck.\n#### 4"]
    path = jsonl(tmp_path, [{"question": "How many?", "answer": answer} for answer in answers])
    assert 'such as "Q:"' in notes_of(load(path, Task(type="free-form", stop="\n\n", **KEYS)))


QUIZ = [(f"Find the sum of {n} and one.", 5, 7, n + 1, 9, "CADA"[n % 4]) for n in range(10, 16)]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (as_csv(QUIZ, None), "multiple-choice"),
        (as_csv(QUIZ, ("question", *"ABCD", "answer")), "multiple-choice"),
        (as_csv([(row[0], f"sum {row[3]}") for row in QUIZ], ("question", "answer")), "free-form"),
    ],
)
def test_a_file_of_questions_is_advised_its_type_of_task(tmp_path, content, kind):
    path = save(tmp_path, "a.csv", content)
    with pytest.raises(UserError, match=f"`type: {kind}`") as refusal:
        load(path)
    try:
        said = " ".join(describe(DataSpec(name=str(path)))["notes"])
    except UserError as error:
        said = str(error)
    assert f"`type: {kind}`" in said and "For example" not in said + str(refusal.value)
