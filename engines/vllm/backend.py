"""What the driver knows about the vLLM engine. This imports neither vLLM nor torch."""

import math
from typing import Any

from ...core.engine import Capabilities
from ...core.errors import UserError
from ...core.model import Model, ModelSpec
from ...workers.work import Hardware
from ..backend import Backend
from ..precision import quantizes_head

_SMALL_MODEL_SHARE = 1 / 12
_MEMORY_OPTIONS = ("gpu_memory_utilization", "kv_cache_memory_bytes", "tensor_parallel_size")


class VllmBackend(Backend):
    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(loads_weights=True, prefix_cache=True)

    @property
    def version(self) -> int:
        return 1

    def check_installed(self, spec: ModelSpec, hardware: Hardware) -> None:
        if not hardware.has_vllm:
            raise UserError(
                f"{spec.label} asks for vLLM, which the workers lack. Install the `gpu` extra there, "
                "or set `engine: transformers`."
            )

    def check_gpus(self, spec: ModelSpec, gpus: float, attention_heads: int | None) -> None:
        if gpus > 1 and attention_heads and attention_heads % gpus:
            sizes = ", ".join(str(size) for size in range(1, 9) if attention_heads % size == 0)
            raise UserError(
                f"{spec.label} has {attention_heads} attention heads, which {gpus:g} GPUs cannot split. "
                f"Set gpus to one of {sizes}, and use `replicas` for more."
            )

    def scores_faster_in_pairs(self, model: Model, gpu_memory: float) -> bool:
        # A GPU's size stands for its speed. It outruns one process if the model takes a small part of it.
        sets_memory = any(model.spec.options.get(name) for name in _MEMORY_OPTIONS)
        return not sets_memory and _bytes_at_most(model) <= gpu_memory * _SMALL_MODEL_SHARE

    def check_scoring(self, model: Model) -> None:
        # While it speculates, vLLM leaves the labels out of its answers.
        if model.spec.options.get("speculative_config"):
            raise UserError(
                f"{model.spec.label} cannot score labels with `speculative_config`. Remove that, or use the "
                "model only as a bank's writer, with another `judge` and, for `spans`, a `guide`."
            )
        if model.spec.options.get("logprobs_mode", "raw_logprobs") != "raw_logprobs":
            raise UserError(f"{model.spec.label} cannot score labels with `logprobs_mode`. Remove that.")

    def scoring_key(self, model: Model) -> dict[str, Any]:
        # Scores stored from a half-precision head had ties, and must not be reused.
        return {"head_dtype": "float32"} if needs_float32_head(model) else {}


def needs_float32_head(model: Model) -> bool:
    """Whether vLLM must be told to compute logits in float32, as the transformers engine always does.

    GPT-2's logits lie near -100, where bfloat16 has steps of 0.5 and labels would tie.
    """
    options = model.spec.options
    overrides = options.get("hf_overrides") or {}
    return (
        options.get("dtype", model.dtype) not in ("float32", "float")
        and isinstance(overrides, dict)
        and "head_dtype" not in overrides
        and not options.get("speculative_config")  # It never scores, and some drafters refuse this.
        and not any(map(quantizes_head, (model.config, overrides, options)))
    )


def _bytes_at_most(model: Model) -> float:
    """Bounds the weights and the cache of one full window. It is infinite for all but plain decoders."""
    config = model.config
    width = config.get("hidden_size") or config.get("n_embd")
    layers = config.get("num_hidden_layers") or config.get("n_layer")
    if not (width and layers and model.window) or any("expert" in key for key in config):
        return math.inf
    inner = config.get("intermediate_size") or config.get("n_inner") or 4 * width
    parameters = layers * width * (4 * width + 3 * inner) + 2 * width * config.get("vocab_size", 0)
    heads = config.get("num_attention_heads") or 1
    cached = 2 * layers * width * model.window * (config.get("num_key_value_heads") or heads) / heads
    return (parameters + cached) * (4 if model.dtype == "float32" else 2)
