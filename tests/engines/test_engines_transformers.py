"""The transformers engine on tiny random models, against the plain forward pass."""

import random
from collections import Counter
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import DEVICE, END, WINDOW, by_ids, engine_for, flat, plain_greedy, plain_scores, save_tiny

from contrast_icl.core.engine import GenerateRequest, Reply, ScoreRequest
from contrast_icl.core.errors import UserError
from contrast_icl.engines.transformers import packed
from contrast_icl.engines.transformers.architectures import PACKABLE
from contrast_icl.engines.transformers.drafts import draft

pytestmark = pytest.mark.heavy

GROUPED = {"num_key_value_heads": 2}
SLIDING = GROUPED | {"sliding_window": 7}
MIXED = SLIDING | {"layer_types": ["sliding_attention", "full_attention"], "head_dim": 16}
SETTINGS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gptj": {"rotary_dim": 4},
    "gpt_neox": {},
    "phi": {},
    "mistral": SLIDING,
    "mixtral": SLIDING | {"num_local_experts": 3},
    "phi3": SLIDING,
    "qwen2": MIXED | {"use_sliding_window": True},
    "qwen3": MIXED | {"use_sliding_window": True},
    "qwen3_moe": SLIDING
    | {"use_sliding_window": True, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gemma": GROUPED | {"head_dim": 16},
    "gemma3_text": MIXED,
    "smollm3": MIXED | {"use_sliding_window": True, "no_rope_layer_interval": 2},
    "granite": GROUPED | {"attention_multiplier": 0.2, "logits_scaling": 2.0},
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [3.0] * 4,
    "original_max_position_embeddings": 64,
}


def tiny(folder, model_type, **config):
    reference = save_tiny(folder, model_type, **config)
    return engine_for(folder, tokenizer=str(folder / "tokenizer")), reference


@pytest.fixture(scope="module")
def llama_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return folder, save_tiny(folder, "llama", **GROUPED)


@pytest.fixture
def llama(llama_folder):
    return engine_for(llama_folder[0]), llama_folder[1]


def branching_requests():
    """Two prefixes, one longer than a block, with queries and labels of one to three tokens."""
    rng = random.Random(0)

    def tokens(count):
        return [rng.randrange(END) for _ in range(count)]

    long = tokens(300)
    prompts = [prefix + tokens(rng.randrange(1, 40)) for prefix in (long, long[:20]) for _ in range(3)]
    return [by_ids(prompt, [5], [7, 8, 9], [7, 3]) for prompt in [*prompts, long[:1]]]


def greedy_texts(engine, reference, requests):
    ids = [engine.tokenizer.prompt_ids(request.prompt) for request in requests]
    written = [plain_greedy(reference, i, r.max_tokens) for i, r in zip(ids, requests, strict=True)]
    return [engine.tokenizer.decode(tokens) for tokens in written]


def check_against_plain(engine, reference):
    requests = branching_requests()
    assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=1e-3)
    asks = [GenerateRequest("A shared start. " + end, 6) for end in ("One", "Another")]
    assert [reply.text for reply in engine.generate(asks)] == greedy_texts(engine, reference, asks)


@pytest.mark.parametrize("model_type", sorted(PACKABLE))
def test_every_listed_architecture_is_exact_on_the_fast_path(tmp_path, model_type):
    engine, reference = tiny(tmp_path, model_type, **SETTINGS.get(model_type, GROUPED))
    assert engine.run_metadata["path"] == "fast"
    check_against_plain(engine, reference)


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("bloom", {}),
        ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3}),
        ("mamba", {"state_size": 4}),
        ("gemma2", MIXED | {"attn_logit_softcapping": 0.5}),
        ("llama", GROUPED | {"rope_parameters": LONGROPE}),
    ],
)
def test_other_models_are_exact_on_the_plain_path(tmp_path, model_type, config):
    engine, reference = tiny(tmp_path, model_type, **config)
    assert engine.run_metadata["path"] == "plain"
    check_against_plain(engine, reference)


@pytest.mark.parametrize("fault", [lambda rows: rows * 0, lambda rows: rows.no_such_method()])
def test_a_model_that_fails_the_probe_takes_the_plain_path(tmp_path, monkeypatch, fault):
    spread = packed._spread
    monkeypatch.setattr(packed, "_spread", lambda rows: fault(spread(rows)))
    engine, reference = tiny(tmp_path, "gptj", rotary_dim=4)
    assert engine.run_metadata["path"] == "plain"
    check_against_plain(engine, reference)


