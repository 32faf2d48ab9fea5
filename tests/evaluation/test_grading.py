"""Exact match and token F1, against SQuAD's definition written out plainly."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from contrast_icl.core.task import Task
from contrast_icl.evaluation.grading import grade

WORDS = ["the", "A", "an", "cat", "Cat.", "cat's", "dog", "(dog)", "hot-dog", "café", "then", "-", "x1"]
TEXTS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)


def words(text):
    bare = "".join(sign for sign in text.lower() if sign not in string.punctuation)
    return [word for word in bare.split() if word not in ("a", "an", "the")]


def plain_f1(said, right):
    same = sum(min(said.count(word), right.count(word)) for word in set(said))
    return same and 2 / (len(said) / same + len(right) / same)


@given(TEXTS, st.lists(TEXTS.filter(words), min_size=1, max_size=3))
def test_grades_are_squads(prediction, answers):
    exact = any(words(answer) == words(prediction) for answer in answers)
    f1 = max(plain_f1(words(prediction), words(answer)) for answer in answers)
    assert grade(prediction, answers) == (exact, pytest.approx(f1))


@pytest.mark.parametrize(
    ("prediction", "answer", "is_right"),
    [
        ("-5", "5", False),
        ("1.5", "15", False),
        ("$1,000.00", "1000", True),
        ("a.", "A", True),
        ("the", "A", False),
        ("!", "?", False),
        ("?", "?", True),
    ],
)
def test_numbers_and_signs_that_squad_would_confuse(prediction, answer, is_right):
    exact, f1 = grade(prediction, [answer])
    assert (exact, f1 == 1) == (is_right, is_right)


@pytest.mark.parametrize(
    ("prediction", "answer"),
    [
        ("it's here", "it\u2019s here"),
        ("Emma", "\u201cEmma\u201d"),
        ("1914-18", "1914\u201318"),
        ("caf\u00e9", "cafe\u0301"),
        ("-7", "\u22127"),
        ("12.5", "\uff11\uff12\uff0e\uff15"),
        ("1234.5", "1.2345E+03"),
    ],
)
def test_an_answer_is_right_however_an_editor_saved_it(prediction, answer):
    assert grade(prediction, [answer]) == grade(answer, [prediction]) == (True, 1)
    assert not grade(prediction, [answer], strict=True)[0]
    assert not grade(prediction + "1", [answer])[0]


@given(st.text(min_size=1).filter(str.strip), st.text(min_size=1).filter(str.strip), st.booleans())
def test_any_text_gets_a_grade_and_matches_itself(prediction, answer, strict):
    assert 0 <= grade(prediction, [answer], strict)[1] <= 1
    assert grade(answer, [prediction, answer], strict) == (True, 1)


@pytest.mark.parametrize(
    ("pattern", "expected"), [(None, "It is 4. So 12."), (r"\d+", "4"), (r"So (\d+)", "12"), ("x", None)]
)
def test_a_pattern_picks_the_answer(pattern, expected):
    task = Task(type="free-form", fields=("q",), template="{q} {label}", pattern=pattern)
    assert task.extract(" It is 4. So 12. ") == expected
