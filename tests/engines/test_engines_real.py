"""Both engines with real models, against a plain float32 forward pass of each whole prompt."""

import json
from dataclasses import replace
from functools import cache

import pytest
from tiny_models import DEVICE, by_ids, engine_for, flat, plain_greedy, plain_logprob, reference_model
from transformers import AutoTokenizer

from contrast_icl.core.engine import GenerateRequest, Reply, ScoreRequest
from contrast_icl.core.errors import UserError

pytestmark = pytest.mark.heavy

GPT2, LLAMA = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 160
DEMONSTRATIONS = (
    "Sentence: A warm, funny film, and the cast is a joy from first to last.\nSentiment: Positive\n\n"
    "Sentence: Two hours that I will never get back, with not one good line.\nSentiment: Negative\n\n"
)
PROMPTS = [f"{DEMONSTRATIONS}Sentence: {text}\nSentiment:" for text in ("it 's dull .", "it 's a triumph .")]
LABELS = (" Negative", " Not quite unwatchable", " Not bad")
COUNTING = "one, two, three, four, five, six, one, two,"


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((name, engine), id=f"{engine}-{name.split('/')[1]}", marks=marks)
        for engine, marks in (("transformers", ()), ("vllm", pytest.mark.vllm))
        for name in (GPT2, LLAMA)
    ],
)
def engine(request):
    name, kind = request.param
    options = {"kv_cache_memory_bytes": 256 << 20} if kind == "vllm" else {}
    loaded = engine_for(name, engine=kind, window=WINDOW, options=options)
    yield loaded
    loaded.close()


@cache
def expected(name):
    """Scores and greedy text, tokenised and computed with none of our code."""
    network, tokenizer = reference_model(name), AutoTokenizer.from_pretrained(name)
    scores = []
    for prompt in PROMPTS:
        ids = tokenizer.encode(prompt)
        scores += [plain_logprob(network, ids, tokenizer.encode(prompt + a)[len(ids) :]) for a in LABELS]
    written = plain_greedy(network, tokenizer.encode(COUNTING), 6, tokenizer.eos_token_id)
    return scores, tokenizer.decode(written)


def test_labels_of_one_and_several_tokens_match_the_plain_pass(engine):
    assert [len(engine.tokenizer.encode(label)) > 1 for label in LABELS] == [False, True, True]
    requests = [ScoreRequest(prompt, LABELS) for prompt in PROMPTS]
    for _ in range(2):  # Cold, and then from the cache.
        assert flat(engine.score(requests)) == pytest.approx(expected(engine.model.spec.name)[0], abs=1e-3)
    if engine.model.spec.engine == "transformers":  # test_vllm_requests.py has vLLM's path, by release.
        assert engine.run_metadata["path"] == "fast"
    assert engine.run_metadata["device"] == DEVICE


def test_a_shared_prefix_is_computed_once_and_a_full_window_is_taken(engine):
    prefix, before = range(1000, 1000 + WINDOW - 2), engine.usage.copy()
    scores = engine.score([by_ids([*prefix, query], [7], [8]) for query in (1, 2, 3, 3)])
    used = engine.usage - before
    assert used["tokens_submitted"] == 4 * (WINDOW - 1)
    assert WINDOW <= used["tokens_computed"] < WINDOW + 2 * 32
    assert scores[1] != scores[2] == scores[3]


def test_an_empty_prompt_starts_a_document(engine):
    start = engine.tokenizer.pretrained.bos_token_id
    assert flat(engine.score([by_ids([], [500])])) == pytest.approx(
        flat(engine.score([by_ids([start], [500])]))
    )


def test_more_labels_than_one_vllm_request_takes(engine):
    (many,), (few,) = (
        engine.score([by_ids([500, 501], *([t] for t in ts))]) for ts in (range(200), (3, 199))
    )
    assert (many.logprobs[3], many.logprobs[199]) == pytest.approx(few.logprobs, abs=1e-3)


def test_greedy_text_stop_strings_and_an_oversize_request(engine):
    text = expected(engine.model.spec.name)[1]
    stop = text[4:8]  # Starts inside one token and ends inside another.
    asks = [GenerateRequest(COUNTING, 6), GenerateRequest("word " * WINDOW, 1)]
    whole, oversize, stopped = engine.generate([*asks, GenerateRequest(COUNTING, 6, stop=("zzz", stop))])
    assert whole == Reply(text, "length", 6)
    assert oversize == Reply("", "too_long")
    assert (stopped.text, stopped.finish) == (text[: text.index(stop)], "stop")
    assert stopped.tokens < 6


@pytest.mark.parametrize("opened", ["", "<think>"], ids=["by the model", "by the prompt"])
def test_stop_strings_apply_only_after_reasoning(engine, opened):
    thought = "<think>one, two</think>three, four\n"
    ask = GenerateRequest(thought * 5 + opened, 16)
    whole, stopped = engine.generate([ask, replace(ask, stop=(",",))])
    assert (opened + whole.text).startswith(thought)
    assert (opened + stopped.text, stopped.finish) == ("<think>one, two</think>three", "stop")


def test_sampling_is_seeded_per_request(engine):
    asks = [GenerateRequest("The film was", 4, temperature=1.0, top_p=0.95, seed=2**63 + s) for s in range(3)]
    together = engine.generate(asks)
    assert engine.generate(asks[1:2]) == together[1:2]
    assert len({reply.text for reply in together}) == 3


def test_a_chat_reply_ends_at_the_end_of_the_turn(engine):
    ask = GenerateRequest(({"role": "user", "content": "What is the capital of France?"},), 30)
    if engine.model.spec.name == GPT2:
        with pytest.raises(UserError, match="no chat template"):
            engine.generate([ask])
        return
    (reply,) = engine.generate([ask])
    assert "Paris" in reply.text and "<|" not in reply.text
    assert reply.finish == "stop"
    if engine.structured_output:
        schema = {"properties": {"city": {"enum": ["Rome", "Oslo"]}}, "required": ["city"], "type": "object"}
        (reply,) = engine.generate([replace(ask, json_schema=schema | {"additionalProperties": False})])
        assert json.loads(reply.text)["city"] in ("Rome", "Oslo")
