"""The OpenAI engine against vLLM's own server, checked against plain transformers."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from local_cluster import kill_tree
from served import KEY, engine_at

import contrast_icl
from contrast_icl.core.engine import GenerateRequest, Reply, ScoreRequest
from contrast_icl.core.errors import UserError
from contrast_icl.core.hashing import digest
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines.openai.request_format import RequestFormat
from contrast_icl.engines.registry import backend_of
from contrast_icl.jobs.config.jobfile import load_job

pytestmark = pytest.mark.vllm
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 512
DEMOS = "Sentence: A joy.\nSentiment: Positive\n\nSentence: A dull mess.\nSentiment: Negative\n\n"
PROMPTS = [f"{DEMOS}Sentence: {text}\nSentiment:" for text in ("I loved it.", "I hated it.", "Café music.")]
LABELS = (" Negative", " Positive")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("vllm") / "server.log"
    command = [
        *(sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--host", "127.0.0.1"),
        *("--port", str(port), "--model", MODEL, "--dtype", "float32", "--enforce-eager"),
        *("--max-model-len", str(WINDOW), "--kv-cache-memory-bytes", str(256 << 20)),
        *("--max-num-seqs", "8", "--max-num-batched-tokens", str(WINDOW), "--enable-prompt-tokens-details"),
    ]
    environment = os.environ | {
        "VLLM_API_KEY": KEY,
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with log.open("wb") as file:
        server = subprocess.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)
    try:
        while "Application startup complete" not in log.read_text(errors="replace"):
            assert server.poll() is None, log.read_text(errors="replace")[-4000:]
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(psutil.NoSuchProcess):
            kill_tree(server.pid)
        server.wait()


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def test_the_server_names_its_weights(url):
    spec = ModelSpec(name=MODEL, engine="openai", base_url=url)
    assert backend_of("openai").served_weights(spec) == digest(MODEL)


class Reference:
    def __init__(self):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32").requires_grad_(False)

    def ids(self, text, api="completions"):
        if api == "chat":
            messages = [{"role": "user", "content": text}]
            text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        return self.tokenizer(text)["input_ids"]

    def following(self, ids):
        import torch

        return self.model(torch.tensor([ids])).logits[0].log_softmax(-1)

    def logprob(self, prompt, label):
        start, whole = len(self.ids(prompt)), self.ids(prompt + label)
        table = self.following(whole)
        return sum(table[place - 1, whole[place]].item() for place in range(start, len(whole)))

    def greedy(self, ids, count):
        import torch

        return self.model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :]


@pytest.fixture(scope="module")
def reference():
    return Reference()


def test_completions_scores_equal_a_forward_pass(url, reference, tmp_path):
    with engine_at(url, tmp_path, name=MODEL, api="completions") as engine:
        scores = engine.score([ScoreRequest(prompt, (*LABELS, " aardvark")) for prompt in PROMPTS])
    for prompt, score in zip(PROMPTS, scores, strict=True):
        assert score.scored_by == "top-logprobs"
        expected = [reference.logprob(prompt, label) for label in LABELS]
        assert score.logprobs[:2] == pytest.approx(expected, abs=1e-3)
        assert score.logprobs[2] is None
    assert engine.usage["tokens_submitted"] == sum(len(reference.ids(prompt)) for prompt in PROMPTS)
    assert engine.run_metadata == {"adaptations": []}


def test_labels_of_several_tokens_that_share_their_first(url, reference, tmp_path):
    labels = (" very good", " very bad")
    prompt = "A joy: very good\nA mess: very bad\nSuperb: very good\nAwful: very bad\nWonderful:"
    with engine_at(url, tmp_path, name=MODEL, api="completions") as engine:
        (score,) = engine.score([ScoreRequest(prompt, labels)])
    assert score.logprobs == pytest.approx([reference.logprob(prompt, label) for label in labels], abs=1e-3)


def test_chat_scores_equal_a_forward_pass(url, reference, tmp_path):
    prompts = [f"Answer yes or no. Is {claim}?" for claim in ("the sky blue", "fire cold", "a cat a plant")]
    labels = (" No", " Yes")
    with engine_at(url, tmp_path, name=MODEL) as engine:
        scores = engine.score([ScoreRequest(prompt, labels) for prompt in prompts])
    for prompt, score in zip(prompts, scores, strict=True):
        top = reference.following(reference.ids(prompt, "chat"))[-1].topk(20)
        words = [reference.tokenizer.decode([token]).lstrip().lower() for token in top.indices.tolist()]
        spellings = [[i for i, word in enumerate(words) if word == label.strip().lower()] for label in labels]
        expected = [top.values[places].logsumexp(0).item() for places in spellings]
        assert score.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_greedy_generation_equals_transformers(url, reference, tmp_path, api):
    request = GenerateRequest("Tell a story. Once upon a time there was a", max_tokens=8)
    text = reference.tokenizer.decode(reference.greedy(reference.ids(request.prompt, api), 8))
    stop = text.split()[-2]
    with engine_at(url, tmp_path, name=MODEL, api=api) as engine:
        whole, stopped, too_long, too_much = engine.generate(
            [
                request,
                replace(request, stop=(stop,)),
                replace(request, prompt="word " * 2 * WINDOW),
                replace(request, max_tokens=2 * WINDOW),
            ]
        )
    assert whole == Reply(text, "length", 8)
    assert (stopped.text, stopped.finish) == (text.partition(stop)[0], "stop")
    assert too_long == too_much == Reply("", "too_long")


def test_messages_reach_completions_in_the_tokenizers_chat_template(url, tmp_path):
    request = GenerateRequest(({"role": "user", "content": "Name a colour."},), max_tokens=6)
    with (
        engine_at(url, tmp_path, name=MODEL) as chat,
        engine_at(url, tmp_path, name=MODEL, api="completions", tokenizer=MODEL) as plain,
    ):
        assert chat.generate([request]) == plain.generate([request])
    assert chat.usage["tokens_submitted"] == plain.usage["tokens_submitted"] > 0


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_schema_is_enforced(url, tmp_path, api):
    schema = {
        "type": "object",
        "properties": {"colour": {"enum": ["teal", "mauve"]}},
        "required": ["colour"],
        "additionalProperties": False,
    }
    with engine_at(url, tmp_path, name=MODEL, api=api) as engine:
        (reply,) = engine.generate([GenerateRequest("Name a colour, in JSON.", 40, json_schema=schema)])
    assert json.loads(reply.text) in ({"colour": "teal"}, {"colour": "mauve"})


def test_the_servers_prefix_cache_shows_in_usage(url, tmp_path):
    with engine_at(url, tmp_path, name=MODEL, api="completions") as engine:
        engine.score([ScoreRequest(DEMOS * 6 + prompt, LABELS) for prompt in PROMPTS])
    assert 0 < engine.usage["tokens_computed"] < engine.usage["tokens_submitted"]


def test_the_servers_own_refusals_are_understood(url, tmp_path, monkeypatch):
    def refusal(address, prompt="Hello", **settings):
        with engine_at(address, tmp_path, **settings) as engine, pytest.raises(UserError) as caught:
            engine.score([ScoreRequest(prompt, LABELS)])
        return str(caught.value)

    assert f"It has: {MODEL}." in refusal(url, name="smollm")
    assert "ends in /v1" in refusal(url.removesuffix("/v1"), name=MODEL)
    assert "exceeds the server's window" in refusal(url, "word " * WINDOW, name=MODEL)
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    assert "refused the API key" in refusal(url, name=MODEL)


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_a_silent_cut_is_noticed_unless_the_job_asked_for_it(url, tmp_path, monkeypatch, api):
    cutting = {"truncate_prompt_tokens": 260}
    requests = [ScoreRequest("word " * 400, LABELS)]
    with engine_at(url, tmp_path, name=MODEL, api=api, options=cutting) as engine:
        assert len(engine.score(requests)) == 1 and engine.usage["tokens_submitted"] == 260
    body = RequestFormat.body
    monkeypatch.setattr(RequestFormat, "body", lambda *arguments: body(*arguments) | cutting)
    with (
        engine_at(url, tmp_path, name=MODEL, api=api) as engine,
        pytest.raises(UserError, match="cut it to 260 tokens"),
    ):
        engine.score(requests)


@pytest.mark.usefixtures("without_figures")
def test_multiple_choice_and_free_form_jobs_equal_a_forward_pass(url, reference, tmp_path):
    model = {"name": MODEL, "engine": "openai", "base_url": url, "api": "completions"}

    def rows_of(name):
        job = load_job(name, [f"models={json.dumps([model])}", "targets.sample=2", "shots=1"])
        output = contrast_icl.run(job, tmp_path / name, local=True, quiet=True)
        return [row for cell in output.cells for row in output.prompts(cell)]

    choices = rows_of("quiz-multiple-choice")
    assert [row["variant"] for row in choices] == ["text", "text", "letter", "letter"]
    for row in choices:
        expected = [reference.logprob(row["prompt"], option) for option in row["continuations"]]
        assert row["prediction"] == "ABCD"[expected.index(max(expected))]
        if row["variant"] == "text":  # A letter may be missing from the server's short list.
            assert row["logprobs"] == pytest.approx(expected, abs=1e-3)
    replies = rows_of("quiz-free-form")
    assert len(replies) == 2
    for row in replies:
        ids = reference.greedy(reference.ids(row["prompt"]), 8)
        assert row["reply"] == reference.tokenizer.decode(ids, skip_special_tokens=True).partition("\n")[0]
