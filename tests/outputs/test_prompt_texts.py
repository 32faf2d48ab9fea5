"""Predictions refer to their examples, and still give back the very text that was scored."""

import json
import random
from pathlib import Path

import pytest
from small_jobs import run
from tokenizer_samples import GPT2, SMOL, WORDS

import contrast_icl
from contrast_icl import Score

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("without_figures")]
POLICIES = ["drop", "shorten", "cut-left", "cut-right"]


class Recorder:
    """Its first score tells which request it was."""

    requests = []

    def __init__(self, model, placement):
        pass

    def score(self, requests):
        first = len(self.requests)
        self.requests += requests
        return [Score((-1.0 - number, -0.5)) for number in range(first, len(self.requests))]


def model(tokenizer, window, **keys):
    engine = "test_prompt_texts:Recorder"
    return {"name": "recorder", "engine": engine, "tokenizer": tokenizer, "window": window} | keys


def write_texts(path, lengths):
    draw = random.Random(0)
    texts = (f"{row} " + " ".join(draw.choices(WORDS, k=length)) for row, length in enumerate(lengths))
    rows = [{"text": text, "label": ("Negative", "Positive")[row % 2]} for row, text in enumerate(texts)]
    path.write_text(json.dumps(rows))
    return str(path)


@pytest.mark.parametrize("entry", [model(GPT2, 200), model(SMOL, 260, chat=True)], ids=["text", "chat"])
def test_every_prompt_comes_back_as_it_was_scored(tmp_path, monkeypatch, entry):
    sources = write_texts(tmp_path / "pool.json", range(5, 65, 3))
    targets = write_texts(tmp_path / "queries.json", [1, 8, 20, 30, 40, 300])
    keys = {"methods": ["random", "bm25"], "shots": [0, 1, 4], "seeds": 0, "overflow": POLICIES}
    run(tmp_path / "out", sources=sources, targets=targets, models=entry, **keys)
    for path in (sources, targets):
        Path(path).unlink()
    monkeypatch.setattr("contrast_icl.tokenization.tokenizer._load", None)
    output = contrast_icl.load(tmp_path / "out")
    rows = [row for cell in output.cells for row in output.prompts(cell)]
    scored = [row for row in rows if row["scored_by"] == "logprobs"]
    assert {row["overflow"] for row in scored if row["overflowed"]} >= set(POLICIES[:3])
    assert any(row["query_shortened"] for row in scored)
    for row in scored:
        request = Recorder.requests[round(-1 - row["logprobs"][0])]
        assert (row["prompt"], tuple(row["continuations"])) == (request.prompt, request.continuations)
    for row in rows:
        assert [demo["id"] for demo in row["demos"]] == row["demo_ids"]
        assert all(f"{demo['text']}\nSentiment: {demo['label']}" in row["prompt"] for demo in row["demos"])


@pytest.mark.parametrize("overflow", ["drop", "shorten", "cut-left"])
def test_a_predictions_size_does_not_follow_its_prompts(tmp_path, overflow):
    sizes = []
    for words in (30, 600):
        out = tmp_path / str(words)
        sources = write_texts(tmp_path / "pool.json", [words] * 16)
        targets = write_texts(tmp_path / "queries.json", [9] * 64)
        keys = {"methods": "bm25", "shots": 4, "seeds": 0, "overflow": overflow}
        run(out, sources=sources, targets=targets, models=model(GPT2, 5 * words), **keys)
        assert contrast_icl.load(out).predictions.overflowed.all()
        sizes.append(sum(path.stat().st_size for path in (out / "store/predictions").iterdir()) / 64)
    assert sizes[1] < min(1.5 * sizes[0], 300)
