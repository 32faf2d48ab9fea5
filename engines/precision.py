"""Reads from a model's config.json which precisions it can run in."""

import json
from collections.abc import Mapping
from typing import Any

_OVERFLOW_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")
_SKIP_LISTS = (
    "exclude",
    "exclude_modules",
    "ignore",
    "ignored_layers",
    "llm_int8_skip_modules",
    "modules_to_not_convert",
)


def overflows_in_float16(config: Mapping[str, Any]) -> bool:
    """Whether this is one of the architectures for which vLLM refuses float16."""
    return config.get("model_type") in _OVERFLOW_IN_FLOAT16


def quantizes_head(config: Mapping[str, Any]) -> bool:
    """Whether `quantization_config` covers the output layer. Most formats do only if they name it."""
    settings = config.get("quantization_config") or config.get("text_config", {}).get("quantization_config")
    if not isinstance(settings, Mapping):
        return False
    if "lm_head" in json.dumps([settings.get(key) for key in _SKIP_LISTS]):
        return False
    if str(settings.get("quant_method")).startswith("modelopt"):  # It covers all that it does not skip.
        return True
    return "lm_head" in json.dumps({key: value for key, value in settings.items() if value})
