"""`doctor`'s checks that compute: scores, the token rate and neighbours."""

import random
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from ...core.engine import Engine, ScoreRequest, TokenIds
from ...core.model import Model, ModelSpec
from ...engines import load_engine, load_reference
from ...selectors.vectors.neighbours import Neighbours
from ...storage.folder import Folder
from ...storage.store import Store
from ...tokenization.tokenizer import load_tokenizer
from ...workers.work import Hardware, Placement
from ..config.models import resolve_model
from .finding import Finding
from .machine import INSTALL
from .tolerance import measured_tolerance

_DEMONSTRATIONS = (
    "Sentence: A warm and funny film, whose cast is a joy from first to last.\nSentiment: Positive\n\n"
    "Sentence: Two hours that I will never get back, with not one good line.\nSentiment: Negative\n\n"
)
_QUERIES = ("It is dull.", "A triumph, and a quiet one.", "I have seen worse, though not this year.")
_LABELS = (" Positive", " Not quite unwatchable", " Not bad")
_WINDOW = 512
_SECONDS_TO_TIME = 2


def check_engine(name: str, gpus: float) -> Iterator[Finding]:
    """Has the engine that a job would use here score a small model, and then times it."""
    engine_name = "vllm" if find_spec("vllm") else "transformers"
    spec = ModelSpec(name=name, engine=engine_name, window=_WINDOW)
    model = resolve_model(spec, "language", Hardware(1, gpus, gpus, has_vllm=True))
    plain_model = replace(model, dtype="float32")
    requests = _requests(model)
    with closing(load_reference(plain_model, "cpu")) as reference:
        plain = [(ids, reference.score(ids)) for ids in requests]
    with closing(load_engine(model, Placement(Store(Folder.at(".")), model.gpus))) as engine:
        # The second time, the prefix is in the cache.
        scores = [score for _ in range(2) for score in engine.score(list(map(_by_ids, requests)))]
        rate = _check_rate(engine, requests[0].prompt, gpus)
        device, dtype = engine.run_metadata["device"], engine.run_metadata["dtype"]
    tolerance = measured_tolerance(plain_model, "cpu", dtype, plain)
    gap = np.abs(np.array([one.logprobs for one in scores]) - [own for _, own in plain] * 2).max()
    detail = f"{engine_name} on {device} in {dtype} is {gap:.2g} from a plain pass; {tolerance:g} is allowed"
    if gpus and device == "cpu":
        yield Finding("scores", "failed", f"{engine_name} runs on the CPU, and not the GPU", INSTALL)
    elif gap > tolerance:
        cure = f"{INSTALL}. Until this passes, give your models `dtype: float32` and `engine: transformers`."
        yield Finding("scores", "failed", detail, cure)
    else:
        yield Finding("scores", "ok", detail)
    yield rate


def check_faiss(gpus: float) -> Iterator[Finding]:
    vectors = np.random.default_rng(0).normal(size=(20_000, 128)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = vectors[:200]
    search = Neighbours(vectors, may_use_gpu=gpus > 0)
    if search.search == "matrix-product":
        yield Finding("FAISS", "skipped", "not installed, so neighbours are found by a slower matrix product")
        return
    found = search.nearest(queries, 16, [frozenset()] * len(queries))
    exact = np.argsort(-(queries.astype(np.float64) @ vectors.T), axis=1)[:, :16]
    if wrong := int((np.array(found) != exact).any(axis=1).sum()):
        cure = "Run `pip uninstall faiss-gpu faiss-cpu`, then `pip install faiss-cpu`."
        yield Finding("FAISS", "failed", f"{search.search} is wrong for {wrong} of 200 queries", cure)
    else:
        yield Finding("FAISS", "ok", f"{search.search} finds the neighbours of an exact search on the CPU")


def _requests(model: Model) -> list[TokenIds]:
    tokenizer = load_tokenizer(model)
    assert tokenizer, "a model with weights has a tokenizer"
    prompts = (f"{_DEMONSTRATIONS}Sentence: {query}\nSentiment:" for query in _QUERIES)
    return [tokenizer.scoring_ids([prompt], _LABELS) for prompt in prompts]


def _by_ids(ids: TokenIds) -> ScoreRequest:
    return ScoreRequest("", ("",) * len(ids.continuations), ids)


def _check_rate(engine: Engine, tokens: tuple[int, ...], gpus: float) -> Finding:
    """Scores queries of 32 tokens after one prefix of 256, twice as many each time, until that takes long."""
    draw = random.Random(0)
    prefix = tuple(draw.choices(tokens, k=256))
    count = 256 if gpus else 4
    while True:
        prompts = (prefix + tuple(draw.choices(tokens, k=32)) for _ in range(count))
        requests = [_by_ids(TokenIds(prompt, (tokens[:1], tokens[1:2]), prefix)) for prompt in prompts]
        engine.score(requests[:1])
        before, started = engine.usage, time.perf_counter()
        engine.score(requests[1:])
        seconds, used = time.perf_counter() - started, engine.usage - before
        if seconds > _SECONDS_TO_TIME or count >= 4096:
            break
        count *= 2
    detail = (
        f"{used['tokens_computed'] / seconds:,.0f} tokens and {(count - 1) / seconds:,.1f} prompts a second"
    )
    if used["tokens_computed"] > used["tokens_submitted"] / 2:
        cure = f"Try another --model, as some cannot reuse a prefix. If none does: {INSTALL}"
        return Finding("token rate", "failed", f"{detail}, with the shared prefix computed anew", cure)
    return Finding("token rate", "ok", detail)