def test_any_tree_is_exact_and_each_of_its_tokens_is_computed_once(llama):
    engine, reference = llama
    sequences = st.lists(st.integers(0, 2), min_size=1, max_size=14)
    labels = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=3), min_size=1, max_size=2)

    @settings(max_examples=40)
    @given(st.lists(st.tuples(sequences, labels), min_size=1, max_size=6), st.integers(1, 9))
    def check(rows, block_size):  # One engine throughout, so each call starts from what the last one left.
        engine._scorer._block_size, engine._batch_size.size = block_size, 16
        requests, before = [by_ids(prompt, *labels) for prompt, labels in rows], engine.usage.copy()
        assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=1e-3)
        fed = [prompt + label[:-1] for prompt, labels in rows for label in labels]
        nodes = {tuple(ids[: end + 1]) for ids in fed for end in range(len(ids))}
        assert (engine.usage - before)["tokens_computed"] <= len(nodes)

    check()


def test_a_prefix_is_computed_once_across_queries_duplicates_and_calls(llama):
    engine, _ = llama
    prefix = list(range(200))
    engine.score([by_ids([*prefix, query, 1], [2], [3]) for query in (10, 11, 12, 12)])
    assert engine.usage == {"tokens_submitted": 4 * 202, "tokens_computed": 200 + 3 * 2}
    engine.score([by_ids([*prefix, 13, 1], [2], [3])])
    assert engine.usage["tokens_computed"] == 200 + 4 * 2


def test_scoring_takes_a_full_window_and_refuses_more(llama):
    engine, reference = llama
    full = [by_ids([i % 200 for i in range(WINDOW - 2)], [1, 2])]
    assert flat(engine.score(full)) == pytest.approx(plain_scores(reference, full), abs=1e-3)
    with pytest.raises(UserError, match=f"{WINDOW + 1} tokens.*window of {WINDOW}"):
        engine.score([by_ids([1] * WINDOW, [1])])


def test_empty_input(llama):
    engine, reference = llama
    assert engine.score([]) == engine.generate([]) == []
    expected = plain_scores(reference, [by_ids([END], engine.tokenizer.encode("ab"))])
    assert flat(engine.score([ScoreRequest("", ("ab",))])) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(UserError, match="continuations"):
        engine.score([by_ids([1], [])])


def mixed_asks():
    prompts = [start * 9 + str(i) * i for start in ("tick tock ", "ding dong ") for i in range(4)]
    return [GenerateRequest(prompt, 12 + 5 * i) for i, prompt in enumerate([*prompts, prompts[0], "x"])]


@pytest.mark.parametrize(
    "sizes", [{}, {"group": 60, "sequences": 3, "block": 7, "free_tokens": 99}, {"cache_bytes": 1}]
)
def test_greedy_replies_are_those_of_the_plain_pass(llama, sizes):
    engine, reference = llama
    engine.sizes = replace(engine.sizes, **sizes)
    asks = [*mixed_asks(), GenerateRequest(({"role": "user", "content": "Hello"},), 9)]
    expected = greedy_texts(engine, reference, asks)
    for _ in range(2):  # The second call starts from the first one's caches.
        assert [reply.text for reply in engine.generate(asks)] == expected


@pytest.mark.parametrize("right", [0, 2, 99])
def test_drafts_right_or_wrong_never_change_a_reply(llama, monkeypatch, right):
    engine, reference = llama
    asks = mixed_asks()[:4]
    prompts = [engine.tokenizer.prompt_ids(ask.prompt) for ask in asks]
    wholes = [(*ids, *plain_greedy(reference, ids, 40)) for ids in prompts]

    def guess(ids, _boldness, limit):
        rest = next(whole for whole in wholes if whole[: len(ids)] == ids)[len(ids) :][: min(limit, 4)]
        return [token if place < right else (token + 1) % END for place, token in enumerate(rest)]

    monkeypatch.setattr("contrast_icl.engines.transformers.decoding.draft", guess)
    assert [reply.text for reply in engine.generate(asks)] == greedy_texts(engine, reference, asks)
    assert engine.usage["draft_tokens"] > 0
    assert (engine.usage["draft_tokens_accepted"] > 0) == (right > 0)


def test_a_draft_continues_the_longest_match():
    ids = [1, 2, 3, 4, 5, 6, 9, 3, 7, 1, 2, 3]
    assert draft(ids, 1, 10) == [4, 5]
    assert draft(ids, 10, 3) == [4, 5, 6]
    assert draft([*ids, 9], 10, 3) == draft([1], 10, 3) == draft(ids, 10, 0) == []


