"""Failing servers, keys that must not leak, and the reply cache."""

import logging
import pickle
import socket
import threading
import time
import traceback
from collections import Counter
from dataclasses import replace
from email.utils import formatdate

import pytest
from scripted_server import DROP, HANG, TRICKLE, Response, ScriptedServer, error
from served import KEY, engine_at, numbered, quick_retries  # noqa: F401

from contrast_icl.core.engine import Reply, Score, ScoreRequest
from contrast_icl.core.errors import JobFailed, UserError
from contrast_icl.core.model import ModelSpec
from contrast_icl.engines.openai.access import ApiKey
from contrast_icl.engines.openai.faults import read_fault
from contrast_icl.engines.registry import check_access, server_of

pytestmark = pytest.mark.usefixtures("quick_retries")
LABELS = (" Negative", " Positive")
PASSING_FAULTS = [
    error(429, "Slow down.", {"retry-after-ms": "5"}),
    error(429, "You exceeded your current quota, please check your plan.", status_text="RESOURCE_EXHAUSTED"),
    error(500, "Oops."),
    error(408, "Too slow."),
    Response(b"<html>Bad gateway</html>", 502),
    Response(b"\xff\xfe garbage"),
    Response(b'{"choices": [{"message": {"content": "cut of'),
    Response({"choices": []}),
    Response({"choices": [{"message": {"content": 7}, "finish_reason": "stop"}]}),
    Response({"choices": [{"message": {"content": "half"}, "finish_reason": "abort"}]}),
    Response({"error": {"code": 503, "message": "Provider is down."}}),
    Response(b"not gzip", headers={"Content-Encoding": "gzip"}),
    HANG,
    TRICKLE,
    DROP,
]


def test_every_passing_fault_is_retried(tmp_path):
    faults = {f"text {n}": fault for n, fault in enumerate(PASSING_FAULTS)}
    with (
        ScriptedServer(lambda call: faults.pop(call.prompt, call.prompt)) as server,
        engine_at(server.url, tmp_path, timeout=0.5) as engine,
    ):
        replies = engine.generate(numbered(len(PASSING_FAULTS)))
    assert replies == [Reply(f"text {n}", "stop", 2) for n in range(len(PASSING_FAULTS))]
    assert engine.usage["retries"] >= len(PASSING_FAULTS)


def test_a_rate_limit_is_waited_out_however_often_it_comes(tmp_path):
    def script(call):
        headers = {"Retry-After": "0.1"} if call.number == 0 else {}
        return error(429, "Slow down.", headers) if call.number < 20 else "ok"

    with ScriptedServer(script) as server, engine_at(server.url, tmp_path) as engine:
        assert engine.generate(numbered(1))[0].text == "ok"
    assert server.calls[1].time - server.calls[0].time >= 0.1


@pytest.mark.parametrize(
    "until", ["86400", formatdate(time.time() + 86400, usegmt=True)], ids=["seconds", "date"]
)
def test_a_daily_limit_stops_the_job(tmp_path, until):
    with (
        ScriptedServer(lambda call: error(429, "Requests per day.", {"Retry-After": until})) as server,
        engine_at(server.url, tmp_path) as engine,
        pytest.raises(JobFailed, match=r"per day.*When the limit has lifted"),
    ):
        engine.generate(numbered(9))
    assert server.count == 1


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401, "Incorrect API key provided."), "refused the API key in OPENAI_API_KEY"),
        (error(403, "Country not supported."), "does not allow the key.*Country"),
        (error(429, "You exceeded your quota.", code="insufficient_quota"), "quota.*used up"),
        (error(404, "The model `scripted` does not exist."), "no model 'scripted'.*It has: other"),
        (Response({"detail": "Not Found"}, 404), "ends in /v1"),
    ],
    ids=["key", "forbidden", "quota", "model", "path"],
)
def test_a_fatal_error_stops_at_the_first_request(tmp_path, response, message):
    with (
        ScriptedServer(lambda call: response, ["other"]) as server,
        engine_at(server.url, tmp_path) as engine,
    ):
        for _ in range(2):
            with pytest.raises(UserError, match=message):
                engine.generate(numbered(50))
    assert server.count == 1


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, '[{"error": {"code": 400, "message": "API key not valid."}}]', "key"),
        (400, '{"error": {"message": "Your credit balance is too low."}}', "quota"),
        (200, '{"error": {"code": 402, "message": "Pay."}}', "quota"),
        (404, '{"error": "model \\"llama\\" not found, try pulling it first"}', "model"),
        (403, '{"error": {"code": "model_not_found", "message": "No access."}}', "model"),
        (
            400,
            '{"object": "error", "message": "max_tokens=9 cannot be greater than max_model_len=8."}',
            "too_long",
        ),
        (500, '{"error": {"message": "the request exceeds the available context size"}}', "too_long"),
        (429, '{"error": {"message": "Request too large for m on tokens per min."}}', "rejected"),
        (
            422,
            '{"detail": [{"msg": "Extra", "input": "the model does not exist, context length"}]}',
            "rejected",
        ),
        (400, '{"error": {"message": "max_tokens or model output limit was reached."}}', "out_of_tokens"),
        (503, '{"error": {"message": "Loading model"}}', "transient"),
    ],
)
def test_the_wording_of_other_servers(status, body, kind):
    assert read_fault(status, body, {}, ApiKey(ModelSpec(name="m"))).kind == kind


