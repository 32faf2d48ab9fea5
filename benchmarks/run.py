"""Scoring speed: whole jobs of ours beside lm-evaluation-harness, on the same prompts, model and cores.

Usage: python benchmarks/run.py [PART ...] [--device cpu|cuda] [--engine transformers|vllm]
It uses a GPU where there is one.
Our time is the evaluate stage's, with fitting, tokenising and writing. Neither side's includes loading.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peer import peer_rate
from transformers import AutoConfig, AutoTokenizer

import contrast_icl
from contrast_icl.engines.prepacking import prepack

MODEL = "openai-community/gpt2"
PREFIX_TOKENS, SHOTS = 860, 4


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: str
    engine: str
    queries: int | None

    def run(
        self, name: str, *flags: str, dtype: str = "float32", **keys: Any
    ) -> tuple[contrast_icl.Output, float]:
        """In a process of its own. Returns the output and the seconds of the whole command."""
        model = {"name": MODEL, "engine": self.engine, "dtype": dtype, "gpus": int(self.device == "cuda")}
        job, out = self.folder / f"{name}.yaml", self.folder / name
        job.write_text(json.dumps({"models": model} | keys))
        command = [
            Path(sys.executable).with_name("contrast-icl"),
            "run",
            job,
            "--out",
            out,
            "--quiet",
            *flags,
        ]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return contrast_icl.load(out), time.perf_counter() - started

    @cached_property
    def shared_job(self) -> dict[str, Any]:
        return {
            "sources": self._prefix_source(),
            "targets": {"name": "sst2", "sample": self.queries},
            "shots": SHOTS,
        }

    @cached_property
    def shared_run(self) -> tuple[contrast_icl.Output, float]:
        return self.run("shared", "--local", **self.shared_job)

    def compare(self, title: str, output: contrast_icl.Output, sample: int) -> None:
        """The peer scores `sample` of the prompts."""
        (cell,) = output.cells
        rows = list(output.prompts(cell))
        ours = len(rows) / scoring_seconds(output)
        theirs, notes = peer_rate(
            MODEL, self.engine, self.device, rows[:: max(1, len(rows) // sample)][:sample]
        )
        tokens = sum(row["prompt_tokens"] for row in rows) / len(rows)
        print(f"{title}, {len(rows):,} prompts of {tokens:.0f} tokens, {self.engine} on {self.device}")
        print(f"  ours {ours:.2f} a second, lm-evaluation-harness {theirs:.3f} ({notes})")
        print(f"  {ours / theirs:.2f} times as fast", flush=True)

    def _prefix_source(self) -> str:
        """The first two IMDB reviews of each label that take a quarter of the prefix."""
        tokenizer, task = AutoTokenizer.from_pretrained(MODEL), contrast_icl.Task.model_validate("sentiment")
        examples, chosen = contrast_icl.read_examples("imdb"), []
        for label in task.labels:
            own = (example for example in examples if example.label == label)
            blocks = ((e.text, tokenizer.tokenize(task.kind.demonstration(e), verbose=False)) for e in own)
            texts = (text for text, tokens in blocks if abs(len(tokens) + 2 - PREFIX_TOKENS / SHOTS) <= 2)
            chosen += [{"text": text, "label": label} for text in islice(texts, SHOTS // 2)]
        (self.folder / "four.json").write_text(json.dumps(chosen))
        return str(self.folder / "four.json")


def scoring_seconds(output: contrast_icl.Output) -> float:
    """From the start of the first shard to the end of the last."""
    replicas = [replica for replica in output.run["replicas"] if replica["stage"] == "evaluate"]
    return max(replica["ended"] for replica in replicas) - min(replica["started"] for replica in replicas)


def shared(bench: Bench) -> None:
    output, _ = bench.shared_run
    needed, rate = needed_operations(output) / scoring_seconds(output), product_rate(bench.device)
    bench.compare("Shared prefix", output, 8 if bench.device == "cpu" else 512)
    print(
        f"  {needed / 1e9:.1f} of {rate / 1e9:.1f} GFLOP/s, {needed / rate:.0%} of the matrix-product rate",
        flush=True,
    )


def needed_operations(output: contrast_icl.Output) -> float:
    """Products and attention for each distinct token. In the last layer most need only keys and values."""
    config, rows = AutoConfig.from_pretrained(MODEL), output.predictions
    width, layers, tokens = config.n_embd, config.n_layer, output.run["stages"]["evaluate"]["tokens_computed"]
    context = rows.prompt_tokens.mean() - (tokens - PREFIX_TOKENS) / len(rows) / 2
    layer = 24 * width**2 + 4 * width * context
    return tokens * ((layers - 1) * layer + 4 * width**2) + len(rows) * (
        layer + 2 * width * config.vocab_size
    )


def product_rate(device: str) -> float:
    """The best over a square product and GPT-2's own shapes, by torch's kernel and by the one that we use."""
    best = 0.0
    for rows, inner, columns in ((2048, 2048, 2048), (1024, 768, 3072), (1024, 3072, 768)):
        plain = torch.nn.Sequential(torch.nn.Linear(inner, columns, device=device)).requires_grad_(False)
        prepacked, left = deepcopy(plain), torch.randn(rows, inner, device=device)
        prepack(prepacked)
        for layer in (plain, prepacked) * 6:
            started = time.perf_counter()
            layer(left)[0, 0].item()
            best = max(best, 2 * rows * inner * columns / (time.perf_counter() - started))
    return best


def per_query(bench: Bench) -> None:
    count = 16 if bench.device == "cpu" else 1821
    targets = {"name": "sst2", "sample": count}
    output, _ = bench.run("per-query", "--local", sources="imdb", targets=targets, methods="bm25", shots=2)
    bench.compare("BM25 prompts", output, count)


def nested(bench: Bench) -> None:
    job, tokens = {"sources": "mr", "targets": {"name": "sst2", "sample": 16}, "methods": "bm25"}, []
    for shots in ([8], [2, 4, 8]):
        output, _ = bench.run(f"nested-{len(shots)}", "--local", **job, shots=shots)
        tokens.append(output.run["stages"]["evaluate"]["tokens_computed"])
    print(
        f"2, 4 and 8 shots: {tokens[1]:,} tokens, {tokens[1] / tokens[0]:.2f} times those of 8 alone",
        flush=True,
    )


def through_ray(bench: Bench) -> None:
    job = bench.shared_job
    runs = [bench.shared_run, bench.run("ray", **job)]
    (local, local_rest), (ray, ray_rest) = (
        (s := scoring_seconds(output), whole - s) for output, whole in runs
    )
    print(f"Through Ray {ray:.1f} s, --local {local:.1f} s: {ray / local - 1:+.1%}")
    print(f"  start-up, selection and report: {ray_rest:.1f} s and {local_rest:.1f} s")
    print(f"Running it again: {bench.run('ray', **job)[1]:.1f} s", flush=True)


def bfloat16(bench: Bench) -> None:
    job = bench.shared_job | {"targets": {"name": "sst2", "sample": 64 if bench.device == "cpu" else None}}
    runs = [bench.run(dtype, "--local", dtype=dtype, **job)[0] for dtype in ("float32", "bfloat16")]
    wide, narrow = (np.stack(list(output.predictions.logprobs)) for output in runs)
    gaps, changed = np.abs(wide - narrow), (wide.argmax(1) != narrow.argmax(1)).sum()
    calibrated = ((wide - wide.mean(0)).argmax(1) != (narrow - narrow.mean(0)).argmax(1)).sum()
    print(f"bfloat16: log-probabilities differ by {gaps.mean():.3f} on average and {gaps.max():.3f} at most")
    print(
        f"  {changed} of {len(wide):,} predictions change; so do {calibrated} after batch calibration",
        flush=True,
    )


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part for part in (shared, per_query, nested, through_ray, bfloat16)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument(
        "--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--engine", choices=("transformers", "vllm"), default="transformers")
    parser.add_argument("--queries", type=int, help="for the shared prefix: a sample in place of all 1,821")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"no part {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as temp:
        bench = Bench(Path(temp), given.device, given.engine, given.queries)
        for part in given.parts or parts:
            parts[part](bench)
