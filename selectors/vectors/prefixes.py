"""The text that an encoder was trained to see before each input."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ...core.model import ModelSpec

_E5 = re.compile(r"\be5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


def encoder_prefix(spec: ModelSpec, published: Mapping[str, Any]) -> str | None:
    """Returns the prefix for comparing one example with another, or None to leave it to the encoder.

    `published` is the encoder's config_sentence_transformers.json. The comparison is symmetric, and for that
    e5's authors prescribe `query: ` on both sides, not `passage: `.
    """
    if spec.prefix is not None:
        return spec.prefix
    if spec.options.get("default_prompt_name") or published.get("default_prompt_name"):
        return None  # sentence-transformers applies it.
    prompts = published.get("prompts") or {}
    if prompts.get("STS"):
        return prompts["STS"]
    # Where documents go bare, the query prompt is an instruction for search, which this is not.
    if prompts.get("query") and any(map(prompts.get, _DOCUMENT_PROMPTS)):
        return prompts["query"]
    return "query: " if _E5.search(PurePath(spec.name).name) else None
