"""The classifier, the embedder and a user's own engine, against the libraries used directly."""

import numpy as np
import pytest
import torch
from tiny_models import DEVICE, engine_for, placed, save_tiny
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from contrast_icl.core.engine import Score, ScoreRequest
from contrast_icl.core.errors import UserError
from contrast_icl.engines import load_classifier, load_embedder, load_engine

pytestmark = pytest.mark.heavy

JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def classifier():
    return load_classifier(*placed(JUDGE, "classifier", window=18))


@pytest.fixture(scope="module")
def directly():
    network, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(JUDGE),
        AutoTokenizer.from_pretrained(JUDGE),
    )
    return torch.inference_mode()(
        lambda *texts: network(**tokenizer(*texts, return_tensors="pt")).logits.softmax(-1)[0].numpy()
    )


def test_a_batch_is_classified_as_each_row_alone(classifier, directly):
    rows = [
        ["It is a film."],
        ["Not bad, for what it is, I suppose."],
        [""],
        ["It is a film."],
        ["So.", "No."],
    ]
    assert classifier.engine.labels == ("NEGATIVE", "POSITIVE")
    assert np.allclose(classifier.classify(rows), [directly(*row) for row in rows], atol=1e-5)
    assert classifier.classify([]) == []


def test_a_batch_that_does_not_fit_is_classified_in_parts(directly):
    classifier = load_classifier(*placed(JUDGE, "classifier", window=18))

    def run_out_of_memory(_, __, inputs):
        if len(inputs["input_ids"]) > 2:
            raise torch.OutOfMemoryError

    classifier.engine._network.register_forward_pre_hook(run_out_of_memory, with_kwargs=True)
    rows = [["Fine."], ["Not bad, for what it is."], ["A dull film."], ["No."], ["It is a film, I suppose."]]
    assert np.allclose(classifier.classify(rows), [directly(*row) for row in rows], atol=1e-5)
    assert classifier.engine.usage["out_of_memory_retries"]


def test_a_long_text_is_read_whole_in_windows(classifier, directly):
    good, bad = "a very good film . " * 2, "a very bad film . " * 2
    alone, paired = classifier.classify([[good + bad], [good + bad, "is it"]])
    assert np.allclose(alone, (directly(good) + directly(bad)) / 2, atol=1e-5)
    assert np.allclose(paired, (directly(good, "is it") + directly(bad, "is it")) / 2, atol=1e-5)
    assert sum(classifier.classify([[good * 3, bad * 4]])[0]) == pytest.approx(1)


def test_a_model_with_no_trained_head_is_refused(tmp_path):
    save_tiny(tmp_path, "gpt2")
    with pytest.raises(UserError, match=r"lacks weights.*score\.weight"):
        load_classifier(*placed(tmp_path, "classifier"))


def test_embeddings_are_unit_mean_poolings_even_after_memory_runs_out(monkeypatch):
    embedder = load_embedder(*placed(ENCODER, "encoder"))
    encode = embedder.engine._encoder.encode

    def short_of_memory(texts, batch_size, **options):
        if batch_size > 4:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return encode(texts, batch_size=batch_size, **options)

    monkeypatch.setattr(embedder.engine._encoder, "encode", short_of_memory)
    texts = ["A long and rather dull film.", "", "Fun.", "A long and rather dull film."]
    network, tokenizer = AutoModel.from_pretrained(ENCODER), AutoTokenizer.from_pretrained(ENCODER)
    with torch.inference_mode():
        means = [network(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    vectors = embedder.embed(texts)
    assert vectors.dtype == np.float32
    assert np.allclose(vectors, [(mean / mean.norm()).numpy() for mean in means], atol=1e-5)
    halvings = 6 if DEVICE == "cuda" else 2  # From 256 or 16 texts to 4.
    assert embedder.usage["out_of_memory_retries"] == halvings
    assert embedder.embed([]).shape == (0, 384)


class Bare:
    def __init__(self, model, placement):
        self.value = model.spec.options["value"]

    def score(self, requests):
        return [Score((self.value,)) for _ in requests]


class Useless:
    def __init__(self, model, placement):
        pass


def test_an_engine_of_ones_own_needs_only_a_method():
    engine = load_engine(*placed("anything", engine="test_engines_loaders:Bare", options={"value": -2.0}))
    assert engine.score([ScoreRequest("a", ("b",))]) == [Score((-2.0,))]
    assert (engine.usage, engine.structured_output) == ({}, False)
    with pytest.raises(UserError, match="neither `score` nor `generate`"):
        engine_for("anything", engine="test_engines_loaders:Useless")
