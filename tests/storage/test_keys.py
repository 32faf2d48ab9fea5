"""The keys of stored results: what changes one, and what does not."""

import pytest
from small_jobs import run
from tokenizer_samples import GPT2
from transformers import AutoTokenizer

from contrast_icl import Example, SelectorOptions, Task
from contrast_icl.core.hashing import digest
from contrast_icl.core.settings import key_values
from contrast_icl.evaluation.fitting import Fitter
from contrast_icl.generation.spec import Decoding
from contrast_icl.storage.keys import VERSIONS
from contrast_icl.tokenization.tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("without_figures")


def computed(output):
    return [output.run["stages"][stage]["rows_computed"] for stage in ("select", "evaluate")]


@pytest.mark.parametrize(("kind", "expected"), [("predictions", [0, 40]), ("selections", [40, 40])])
def test_raising_a_version_computes_again_what_depends_on_it(tmp_path, monkeypatch, kind, expected):
    run(tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(VERSIONS, kind, VERSIONS[kind] + 1)
        assert computed(run(tmp_path)) == expected
    assert computed(run(tmp_path)) == [0, 0]


@pytest.mark.parametrize(
    ("kind", "required", "name", "value"),
    [
        (Task, {"template": "{text} {label}", "labels": ["a", "b"]}, "separator", "\n"),
        (Decoding, {}, "top_p", 0.5),
        (SelectorOptions, {}, "reverse", True),
    ],
)
def test_a_key_follows_the_values_and_not_the_defaults(monkeypatch, kind, required, name, value):
    old = getattr(kind(**required), name)
    keys = [digest(kind(**required)), digest(kind(**required, **{name: value}))]
    try:
        with monkeypatch.context() as patch:
            patch.setattr(kind.model_fields[name], "default", value)
            kind.model_rebuild(force=True)
            assert getattr(kind(**required), name) == value
            assert [digest(kind(**required, **{name: old})), digest(kind(**required))] == keys
    finally:
        kind.model_rebuild(force=True)
    assert keys[0] != keys[1]


def test_a_users_options_keep_the_keys_of_format_1():
    class Options(SelectorOptions):
        reverse: bool = True
        size: int = 3

    assert key_values(Options()) == {}
    assert key_values(Options(reverse=False, size=4)) == {"reverse": False, "size": 4}


def test_prompts_change_only_with_their_version():
    demos = [
        Example(f"d{n}", (f"Film {n} was long. It went on<br />and on. " * n,), "Positive") for n in (1, 4, 9)
    ]
    fitter = Fitter(Task.model_validate("sentiment"), Tokenizer(AutoTokenizer.from_pretrained(GPT2)), 120)
    policies = ("drop", "shorten", "cut-left", "cut-right")
    fits = [fitter.fit(demos, [0, 1, 2], Example("q", ("Fine.",), ""), policy) for policy in policies]
    found = digest([(fitted.prompt, fitted.ids.prompt, fitted.ids.continuations) for fitted in fits])
    assert (VERSIONS["predictions"], found) == (1, "9dce5cf86944f77eedf42406"), (
        "If prompts are meant to change, raise `predictions` and `calibrations` in keys.py, and pin here."
    )