def test_generation_computes_a_prefix_once_across_requests_and_calls(llama):
    engine, _ = llama
    prefixes = ["a" * 100, "b" * 100]
    replies = engine.generate([GenerateRequest(prefix + end, 3) for prefix in prefixes for end in "xyz"])
    assert engine.usage["tokens_submitted"] == 6 * 101
    assert engine.usage["tokens_computed"] == 2 * 100 + 6
    assert engine.usage["tokens_generated"] == sum(reply.tokens for reply in replies) > 0
    engine.generate([GenerateRequest(prefixes[0] + "w", 3)])
    assert engine.usage["tokens_computed"] == 2 * 100 + 7


def test_sampling_depends_on_the_seed_and_not_on_the_batch(llama):
    engine, _ = llama
    asks = [GenerateRequest("tick tock " * 3, 12, temperature=0.9, top_p=0.9, seed=seed) for seed in range(5)]
    together = engine.generate([*asks, *mixed_asks()])[:5]
    assert together == [engine.generate([ask])[0] for ask in asks]
    assert len({reply.text for reply in together}) == 5


def test_sampling_follows_the_tempered_nucleus(llama):
    engine, reference = llama
    with torch.inference_mode():
        logits = reference(torch.tensor([engine.tokenizer.prompt_ids("ab")])).logits[0, -1]
    weights, order = (logits / 0.5).softmax(-1).sort(descending=True)
    kept = weights.cumsum(0) - weights < 0.7
    expected = Counter()
    for token, share in zip(
        order[kept].tolist(), (weights[kept] / weights[kept].sum()).tolist(), strict=True
    ):
        expected[engine.tokenizer.decode([token])] += share
    replies = engine.generate([GenerateRequest("ab", 1, 0.5, 0.7, seed) for seed in range(1000)])
    shares = {text: count / 1000 for text, count in Counter(reply.text for reply in replies).items()}
    assert len(expected) > 1
    assert shares == pytest.approx(dict(expected), abs=0.05)


def test_an_oversize_request_fails_alone(llama):
    engine, _ = llama
    over, exact = engine.generate([GenerateRequest("a" * (WINDOW - 2), count) for count in (3, 2)])
    assert over == Reply("", "too_long")
    assert (exact.finish, exact.tokens) == ("length", 2)


def run_out_of_memory(monkeypatch, when):
    """Fails in the last layer, when the cache is half written."""
    attend = packed.Block.attend

    def failing(block, layer, *arguments):
        if layer == 1 and when(packed._PASS.get().size):
            raise torch.OutOfMemoryError("CUDA out of memory")
        return attend(block, layer, *arguments)

    monkeypatch.setattr(packed.Block, "attend", failing)


def test_out_of_memory_retries_with_a_smaller_batch(llama, monkeypatch):
    engine, reference = llama
    engine.score(branching_requests()[:1])
    run_out_of_memory(monkeypatch, lambda tokens: tokens > 40)
    check_against_plain(engine, reference)
    halvings = 8 if DEVICE == "cuda" else 6  # From 8,192 or 2,048 tokens to 32.
    assert engine.usage["out_of_memory_retries"] == halvings


def test_replies_go_on_from_where_memory_ran_out(llama, monkeypatch):
    engine, _ = llama
    asks = [replace(ask, temperature=1.0, seed=seed) for seed, ask in enumerate(mixed_asks())]
    expected, passes = engine.generate(asks), iter(range(10_000))
    run_out_of_memory(monkeypatch, lambda _: next(passes) in (5, 11))
    assert engine.generate(asks) == expected
    assert engine.usage["out_of_memory_retries"] == 2


def test_out_of_memory_at_any_size_names_the_mend(llama, monkeypatch):
    run_out_of_memory(monkeypatch, lambda _: True)
    with pytest.raises(MemoryError, match="Lower the model's `window`"):
        llama[0].score([by_ids([1, 2], [3])])


def test_half_precision_takes_the_fast_path_and_stays_close(llama_folder):
    folder, reference = llama_folder
    engine, requests = engine_for(folder, dtype="float16"), branching_requests()
    assert engine.run_metadata == {"device": DEVICE, "dtype": "float16", "path": "fast"}
    assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=0.1)


def test_missing_weights_are_a_user_error(tmp_path):
    save_tiny(tmp_path, "gpt2")
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(UserError, match="Cannot load"):
        engine_for(tmp_path)
