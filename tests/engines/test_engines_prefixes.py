"""An encoder gets the prefix that it was trained with."""

import json

import numpy as np
import pytest
import torch
from tiny_models import placed, resolved
from transformers import AutoModel, AutoTokenizer

from contrast_icl.core.errors import UserError
from contrast_icl.engines import load_embedder
from contrast_icl.selectors.vectors.embeddings import embeddings_folder

E5 = "intfloat/e5-small-v2"
BOTH = {"query": "q: ", "document": "d: "}


def test_e5_embeds_as_its_model_card_says():
    texts = ["A long and rather dull film.", "Fun."]
    network, tokenizer = AutoModel.from_pretrained(E5), AutoTokenizer.from_pretrained(E5)
    with torch.inference_mode():
        means = [network(**tokenizer(f"query: {text}", return_tensors="pt"))[0][0].mean(0) for text in texts]
    vectors = load_embedder(*placed(E5, "encoder")).embed(texts)
    assert np.allclose(vectors, [(mean / mean.norm()).numpy() for mean in means], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "published", "settings", "prefix"),
    [
        ("multilingual-e5-base", None, {}, "query: "),
        ("multilingual-e5-large-instruct", None, {}, None),
        ("e5-small-v2", None, {"prefix": ""}, ""),
        ("other", None, {}, None),
        ("other", {"prompts": BOTH}, {}, "q: "),
        ("other", {"prompts": BOTH | {"STS": "alike: "}}, {}, "alike: "),
        ("other", {"prompts": {"query": "Search for: ", "document": ""}}, {}, None),
        ("other", {"prompts": BOTH, "default_prompt_name": "document"}, {}, None),
        ("other", {"prompts": BOTH}, {"options": {"default_prompt_name": "document"}}, None),
        ("other", {"prompts": BOTH}, {"prefix": "mine: "}, "mine: "),
    ],
)
def test_the_prefix_is_the_jobs_or_the_encoders_own(tmp_path, name, published, settings, prefix):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    if published:
        (folder / "config_sentence_transformers.json").write_text(json.dumps(published))
    model = resolved(folder, "encoder", **settings)
    assert model.prefix == prefix
    assert ("prefix" in model.identity) == (prefix is not None)


def test_vectors_with_another_prefix_are_stored_apart():
    folders = {embeddings_folder(resolved(E5, "encoder", prefix=prefix)) for prefix in (None, "query: ", "")}
    assert len(folders) == 2


def test_a_prefix_on_another_kind_of_model_and_broken_settings_are_refused(tmp_path):
    with pytest.raises(UserError, match="`prefix` is for the encoder"):
        resolved("openai-community/gpt2", prefix="query: ")
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "config_sentence_transformers.json").write_text("{")
    with pytest.raises(UserError, match="Cannot read config_sentence_transformers"):
        resolved(tmp_path, "encoder")
