"""The selectors on all 25,000 IMDB training reviews and the 1,821 SST-2 test sentences, and `plan`.

Usage: python benchmarks/selection.py [bm25] [embedded] [long-prompts] [plan]
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import contrast_icl
from contrast_icl.core.text import words
from contrast_icl.data import load_dataset
from contrast_icl.data.spec import DataSpec
from contrast_icl.selectors.base import Candidates, Queries
from contrast_icl.selectors.choosing.chooser import shown_texts
from contrast_icl.selectors.registry import selector_class, selector_options
from contrast_icl.tasks.task import Task

K = 8
RANK_BM25_QUERIES = 20
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
STAND_INS = [
    "models=[openai-community/gpt2, {name: openai-community/gpt2-medium},"
    " {name: HuggingFaceTB/SmolLM2-135M-Instruct, window: 2048},"
    " {name: HuggingFaceTB/SmolLM2-360M-Instruct, window: 4096}]",
    "counterfactuals.cd.model=HuggingFaceTB/SmolLM2-1.7B-Instruct",
    f"encoder={ENCODER}",
]


def texts(name: str, split: str) -> list[str]:
    task = Task.model_validate("sentiment")
    return shown_texts(task, load_dataset(DataSpec(name=name), task, split).examples)


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median of the repeats."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)), result


def bm25(folder: Path) -> None:
    import bm25s
    import sklearn.utils.extmath  # noqa: F401 (no side's time includes its imports)
    from rank_bm25 import BM25Okapi

    pool = texts("imdb", "train")
    queries = texts("sst2", "test")
    candidates = Candidates(pool, [""] * len(pool), np.empty((len(pool), 0)))
    asked = Queries(queries, np.empty((len(queries), 0)), [frozenset()] * len(queries))
    index, ours = timed(lambda: selector_class("bm25")(candidates, selector_options("bm25", {})))
    seconds, chosen = timed(lambda: ours.choose(K, 0, asked), 5)
    print(f"ours: index {index:.2f} s, top {K} of {len(queries)} queries {seconds:.3f} s")

    peer = bm25s.BM25(method="robertson")
    index, _ = timed(lambda: peer.index([words(text) for text in pool], show_progress=False))
    tokens = [words(text) for text in queries]
    for threads in (0, multiprocessing.cpu_count()):
        theirs, _ = timed(lambda n=threads: peer.retrieve(tokens, k=K, n_threads=n, show_progress=False), 3)
        print(
            f"bm25s, n_threads={threads}: index {index:.2f} s, {theirs:.3f} s, {theirs / seconds:.2f} x ours"
        )

    okapi = BM25Okapi([words(text) for text in pool])
    rows = np.linspace(0, len(queries) - 1, RANK_BM25_QUERIES).astype(int)
    theirs, expected = timed(lambda: np.array([okapi.get_scores(tokens[row]) for row in rows]))
    theirs *= sum(map(len, tokens)) / sum(len(tokens[row]) for row in rows)  # Its time goes by words.
    gap = np.abs(np.array(list(ours.scores([queries[row] for row in rows]))) - expected).max()
    print(f"rank-bm25, scaled from {len(rows)} queries: {theirs:.0f} s, {theirs / seconds:.0f} x ours")
    print(f"largest difference in a score: {gap:.1e}")
    if gap > 1e-9 or [chosen[row] for row in rows] != np.argsort(-expected, kind="stable")[:, :K].tolist():
        sys.exit("The scores or the order differ from rank-bm25's.")


def embeddings(folder: Path) -> tuple[Path, Path]:
    """Latent semantic vectors as wide as the default encoder's, which would take hours on a CPU."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    counts = TfidfVectorizer(max_features=10_000, dtype=np.float32)
    encoder = make_pipeline(counts, TruncatedSVD(768, n_iter=1, random_state=0), Normalizer())
    np.save(folder / "pool.npy", encoder.fit_transform(texts("imdb", "train")))
    np.save(folder / "queries.npy", encoder.transform(texts("sst2", "test")))
    return folder / "pool.npy", folder / "queries.npy"


def one_selector(name: str, pool_file: Path, query_file: Path) -> None:
    pool = np.load(pool_file)
    queries = np.load(query_file)
    candidates = Candidates([""] * len(pool), [""] * len(pool), pool)

    def work() -> Any:
        selector: Any = selector_class(name)(candidates, selector_options(name, {}))
        asked = Queries([""] * len(queries), queries, [frozenset()] * len(queries))
        return selector.choose(K, 0, asked if selector.per_query else frozenset())

    seconds, _ = timed(work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name}: {K} of {len(pool)} x {pool.shape[1]} in {seconds:.2f} s with imports, peak {peak:.0f} MB")


def embedded(folder: Path) -> None:
    files = embeddings(folder)
    for name in ("cluster", "dpp", "kate", "dpp-query"):  # A process each, so that each has its own peak.
        process = multiprocessing.get_context("forkserver").Process(target=one_selector, args=(name, *files))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"{name} failed.")


def command(*arguments: str) -> str:
    program = [sys.executable, "-m", "contrast_icl.cli.main"]
    return subprocess.run([*program, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def long_prompts(folder: Path) -> None:
    """No timing: what eight IMDB reviews come to in GPT-2's window, on all of SST-2."""
    job = {"sources": "imdb", "targets": "sst2", "models": "openai-community/gpt2", "shots": 8}
    output = contrast_icl.run(job | {"overflow": ["cut-right", "shorten"]}, folder / "long", local=True)
    print(output.results[["overflow", "n", "accuracy", "shots_used", "warnings"]].to_string())
    print(output.predictions.groupby("overflow")[["shots_used", "prompt_tokens"]].agg(["min", "max"]))


def plan(folder: Path) -> None:
    for more in ([], ["overflow=[drop, shorten]"]):
        arguments = [word for setting in STAND_INS + more for word in ("--set", setting)]
        seconds, printed = timed(lambda words=arguments: command("plan", "paper-table6", "--json", *words))
        cells = json.loads(printed)["totals"]["cells"]
        print(f"plan paper-table6 {' '.join(more)}: {cells} cells, {seconds:.1f} s")


if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in (bm25, embedded, plan, long_prompts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    given = parser.parse_args()
    if unknown := set(given.parts) - parts.keys():
        parser.error(f"no part {', '.join(unknown)}")
    for part in given.parts or parts:
        with tempfile.TemporaryDirectory() as temp:
            parts[part](Path(temp))
