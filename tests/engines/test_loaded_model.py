"""Every caller of a model gets checked answers."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from contrast_icl import GenerateRequest, Reply, Score, ScoreRequest, Task
from contrast_icl.core.errors import JobFailed, UserError
from contrast_icl.core.model import Model, ModelSpec
from contrast_icl.engines.loaded import LoadedModel
from contrast_icl.generation.judging import Judge

MODEL = Model(ModelSpec(name="mine"), "a:B", None, "float32", None, 0, None, None)
ASKED = [ScoreRequest("It was", (" bad", " good"))]


def loaded(**methods):
    return LoadedModel(MODEL, SimpleNamespace(**methods))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_judge_that_gives_no_numbers_is_an_error_of_either_kind(value):
    task = Task.model_validate("sentiment")
    engine = loaded(score=lambda requests: [Score((value, -1.0))] * len(requests))
    with pytest.raises(JobFailed, match="mine gave NaN scores"):
        Judge(MODEL, task).verdicts(engine, [("Fine.",)])
    classifier = loaded(classify=lambda rows: [[value, 0.5]])
    with pytest.raises(JobFailed, match="mine gave NaN scores"):
        Judge(MODEL, task, "classifier", task.labels).verdicts(classifier, [("Fine.",)])
    with pytest.raises(JobFailed, match="NaN embeddings"):
        loaded(embed=lambda texts: np.array([[value]])).embed(["a"])


def test_an_impossible_or_unreported_label_is_no_error():
    assert loaded(score=lambda _: [Score((-math.inf, None))]).score(ASKED) == [Score((-math.inf, None))]


@pytest.mark.parametrize("answers", [None, [], [(-1.0, -2.0)], [Score((-1.0,))], [Score((-1.0, -2.0))] * 2])
def test_scores_of_another_shape_are_refused(answers):
    with pytest.raises(UserError, match=r"one (Score|score) for each"):
        loaded(score=lambda _: answers).score(ASKED)


def test_replies_of_another_shape_and_a_missing_method_are_refused():
    asked = [GenerateRequest("It was", 3)]
    assert loaded(generate=lambda _: (Reply("a", "stop"),)).generate(asked) == [Reply("a", "stop")]
    with pytest.raises(UserError, match="one Reply for each"):
        loaded(generate=lambda _: ["a"]).generate(asked)
    with pytest.raises(UserError, match="no `generate`"):
        loaded(score=list).generate(asked)
