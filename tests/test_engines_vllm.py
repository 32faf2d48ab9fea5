"""How vLLM is started: its arguments anywhere, and its limits and recovery for real."""

import json
import os

import pytest
import torch
from tiny_models import END, by_ids, engine_for, flat, plain_scores, resolved, save_tiny

from contrast_icl import run
from contrast_icl.core.engine import GenerateRequest
from contrast_icl.core.errors import UserError
from contrast_icl.core.work import Hardware, Placement
from contrast_icl.engines.vllm_setup import llm_arguments, memory_share, prepare_environment

GPT2 = "openai-community/gpt2"


def arguments(gpus, **settings):
    return llm_arguments(resolved(GPT2, engine="vllm", **settings), Placement(None, gpus), False, "bfloat16")


def test_several_gpus_are_tensor_parallel_without_ray_workers():
    found = arguments(4)
    assert (found["tensor_parallel_size"], found["distributed_executor_backend"]) == (4, "mp")
    assert found["gpu_memory_utilization"] == 0.9
    assert "tensor_parallel_size" not in arguments(1)


@pytest.mark.parametrize("sharers", [2, 3, 4, 10, 50])
def test_models_that_share_a_gpu_leave_room_for_each_other(sharers):
    assert arguments(1 / sharers)["gpu_memory_utilization"] == memory_share(1 / sharers)
    assert 0.5 <= sharers * memory_share(1 / sharers) <= 0.9


def test_the_revision_is_pinned_and_the_job_has_the_last_word():
    found = arguments(1, window=512, options={"gpu_memory_utilization": 0.5})
    assert found["revision"] == found["tokenizer_revision"] == resolved(GPT2).revision
    assert (found["max_model_len"], found["gpu_memory_utilization"]) == (512, 0.5)


@pytest.mark.parametrize("role", ["evaluated", "judge"])
def test_a_model_that_speculates_is_refused_where_it_would_score(tmp_path, monkeypatch, role):
    monkeypatch.setattr("contrast_icl.jobs.local.local_hardware", lambda: Hardware(cpus=2, has_vllm=True))
    model = {"name": GPT2, "engine": "vllm", "options": {"speculative_config": {"method": "ngram"}}}
    overrides = [f"{'models' if role == 'evaluated' else 'counterfactuals.cd.model'}={json.dumps(model)}"]
    with pytest.raises(UserError, match="cannot score labels with `speculative_config`"):
        run("demo", tmp_path, overrides=[*overrides, "counterfactuals.cd.judge=null"], local=True)


def test_the_environment_keeps_vllm_on_loopback(monkeypatch):
    monkeypatch.setattr(os, "environ", {"VLLM_DP_SIZE": "2", "VLLM_HOST_IP": "inherited"})
    prepare_environment()
    assert (os.environ["VLLM_HOST_IP"], os.environ["VLLM_NO_USAGE_STATS"]) == ("127.0.0.1", "1")
    assert "VLLM_DP_SIZE" not in os.environ


@pytest.mark.vllm
def test_a_window_beyond_the_cache_and_running_out_of_memory(tmp_path, monkeypatch):
    shape = {"hidden_size": 128, "num_key_value_heads": 2, "max_position_embeddings": 131_072}
    reference = save_tiny(tmp_path, "llama", **shape, initializer_range=0.1)
    engine = engine_for(tmp_path, engine="vllm", options={"kv_cache_memory_bytes": 1 << 20})
    try:
        assert 512 < engine.window <= 1024  # A token takes 1 KB.
        with pytest.raises(UserError, match=f"window: {engine.window}"):
            engine.score([by_ids([1] * 2000, [2])])
        replies = engine.generate([GenerateRequest("a" * 2000, 1), GenerateRequest("a", 1)])
        assert [reply.tokens for reply in replies] == [0, 1]

        def exhausted(*_arguments, **_options):
            raise torch.OutOfMemoryError("CUDA out of memory")

        monkeypatch.setattr(engine._llm.llm_engine, "step", exhausted)
        requests = [by_ids([place % END for place in range(engine.window - 2)], [1], [2, 3])]
        assert flat(engine.score(requests)) == pytest.approx(plain_scores(reference, requests), abs=1e-3)
        assert engine.usage["out_of_memory_retries"] == 1
        assert engine._llm.llm_engine.vllm_config.scheduler_config.max_num_seqs == 128
    finally:
        engine.close()


@pytest.mark.vllm
def test_an_unknown_option_is_a_user_error():
    with pytest.raises(UserError, match="gpu_memory"):
        engine_for(GPT2, engine="vllm", options={"gpu_memory": 0.5})
