"""Whether the host keeps a GPU busy, through Ray and the official vLLM. The GPU is modelled: see modelled/.

Usage: make bench-host ARGS="[GPT2-xl] [LLaMA-7B] [small] [prefix] [generation]"
"""

import json
import math
import os
import sys
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

MODELLED = str(Path(__file__).parent.absolute() / "modelled")
sys.path.insert(0, MODELLED)
import card
import yaml
from host import SMALL_SWEEP, cpu_seconds, write_json
from models import modelled
from scheduling import LocalCluster, run_on
from transformers import AutoTokenizer

import contrast_icl
from contrast_icl.evaluation import per_model
from contrast_icl.workers import local
from contrast_icl.workers.work import Hardware

FULL_SWEEP = SMALL_SWEEP | {
    "targets": ["sst2", "mr"],
    "methods": [selector + pairs for selector in ("random", "balanced", "bm25") for pairs in ("", "+human")],
    "seeds": [0, 1, 2, 3, 4],
    "overflow": ["drop", "shorten"],
}
REVIEWS = int(os.environ.get("REVIEWS", 3072))
PREFIX_SHOTS = 8
PREFIX_TOKENS = 1760


def sweep(folder: Path, name: str, grid: dict[str, Any]) -> None:
    record, busy = on_one_gpu(folder, grid | {"models": modelled(name, folder)})
    print(f"{name}: {record['stages']['evaluate']['rows_computed']:,} predictions")
    print_share(record, "evaluate", busy)


def generation(folder: Path) -> None:
    """The ready-made job for all of IMDB, on a sample, and without its measures of quality."""
    job = yaml.safe_load(
        (Path(contrast_icl.__file__).parent / "jobs/ready/imdb-counterfactuals.yaml").read_text()
    )
    bank = job["counterfactuals"]["cd"]
    del bank["measure"]
    bank["model"] |= modelled("14B", folder, "editor.EditingExecutor")
    bank["sample"] = REVIEWS
    (folder / "polarity.json").write_text(json.dumps(word_polarity()))
    record, busy = on_one_gpu(folder, job)
    written = record["stages"]["generate"]["tokens_generated"]
    print(f"{record['banks']['cd']['accepted']:,} accepted. ", end="")
    print(f"`sentences`, 14B: {REVIEWS:,} reviews, {written / REVIEWS:.0f} tokens decoded for each")
    print_share(record, "generate", busy)


def word_polarity() -> dict[str, float]:
    """The smoothed log-ratio of each word's counts in MR's positive and negative sentences."""
    counts = {"Positive": Counter(), "Negative": Counter()}
    for example in contrast_icl.read_examples("mr", split="train"):
        counts[example.label].update(example.text.split())
    good, bad = counts.values()
    ratios = {word: math.log((good[word] + 5) / (bad[word] + 5)) for word in good + bad}
    return {word: ratio for word, ratio in ratios.items() if abs(ratio) > 0.5}


def on_one_gpu(folder: Path, job: dict[str, Any]) -> tuple[dict[str, Any], float]:
    """Runs the job on a Ray node with this machine's cores. Gives run.json and the card's busy seconds."""
    before = card.Card().busy_seconds
    with LocalCluster(num_cpus=os.cpu_count(), num_gpus=1) as cluster:
        record, *_ = run_on(cluster, Path(tempfile.mkdtemp(dir=folder)), job)
    return record, card.Card().busy_seconds - before


def print_share(record: dict[str, Any], stage: str, busy: float) -> None:
    seconds, tokens = (record["stages"][stage][key] for key in ("seconds", "tokens_computed"))
    replicas = [replica for replica in record["replicas"] if replica["stage"] == stage]
    working = max(one["ended"] for one in replicas) - min(one["started"] for one in replicas)
    (rates,) = record["throughput"]
    print(f"  {tokens:,} tokens computed, by {len(replicas)} replicas on the card")
    print(f"  loading took {max(one['load_seconds'] for one in replicas):.1f} s")
    print(f"  busy for {busy:.1f} of {seconds:.1f} s: {busy / seconds:.1%} of the {stage} stage")
    print(f"  after start-up {busy / working:.1%}, where run.json says {rates['busy_share']:.1%}", flush=True)


def prefix(folder: Path) -> None:
    """A replica's CPU time for a prediction, from fitting to storing, with and without a shared prefix."""
    card.FLOPS = card.BYTES_A_SECOND = math.inf
    model = modelled("LLaMA-7B", folder)
    job = {"sources": reviews_for_prefix(folder, model["name"]), "targets": {"name": "mr", "split": "train"}}
    job |= {"models": model, "methods": "random", "seeds": [0]}
    for kind, labels in (("one token", ["bad", "good"]), ("two tokens", ["Negative", "Positive"])):
        job["task"] = {"base": "sentiment", "labels": labels}
        runs = [host_cost(folder, job | {"shots": shots}) for _ in range(5) for shots in (0, PREFIX_SHOTS)]
        (bare, query), (after, prompt) = min(runs[::2]), min(runs[1::2])
        print(f"Labels of {kind}: {bare:.3f} ms with no demonstrations, {after:.3f} ms after ", end="")
        print(f"{prompt - query:,.0f} tokens: {after / bare:.2f} times", flush=True)


def reviews_for_prefix(folder: Path, tokenizer: str) -> str:
    """Writes a source of IMDB reviews that make the prefix together, with nine tokens of template each."""
    encode = AutoTokenizer.from_pretrained(tokenizer).encode
    texts = (one.text for one in contrast_icl.read_examples("imdb", split="train") if "<" not in one.text)
    fitting = (text for text in texts if len(encode(" " + text)) == PREFIX_TOKENS // PREFIX_SHOTS - 9)
    rows = [{"text": text, "label": row % 2} for row, text in enumerate(islice(fitting, PREFIX_SHOTS))]
    return write_json(folder / "reviews.json", rows)


def host_cost(folder: Path, job: dict[str, Any]) -> tuple[float, float]:
    """The CPU milliseconds and tokens of a prediction, once the model is loaded."""
    execute, seconds = local._overlap, []
    per_model._fitter.cache_clear()  # A replica starts without the last run's.
    with (
        patch.object(local, "_overlap", lambda *given: seconds.append(cpu_seconds(lambda: execute(*given)))),
        patch.object(local, "local_hardware", lambda: Hardware(1, 1, 1, has_vllm=True)),
    ):
        out = tempfile.mkdtemp(dir=folder)
        rows = contrast_icl.run(job, out, local=True, quiet=True, until="evaluate").predictions
    return seconds[-1] / len(rows) * 1e3, rows.prompt_tokens.mean()


if __name__ == "__main__":
    parts = {
        "GPT2-xl": lambda folder: sweep(folder, "GPT2-xl", FULL_SWEEP),
        "LLaMA-7B": lambda folder: sweep(folder, "LLaMA-7B", FULL_SWEEP),
        "small": lambda folder: [sweep(folder, name, SMALL_SWEEP) for name in ("GPT2-xl", "LLaMA-7B")],
        "prefix": prefix,
        "generation": generation,
    }
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temp:
        os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"
        os.environ["MODELLED_CARD"] = f"{temp}/card"
        os.environ["PYTHONPATH"] = os.pathsep.join([MODELLED, os.environ.get("PYTHONPATH", "")])
        for part in sys.argv[1:] or parts:
            parts[part](Path(temp))
