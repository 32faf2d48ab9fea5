"""lm-evaluation-harness on the prompts that one of our jobs scored."""

import time
from collections.abc import Sequence
from importlib import metadata
from typing import Any
from unittest.mock import patch

import numpy as np
from lm_eval.api.instance import Instance

BATCH_SIZES = {"cpu": (1, 2, 8), "cuda": (8, 32, 128)}


def peer_rate(model: str, engine: str, device: str, rows: Sequence[dict[str, Any]]) -> tuple[float, str]:
    """Predictions a second at its best batch size, and what else there is to say. Exits if scores differ."""
    asked = [(row["prompt"], label) for row in rows for label in row["continuations"]]
    requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(asked)]
    if engine == "vllm":
        peer, sizes = _on_vllm(model, device), ("auto",)
    else:
        from lm_eval.models.huggingface import HFLM

        peer, sizes = HFLM(model, device=device, dtype="float32"), BATCH_SIZES[device]
    peer.loglikelihood([Instance("loglikelihood", {}, ("Warm", " up"), 0)], disable_tqdm=True)
    rates, gap = {}, 0.0
    for size in sizes:
        peer.batch_size_per_gpu, started = size, time.perf_counter()
        scores = peer.loglikelihood(requests, disable_tqdm=True)
        rates[size] = len(rows) / (time.perf_counter() - started)
        ours = np.concatenate([row["logprobs"] for row in rows])
        gap = max(gap, np.abs(ours - [logprob for logprob, _ in scores]).max())
    if gap > 1e-3:
        raise SystemExit(f"The scores differ from lm-evaluation-harness's by {gap:.1e}.")
    tried = ", ".join(f"batch {size}: {rate:.3f}" for size, rate in rates.items())
    return max(rates.values()), f"{len(rows)} prompts; {tried}; largest difference {gap:.1e}"


def _on_vllm(model: str, device: str) -> Any:
    from contrast_icl.engines.vllm.setup import prepare_environment

    prepare_environment()
    from vllm import __version__
    from vllm.platforms import current_platform

    assert current_platform.device_type == device, f"this vLLM is not for {device}"

    # It asks for the version of the distribution `vllm`, and the CPU build has another name.
    installed = metadata.version
    with patch.object(metadata, "version", lambda name: __version__ if name == "vllm" else installed(name)):
        from lm_eval.models.vllm_causallms import VLLM

    on_cpu = {"enforce_eager": True, "kv_cache_memory_bytes": 2 << 30} if device == "cpu" else {}
    return VLLM(model, dtype="float32", batch_size="auto", max_model_len=1024, **on_cpu)
