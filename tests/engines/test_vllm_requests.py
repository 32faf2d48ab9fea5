"""What real vLLM is asked, and that the ways to save its time change no score."""

import random
import time

import pytest
from tiny_models import END, by_ids, engine_for, flat, plain_greedy, plain_scores, save_tiny

from contrast_icl import GenerateRequest
from contrast_icl.engines.local import Lookup, TokenizedRequest
from contrast_icl.engines.vllm import internals
from contrast_icl.engines.vllm.scoring import Chain, chains
from contrast_icl.workers.model_thread import on_model_thread

SHAPES = {
    "llama": {"hidden_size": 128, "num_key_value_heads": 2, "initializer_range": 0.1},
    "gptj": {"hidden_size": 128, "rotary_dim": 16, "initializer_range": 0.1},
}


def test_a_row_too_wide_for_a_prompt_ends_its_request():
    prompt = (1, 2)
    rows = [((), (3, 4, 5)), ((3,), (6,)), ((3, 6), (7, 8)), ((4,), tuple(range(130)))]
    lookups = [Lookup(prompt, *row) for row in rows]
    wide = [Chain(3, (tuple(range(128)),)), Chain(3, ((128, 129),))]
    assert chains(lookups, 3) == [Chain(0, ((3, 4, 5), (6,), (7, 8))), *wide]
    assert chains(lookups, 2) == [Chain(0, ((3, 4, 5),)), Chain(1, ((6,), (7, 8))), *wide]
    assert [len(chain.rows) for chain in chains(lookups, 0)] == [1] * 5


@pytest.fixture(scope="module", params=SHAPES)
def loaded(request, tmp_path_factory):
    """The paper's architectures, as official vLLM runs them, with a cache so small that it evicts."""
    if request.param == "gptj" and internals.vllm_release() < (0, 35):
        pytest.skip("only later releases run GPT-J through transformers")
    folder = tmp_path_factory.mktemp("model")
    reference = save_tiny(folder, request.param, **SHAPES[request.param])
    options = {"kv_cache_memory_bytes": 1 << 20, "max_num_batched_tokens": 256}
    engine = engine_for(folder, engine="vllm", window=320, options=options)
    uses_transformers = engine._llm.llm_engine.model_config.using_transformers_backend()
    assert uses_transformers == (internals.vllm_release() >= (0, 35))
    yield engine, reference
    engine.close()


@pytest.mark.vllm
def test_a_continuation_of_any_length_is_one_request_after_a_cached_prefix(loaded):
    engine, reference = loaded
    requests = [
        by_ids([*range(130), query], range(30, 30 + length)) for query, length in enumerate((1, 2, 70))
    ]
    for _ in range(2):  # The second time, cached blocks cover the continuations too.
        before = engine.usage.copy()
        assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=2e-3)
    if internals.vllm_release() >= (0, 36):
        used = engine.usage - before
        assert (used["requests"], engine.run_metadata["path"]) == (3, "fast")
        assert used["tokens_computed"] < 130


@pytest.mark.vllm
def test_prompts_that_share_any_part_of_a_prefix_score_as_a_plain_pass(loaded):
    engine, reference = loaded
    draw = random.Random(0)
    prefixes = [draw.choices(range(END), k=260) for _ in range(4)]
    for _ in range(2):
        requests = [
            by_ids(
                [*draw.choice(prefixes)[: draw.choice((0, 31, 32, 33, 64, 200, 256))], draw.randrange(3)],
                *(draw.choices(range(3), k=draw.randint(1, 3)) for _ in range(2)),
            )
            for _ in range(12)
        ]
        assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=1e-3)


@pytest.mark.vllm
def test_the_schedulers_time_is_not_busy_time(loaded, monkeypatch):
    engine, _ = loaded
    scheduler = engine._llm.llm_engine.engine_core.engine_core.scheduler
    schedule = scheduler.schedule
    monkeypatch.setattr(scheduler, "schedule", lambda *arguments: time.sleep(0.5) or schedule(*arguments))
    before, started = engine.busy_seconds, time.perf_counter()
    engine.score([by_ids([1, 2], [3])])
    assert 0 < engine.busy_seconds - before < time.perf_counter() - started - 0.5


@pytest.mark.vllm
def test_calls_that_take_turns_share_passes_and_each_gets_its_own_answers(loaded):
    engine, reference = loaded
    prompts = [(*range(100), last) for last in range(3)]
    requests = [GenerateRequest("", 5, ids=prompt) for prompt in prompts]
    writing = engine._generate([TokenizedRequest(request, request.ids) for request in requests])
    next(writing)
    scored = [by_ids(prompts[0], [4, 5], [6])]
    assert flat(engine.score(scored)) == pytest.approx(plain_scores(reference, scored), abs=1e-3)
    expected = [engine.tokenizer.decode(plain_greedy(reference, prompt, 5)) for prompt in prompts]
    written = [reply.text for reply in on_model_thread(lambda: writing)]
    assert written == [text.rstrip("\ufffd") for text in expected]  # vLLM holds back half a character.
