"""Exact match and token F1, against SQuAD's definition written out plainly."""

import string

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contrast_icl.tasks.grading import grade
from contrast_icl.tasks.metrics import LABEL_METRICS
from contrast_icl.tasks.task import Task

WORDS = ["the", "A", "an", "cat", "Cat.", "cat's", "dog", "(dog)", "hot-dog", "café", "then", "-", "x1"]
TEXTS = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)


def words(text):
    bare = "".join(sign for sign in text.lower() if sign not in string.punctuation)
    final_a = ["a"] if bare.split()[-1:] == ["a"] else []  # Where we depart from SQuAD.
    return [word for word in bare.split() if word not in ("a", "an", "the")] + final_a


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
        ("**7**", "-7", False),
        ("**25**", "2.5", False),
        ("15 kg", "1.5 kg", False),
        ("1/2", "12", False),
        ("1/2", "-1/2", False),
        ("<42", "42", False),
        ("**18.00**", "18", True),
        ("Vitamin", "Vitamin A", False),
        ("2", "2a", False),
        ("f(x)", "f'(x)", False),
        ('5"', "5'", False),
        ('"5"', "'5'", True),
        ("5%", "5\u2030", False),
        ("C#", "C++", False),
        ("C", "C++", False),
        ("O-", "O+", False),
        ("O-.", "O", False),
        ("x<3", "x>3", False),
        ("x < 3", "x<3", True),
        ("x - y", "x + y", False),
        ("2^3", "23", False),
        ("1 2", "12", False),
        ("3:15", "315", False),
        ("(1, 2)", "[1, 2]", False),
        ("$5", "\u20ac5", False),
        ("50%", "50", True),
        ("\\boxed{\\frac{1}{2}}", "1/2", True),
        ("U.S.A.", "USA", True),
        ("\u5317\u4eac\u3002", "\u5317\u4eac", True),
        ("\u0926\u093f\u0932\u094d\u0932\u0940\u0964", "\u0926\u093f\u0932\u094d\u0932\u0940", True),
        ("\u00abParis\u00bb", "Paris", True),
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


NUMBERS = st.decimals(-(10**6), 10**6, places=2).filter(bool).map(lambda number: f"{number.normalize():f}")
SMALL = st.integers(1, 99)
VALUES = st.one_of(
    NUMBERS,
    NUMBERS.map("{} kg".format),
    st.builds("{}{}/{}".format, st.sampled_from(["", "-"]), SMALL, SMALL),
    st.builds("x {} {}".format, st.sampled_from(["<", ">", "<=", "=", "!=", "+", "-", "/", "^"]), SMALL),
    st.sampled_from(
        ["C", "C#", "C++", "O+", "O-", "A", "AB-", "Paris", "New York", "York", "Stra\u00dfe", "\u5317\u4eac"]
    ),
)
MARKUP = [
    "{}",
    "**{}**",
    "*{}*",
    "__{}__",
    "`{}`",
    '"{}"',
    "\u201c{}\u201d",
    "\u00ab{}\u00bb",
    "<b>{}</b>",
    "\\boxed{{{}}}",
    "${}$",
    "({})",
]


@st.composite
def dressed(draw, value):
    """The value in another case and spacing, inside markup."""
    text = draw(st.sampled_from([str, str.upper, str.lower]))(value)
    text = text.replace(" ", draw(st.sampled_from(["", " ", "  ", "\u00a0"])))
    text = draw(st.sampled_from(MARKUP)).format(text) + draw(st.sampled_from(["", ".", "\u3002"]))
    return draw(st.sampled_from(["", " ", "\n"])) + text + draw(st.sampled_from(["", " \n"]))


@settings(max_examples=500)
@given(VALUES, st.data())
def test_markup_case_and_spacing_never_change_a_grade(value, data):
    assert grade(data.draw(dressed(value)), [data.draw(dressed(value))]) == (True, 1)


@settings(max_examples=500)
@given(st.lists(VALUES, min_size=2, max_size=2, unique=True), st.data())
def test_another_value_is_always_wrong(values, data):
    exact, f1 = grade(data.draw(dressed(values[0])), [data.draw(dressed(values[1]))])
    assert not exact and f1 < 1


@settings(max_examples=300)
@given(VALUES.filter(lambda value: any(map(str.isdigit, value))), st.data())
def test_a_lost_sign_or_point_is_always_wrong(value, data):
    for sign in set(value) & set("-./<>=!^+"):
        assert not grade(data.draw(dressed(value.replace(sign, ""))), [value])[0]


@given(st.text(min_size=1).filter(str.strip), st.text(min_size=1).filter(str.strip), st.booleans())
def test_any_text_gets_a_grade_and_matches_itself(prediction, answer, strict):
    assert 0 <= grade(prediction, [answer], strict)[1] <= 1
    assert grade(answer, [prediction, answer], strict) == (True, 1)


@pytest.mark.parametrize(
    ("pattern", "expected"), [(None, "It is 4. So 12."), (r"\d+", "4"), (r"So (\d+)", "12"), ("x", None)]
)
def test_a_pattern_picks_the_answer(pattern, expected):
    task = Task(type="free-form", fields=("q",), template="{q} {label}", pattern=pattern)
    assert task.kind.extract(" It is 4. So 12. ") == expected


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"(\d+)", "It is -1,200.5 m", "-1,200.5"),
        (r"(\d+)", "1/2", "1/2"),
        (r"(\d+)", "So \\frac{1}{3}.", "\\frac{1}{3}"),
        (r"(\d+)", "1 3/4 cups", "1 3/4"),
        (r"(\d+)", "At 3:45.", "3:45"),
        (r"(\d+)", "2^10", "2^10"),
        (r"(\d+)", "1e5", "1e5"),
        (r"(\d+)/10", "7/10", "7"),
        (r"(\d+)$", "1914-18", "18"),
    ],
)
def test_a_pattern_splits_a_number_only_where_it_says_so(pattern, text, expected):
    assert (
        Task(type="free-form", fields=("q",), template="{q} {label}", pattern=pattern).kind.extract(text)
        == expected
    )


def test_a_metric_on_another_scale_is_refused(monkeypatch):
    monkeypatch.setitem(LABEL_METRICS, "correlation", lambda truth, said: -0.5)
    row = {"label": "Negative", "prediction": "Positive", "logprobs": [-2.0, -1.0], "scored_by": "logprobs"}
    kind = Task.model_validate("sentiment").kind
    with pytest.raises(ValueError, match=r"correlation gave -0\.5"):
        kind.measure(pa.Table.from_pylist([row], kind.schema))