def test_a_fatal_error_midway_cancels_what_is_in_flight(tmp_path):
    def script(call):
        return "ok" if call.number < 3 else HANG if call.number < 6 else error(402, "No credit.")

    with (
        ScriptedServer(script) as server,
        engine_at(server.url, tmp_path, concurrency=4, timeout=3600) as engine,
        pytest.raises(UserError, match="quota"),
    ):
        engine.generate(numbered(50))
    assert server.count == 7
    assert len(list(tmp_path.rglob("*.json"))) == 3


def test_nothing_listening(tmp_path):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        with engine_at(url, tmp_path) as engine, pytest.raises(UserError, match=f"nothing answers at {url}"):
            engine.generate(numbered(50))
    assert engine.usage["requests"] == 4


def test_a_failure_that_outlasts_retries_never_becomes_a_score(tmp_path):
    requests = [ScoreRequest(f"text {n}", LABELS) for n in range(6)]
    with ScriptedServer(
        lambda call: error(500, "Oops.") if call.prompt == "text 5" else "Positive"
    ) as server:
        with engine_at(server.url, tmp_path, concurrency=1) as engine, pytest.raises(JobFailed, match="Oops"):
            engine.score(requests)
        server.script, server.calls = lambda call: "Positive", []
        with engine_at(server.url, tmp_path) as engine:
            assert engine.score(requests) == [Score((None, None), "answer", 1)] * 6
    assert [call.prompt for call in server.calls] == ["text 5"]


def test_one_text_that_a_healthy_server_cannot_take_is_an_error_reply_and_is_not_kept(tmp_path):
    with ScriptedServer(lambda call: error(500, "Oops.") if call.prompt == "text 0" else "ok") as server:
        with engine_at(server.url, tmp_path) as engine:
            assert [reply.finish for reply in engine.generate(numbered(3))] == ["error", "stop", "stop"]
        with engine_at(server.url, tmp_path) as engine:
            assert engine.generate(numbered(1)) == [Reply("", "error")]
        server.script = lambda call: "mended"
        with engine_at(server.url, tmp_path) as engine:
            assert [reply.text for reply in engine.generate(numbered(3))] == ["mended", "ok", "ok"]


@pytest.mark.parametrize(
    ("fails", "count"),
    [
        (lambda call: call.number >= 2, 3),
        (lambda call: call.number >= 2 and call.prompt.startswith("text"), 30),
        (lambda call: call.prompt.startswith("text"), 2),
    ],
    ids=["down", "many", "all"],
)
def test_wider_failures_stop_generation_and_reject_no_rows(tmp_path, fails, count):
    with (
        ScriptedServer(lambda call: error(503, "Down.") if fails(call) else "ok") as server,
        engine_at(server.url, tmp_path, concurrency=1) as engine,
        pytest.raises(JobFailed, match=r"keeps failing \(HTTP 503, Down"),
    ):
        engine.generate(numbered(count))


def test_a_reply_is_stored_before_its_worker_asks_again(tmp_path):
    unsaved, lock = [], threading.Lock()

    def script(call):
        with lock:
            unsaved.append(call.number + 1 - len(list(tmp_path.rglob("*.json"))))
        return "ok"

    with ScriptedServer(script) as server, engine_at(server.url, tmp_path, concurrency=3) as engine:
        engine.generate(numbered(30))
    assert len(unsaved) == 30 and max(unsaved) <= 3


def test_the_reply_cache_ignores_address_key_and_limits_and_skips_damaged_entries(tmp_path, monkeypatch):
    steps = [("Positive", {"Positive": -0.1, "Negative": -2.7})]
    scored = [ScoreRequest("text 0", LABELS)]

    def script(call):
        return call.reply("Positive", steps=steps) if "logprobs" in call.body else call.prompt

    with ScriptedServer(script) as server, engine_at(server.url, tmp_path) as engine:
        first = engine.generate(numbered(8))
        torn, empty, altered, swapped, intact, *_ = sorted(tmp_path.rglob("*.json"))
        scores = engine.score(scored)
    torn.write_bytes(torn.read_bytes()[:40])
    empty.write_bytes(b"")
    altered.write_bytes(altered.read_bytes().replace(b"text ", b"test "))
    swapped.write_bytes(intact.read_bytes())
    monkeypatch.setenv("OTHER_KEY", "another")
    moved = {"concurrency": 2, "api_key_env": "OTHER_KEY", "alias": "moved"}
    with ScriptedServer(script) as server, engine_at(server.url, tmp_path, **moved) as engine:
        assert (engine.generate(numbered(8)), engine.score(scored)) == (first, scores)
    assert scores == [Score((-2.7, -0.1), "top-logprobs")]
    assert (server.count, engine.usage["replies_reused"], engine.usage["tokens_submitted"]) == (4, 5, 8)


