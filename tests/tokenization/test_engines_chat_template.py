"""A chat template gets the model's arguments, and a date that does not change."""

import pytest
from pydantic import ValidationError
from tiny_models import engine_for, resolved, save_tiny
from transformers import AutoTokenizer

from contrast_icl.core.engine import GenerateRequest
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines.openai.request_format import RequestFormat
from contrast_icl.tokenization.tokenizer import load_tokenizer

TEMPLATE = (
    '{% if date_string is not defined %}{% set date_string = strftime_now("%d %b %Y") %}{% endif %}'
    "{{ date_string }}|{{ strftime_now('%A %Y-%m-%d') }}|{{ messages[0].content }}|"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
)
MESSAGES = ({"role": "user", "content": "Hi"},)
NO_THINKING = {"enable_thinking": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dated")
    save_tiny(folder, "gpt2")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("kwargs", "text"),
    [
        ({"enable_thinking": True}, "26 Jul 2024|Friday 2024-07-26|Hi|<think></think>"),
        ({}, "26 Jul 2024|Friday 2024-07-26|Hi|<think></think>"),
        (NO_THINKING, "26 Jul 2024|Friday 2024-07-26|Hi|<think></think>"),
        ({"date_string": "01 Mar 2025"}, "01 Mar 2025|Saturday 2025-03-01|Hi|<think></think>"),
        ({"date_string": "2025-03-01"}, "2025-03-01|Saturday 2025-03-01|Hi|<think></think>"),
    ],
)
def test_a_scored_prompt_has_the_arguments_and_a_fixed_date(folder, kwargs, text):
    tokenizer = load_tokenizer(resolved(folder, chat_template_kwargs=kwargs))
    assert (
        tokenizer.decode(
            tokenizer.chat_scoring_ids(MESSAGES[:1], [MESSAGES[0]["content"]], ["a", "b"])[1].prompt
        )
        == text
    )


def test_generation_follows_the_arguments(folder):
    engine = engine_for(folder, chat_template_kwargs=NO_THINKING)
    plain = "26 Jul 2024|Friday 2024-07-26|Hi|"
    prompts = [MESSAGES, plain + "<think></think>", plain]
    chat, same, other = engine.generate([GenerateRequest(prompt, 12) for prompt in prompts])
    assert chat == same != other


def test_a_chat_server_gets_the_arguments_only_when_they_are_set():
    def body(**settings):
        spec = ModelSpec(name="served", engine="openai", **settings)
        return RequestFormat(spec).body(GenerateRequest("Hi", 4), scoring=True)

    assert body(chat_template_kwargs=NO_THINKING) == body() | {"chat_template_kwargs": NO_THINKING}
    assert "chat_template_kwargs" not in body()
    assert "chat_template_kwargs" not in body(chat_template_kwargs=NO_THINKING, api="completions")


def test_the_arguments_rename_results_only_when_they_are_set(folder):
    plain = resolved(folder).identity
    assert set(plain) == {"name", "engine", "revision", "dtype", "window", "tokenizer", "options", "api"}
    assert resolved(folder, chat_template_kwargs=NO_THINKING).identity != plain


@pytest.mark.parametrize("kwargs", [{"tokenize": True}, {"date_string": "today"}, {"date_string": 2024}])
def test_arguments_that_cannot_be_passed_are_refused(kwargs):
    with pytest.raises(ValidationError, match=f"`{next(iter(kwargs))}`"):
        ModelSpec(name="any", chat_template_kwargs=kwargs)
