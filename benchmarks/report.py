"""Time, memory and size of the results, the report and the printed table, on the paper's grid.

The predictions are simulated, and the texts are random words, as many as in a review.
Usage: python benchmarks/report.py DIR
"""

import io
import multiprocessing
import re
import resource
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from rich.console import Console

from contrast_icl.core.cell import Cell, SelectionKey
from contrast_icl.core.hashing import derived_seed, digest
from contrast_icl.core.records import Example
from contrast_icl.outputs.output import Output
from contrast_icl.outputs.prompt_texts import PATCH_SCHEMA, shard_metadata
from contrast_icl.reporting.page.report import write_report
from contrast_icl.reporting.results import write_results
from contrast_icl.reporting.terminal import print_summary
from contrast_icl.storage.folder import Folder
from contrast_icl.storage.store import Store

QUERIES = 2000
POOL = 25_000


def made_up_examples(prefix: str, count: int, words: int, labels: tuple[str, ...]) -> list[Example]:
    """Texts drawn from 30,000 words by Zipf's law."""
    rng = np.random.default_rng(count)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    vocabulary = np.array(["".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(30_000)], object)
    weights = 1 / np.arange(1, len(vocabulary) + 1)
    texts = rng.choice(vocabulary, (count, words), p=weights / weights.sum())
    return [Example(f"{prefix}{i}", (" ".join(text),), labels[i % 2]) for i, text in enumerate(texts)]


def simulate(folder: str) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
    from made_up_output import DETERMINISTIC, TASK, grid, simulated, write_output

    from contrast_icl.jobs.config.jobfile import load_job

    store = Store(Folder.at(folder))
    queries = made_up_examples("", QUERIES, 20, TASK.labels)
    pool = made_up_examples("demo-", POOL, 230, TASK.labels)
    references = shard_metadata(
        store.put_examples(pool), store.put_examples(queries), TASK.kind.shared_continuations
    )

    @cache
    def prompts(key: SelectionKey) -> str:
        """Stores one selection's prompts. A retriever gives every query demonstrations of its own."""
        rng = np.random.default_rng(derived_seed(vars(key)))
        picks = rng.integers(POOL, size=(QUERIES if key.method in DETERMINISTIC else 1, key.shots))
        demos = [[pool[i].id for i in row] for row in picks] * (QUERIES // len(picks))
        columns = {"example_id": [query.id for query in queries], "demo_ids": demos}
        columns |= {field.name: pa.nulls(QUERIES, field.type) for field in PATCH_SCHEMA}
        store.write(digest(vars(key)), pa.table(columns, metadata=references))
        return digest(vars(key))

    def table(cell: Cell, n: int) -> pa.Table:
        return simulated(cell, n).replace_schema_metadata({"shards": prompts(cell.selection_key)})

    job = load_job("paper-table6")
    cells = grid([model.label for model in job.models], ["imdb"], ["sst2", "mr"], job.methods, job.shots)
    keys = job.model_dump(mode="json")
    write_output(folder, cells, QUERIES, table, job=keys, text=lambda _, id_: queries[int(id_)].text)


def main(folder: str) -> None:
    maker = multiprocessing.get_context("spawn").Process(target=simulate, args=(folder,))
    maker.start()
    maker.join()
    output = Output(folder)
    print(f"{len(output.cells)} cells, {sum(entry['n'] for entry in output.cells.values()):,} predictions")
    for name, step in (
        ("results", write_results),
        ("report", write_report),
        ("printed table", lambda output: print_summary(output, Console(file=io.StringIO()))),
    ):
        started = time.perf_counter()
        step(Output(folder))
        print(f"{name}: {time.perf_counter() - started:.2f} s")
    page = output.folder.read("report.html")
    print(f"report.html: {len(page) / 1e6:.1f} MB.", re.findall(r"To stay small.*?cell\.", page.decode())[0])
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1])