def test_the_reply_cache_tells_apart_all_that_changes_a_reply(tmp_path):
    (request,) = numbered(1)
    changes = {
        "max_tokens": 9,
        "temperature": 1,
        "top_p": 0.5,
        "seed": 1,
        "stop": ("x",),
        "json_schema": {"a": 1},
    }
    models = [{"name": "other"}, {"revision": "2"}, {"options": {"top_k": 1}}, {"api": "completions"}]
    with ScriptedServer() as server:
        with engine_at(server.url, tmp_path) as engine:
            engine.generate(
                [request, *(replace(request, **{name: value}) for name, value in changes.items())]
            )
        for settings in models:
            with engine_at(server.url, tmp_path, **settings) as engine:
                engine.generate([request])
    assert server.count == 1 + len(changes) + len(models)


@pytest.mark.parametrize("status", [200, 400, 401, 402, 403, 404, 500])
def test_a_key_that_the_server_echoes_goes_no_further(tmp_path, caplog, capfd, status):
    def script(call):
        echo = f"You sent '{call.key}' ({call.key[:10]}***{call.key[-4:]})."
        return (
            f"You sent {call.key}."
            if status == 200
            else error(status, "x" * 270 + " " + echo if call.number % 2 else echo)
        )

    caplog.set_level(logging.DEBUG)
    with ScriptedServer(script) as server, engine_at(server.url, tmp_path) as engine:
        try:
            seen = repr(engine.generate(numbered(1)))
            assert status == 200
        except (UserError, JobFailed) as failure:
            assert failure.__context__ is None
            trace = traceback.TracebackException.from_exception(failure, capture_locals=True)
            seen = "".join(trace.format()) + repr(pickle.dumps(failure))
        seen += repr((engine.run_metadata, pickle.dumps(engine.model)))
    seen += caplog.text + "".join(capfd.readouterr())
    seen += "".join(f"{path} {path.read_text()}" for path in tmp_path.rglob("*.json"))
    assert Counter(call.key for call in server.calls).keys() == {KEY}
    assert KEY[:10] not in seen and KEY[-10:] not in seen


def test_only_the_named_variable_is_sent(tmp_path):
    with (
        ScriptedServer(lambda call: error(401, "Unauthorized")) as server,
        engine_at(server.url, tmp_path, api_key_env="UNSET_KEY") as engine,
        pytest.raises(UserError, match="UNSET_KEY is not set"),
    ):
        engine.generate(numbered(1))
    assert server.calls[0].key == "EMPTY"


def test_a_key_is_needed_only_without_an_address(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    hosted = ModelSpec(name="m", engine="openai")
    check_access(hosted)
    monkeypatch.setenv("OPENAI_API_KEY", " ")
    check_access(ModelSpec(name="m"))
    check_access(ModelSpec(name="m", engine="openai", base_url="http://127.0.0.1:8000/v1"))
    with pytest.raises(UserError, match="OPENAI_API_KEY is not set"):
        check_access(hosted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key_env": KEY}, "not the key itself"),
        ({"api_key_env": KEY.replace("-", "_")}, "not the key itself"),
        ({"api_key_env": "BROKEN_KEY"}, "line break"),
        ({"options": {"api_key": KEY}}, "no key or headers"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1/v1"}, "no password"),
        ({"base_url": f"http://127.0.0.1/v1?key={KEY}"}, "no password or query"),
        ({"base_url": "127.0.0.1:8000/v1"}, "no web address"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "no web address"),
    ],
)
def test_settings_that_would_expose_a_key_are_refused_without_quoting_it(monkeypatch, settings, message):
    monkeypatch.setenv("BROKEN_KEY", f"{KEY}\nmore")
    with pytest.raises(UserError, match=message) as caught:
        check_access(ModelSpec(name="m", engine="openai", **settings))
    assert KEY[5:] not in str(caught.value)


def test_which_models_share_a_server():
    urls = ["http://localhost:8000/v1/", "http://127.0.0.1:8000/v1", "http://127.0.0.1:8001/v1"]
    first, same, other = (server_of(ModelSpec(name="m", engine="openai", base_url=url)) for url in urls)
    assert first == same != other
    assert server_of(ModelSpec(name="m")) is None
