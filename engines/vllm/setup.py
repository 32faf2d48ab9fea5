"""Starts vLLM: its environment, its arguments, and what to say if it fails."""

# pyright: reportMissingImports=false

import logging
import os
import sys
import tempfile
import traceback
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch
from filelock import FileLock

from ...core.errors import UserError
from ...core.hashing import digest
from ...core.model import Model
from ...workers.work import Placement
from ..device import MEMORY_HINT, hub_revision, is_out_of_memory, release_memory
from .backend import needs_float32_head

logger = logging.getLogger(__name__)

_START_TRIES = 3
_MEMORY_SHARE = 0.9
_CUDA_CONTEXT = 0.02
"""The share of a GPU that each process takes beyond what vLLM counts."""


def prepare_environment() -> None:
    """Sets vLLM's environment variables, and keeps its traffic on loopback. Call it before the import."""
    for name in [name for name in os.environ if name.startswith("VLLM_DP_")]:
        del os.environ[name]  # Inherited from a server, they would make this replica wait for peers.
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # In this process: no child outlives a killed worker, and an out-of-memory error arrives as itself.
    os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # It compiles for minutes, and is never used.
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")  # Else every replica takes the same cores.


def set_threads(placement: Placement, on_cpu: bool) -> None:
    if placement.threads:
        torch.set_num_threads(placement.threads)
        if not on_cpu:  # vLLM drops to one thread after loading, but not while the replica's limit is set.
            os.environ.pop("OMP_NUM_THREADS", None)


def check_supported(model: Model) -> None:
    """Refuses GPT-J where vLLM has no code of its own for it and transformers' cannot use vLLM's cache."""
    if model.config.get("model_type") != "gptj" or find_spec("vllm.model_executor.models.gpt_j"):
        return
    from transformers import GPTJForCausalLM

    if not GPTJForCausalLM.is_backend_compatible():
        raise UserError(
            f"This vLLM runs {model.spec.label} only with transformers 5.24 or newer. "
            "Upgrade transformers on the workers, or set `engine: transformers`."
        )


def choose_dtype(model: Model, platform: Any) -> str:
    """Returns the `dtype` argument for vLLM's `current_platform`."""
    if model.dtype != "auto":
        return model.dtype
    if platform.is_cpu():
        return "float32"
    # Without bfloat16, vLLM's own choice is float16, or float32 for models such as Gemma that overflow in it.
    return "bfloat16" if torch.bfloat16 in platform.supported_dtypes else "auto"


def llm_arguments(model: Model, placement: Placement, on_cpu: bool, dtype: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {
        "model": model.spec.name,
        "revision": hub_revision(model),
        "tokenizer": model.tokenizer,
        "tokenizer_revision": None if Path(model.tokenizer or "").is_dir() else model.tokenizer_revision,
        "trust_remote_code": model.spec.trust_remote_code,
        "dtype": dtype,
        # -1 is the model's own window, or as much of it as the cache can hold.
        "max_model_len": model.spec.window or -1,
        "generation_config": "vllm",
        "language_model_only": True,  # Prompts are text, so image and audio encoders need no memory.
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    if placement.gpus > 1:  # With its own processes, since Ray workers would ask for these GPUs again.
        arguments |= {"tensor_parallel_size": int(placement.gpus), "distributed_executor_backend": "mp"}
    if on_cpu:
        cache = min(2 << 30, psutil.virtual_memory().available // (4 * placement.replicas))
        # A prefix is reused in whole blocks, which on a CPU would be of 128 tokens.
        arguments |= {"kv_cache_memory_bytes": cache, "block_size": 32, "enforce_eager": True}
    else:
        arguments["gpu_memory_utilization"] = memory_share(placement.gpus)
    arguments |= model.spec.options
    if needs_float32_head(model):
        arguments["hf_overrides"] = _with_float32_head(model, arguments.get("hf_overrides") or {})
    return arguments


def _with_float32_head(model: Model, overrides: dict[str, Any]) -> dict[str, Any]:
    head = {"head_dtype": "float32"}
    if "text_config" in model.config:  # A multimodal model's head reads this part of the config alone.
        overrides = overrides | {"text_config": head | overrides.get("text_config", {})}
    return head | overrides


def memory_share(gpus: float) -> float:
    """Returns `gpu_memory_utilization` for a replica with this share of a GPU."""
    if gpus >= 1:
        return _MEMORY_SHARE
    return round(max(_MEMORY_SHARE * gpus - _CUDA_CONTEXT, gpus / 2), 4)


def gpu_lock(gpus: float) -> AbstractContextManager[object]:
    """Lets replicas on one GPU start and stop in turn, since vLLM sizes its cache by the free memory."""
    name = f"contrast-icl-{os.getuid()}-{digest(os.environ.get('CUDA_VISIBLE_DEVICES'))}.lock"
    return FileLock(Path(tempfile.gettempdir(), name)) if 0 < gpus < 1 else nullcontext()


def start_llm(model: Model, arguments: dict[str, Any], gpus: float, tries: int = _START_TRIES) -> Any:
    from vllm import LLM  # pyright: ignore[reportAttributeAccessIssue]

    label = model.spec.label
    try:
        with gpu_lock(gpus):
            return LLM(**arguments)
    except AssertionError as error:
        # Another process freed memory on this GPU while vLLM measured it. One that exits takes no lock.
        if "Error in memory profiling" not in str(error) or tries == 1:
            raise
    except Exception as error:
        if is_out_of_memory(error) and _was_loading_weights(error):  # A smaller batch would not help.
            raise UserError(
                f"The weights of {label} do not fit its GPU. Raise its `gpus`, or use a quantised copy of it."
            ) from error
        if is_out_of_memory(error) or not isinstance(error, ValueError | TypeError | OSError):
            raise
        raise UserError(f"vLLM cannot start {label}: {error}\n{_hint(error)}") from error
    logger.warning("The GPU's free memory changed while %s started. Trying again.", label)
    with gpu_lock(gpus):
        release_memory()  # Past the handler, whose traceback holds the weights.
    return start_llm(model, arguments, gpus, tries - 1)


def _was_loading_weights(error: Exception) -> bool:
    return any(frame.f_code.co_name == "load_model" for frame, _ in traceback.walk_tb(error.__traceback__))


def _hint(error: Exception) -> str:
    if "head_dtype" in str(error):
        return "Add `hf_overrides: {head_dtype: model}` to its `options`."
    if "memory" in str(error):
        return MEMORY_HINT
    return "Check its `options`, or try `engine: transformers`."
