"""Multiple-choice and free-form jobs beside lm-evaluation-harness: equal results, and the speed of each.

Usage: python benchmarks/tasks.py [quiz] [shared] [unshared]
The peer writes its own prompts from the same rows and grades its own replies. This exits if a prompt, a
score, a reply or a grade differs. Our time is the evaluate stage's, with fitting, grading and writing. The
peer's is that of its model calls alone, at the best of its batch sizes. Neither includes loading.
"""

import argparse
import json
import logging
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from datasets import Dataset, DatasetDict
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM

import contrast_icl
from contrast_icl.jobs.config.jobfile import READY
from contrast_icl.jobs.stages import evaluate as stage
from contrast_icl.jobs.stages import evaluate_work

MODEL = "openai-community/gpt2"
GPU = torch.cuda.is_available()
MAX_TOKENS = 8
TOLERANCE = 1e-3
MEAN = {"aggregation": "mean", "higher_is_better": True}
Row = dict[str, Any]


@dataclass(frozen=True)
class Case:
    demos: list[Row]
    queries: list[Row]
    peer_queries: dict[str, int]
    """How many of them the peer gets, by type of task. It takes the same time for each."""
    batch_sizes: tuple[int, ...]
    opening: str = "Q: "


def quiz() -> Case:
    """The model-written quiz, whose questions have two to four options."""
    task = {"type": "multiple-choice", "fields": "question", "template": "{question} {label}"}
    demos, queries = (
        [
            {"question": one.text, "choices": one.options, "answer": one.options["ABCD".index(one.label)]}
            for one in contrast_icl.read_examples(READY / "quiz/model-written-quiz.csv", task, split=split)
        ]
        for split in ("train", "test")
    )
    return Case(demos[:2], queries, {"multiple-choice": 20, "free-form": 20}, batch_sizes=(8,))


def shared() -> Case:
    """Short questions after the same 750 or so tokens of demonstrations."""
    rows = _endings("mr", 12, 16)
    return Case(rows[:32], rows[32:96], {"multiple-choice": 1, "free-form": 2}, batch_sizes=(1, 4))


def unshared() -> Case:
    """Passages with no demonstrations, and not even a first word of the template in common."""
    rows = _endings("imdb", 60, 100)[:16]
    return Case([], rows, {"multiple-choice": 2, "free-form": 16}, batch_sizes=(1, 8, 16), opening="")


def _endings(name: str, fewest: int, most: int) -> list[Row]:
    """Asks how texts of this many words end. Each ending stands among those of three other texts."""
    texts = (one.text.removesuffix(" .").split() for one in contrast_icl.read_examples(name))
    kept = [words for words in texts if fewest <= len(words) <= most and "<br" not in " ".join(words)]
    draw = random.Random(0)
    kept = draw.sample(kept, 128)
    endings = [" ".join(words[-2:]) for words in kept]
    rows = []
    for words, ending in zip(kept, endings, strict=True):
        options = draw.sample([ending, *draw.sample(sorted(set(endings) - {ending}), 3)], 4)
        rows.append({"question": " ".join(words[:-2]), "choices": options, "answer": ending})
    return rows


@contextmanager
def timed(owner: Any, name: str) -> Iterator[np.ndarray]:
    """Yields the wall-clock and CPU seconds that are spent in a function."""
    seconds = np.zeros(2)
    function: Callable[..., Any] = getattr(owner, name)

    def wrapper(*args: Any, **keys: Any) -> Any:
        seconds[:] -= time.perf_counter(), time.process_time()
        result = function(*args, **keys)
        seconds[:] += time.perf_counter(), time.process_time()
        return result

    with patch.object(owner, name, wrapper):
        yield seconds


def ours(kind: str, case: Case, folder: Path) -> tuple[list[Row], np.ndarray]:
    """Returns the predictions, and the seconds for each."""
    (folder / "demos.json").write_text(json.dumps(case.demos or case.queries))
    (folder / "queries.json").write_text(json.dumps(case.queries))
    task = {"type": kind, "fields": "question", "template": case.opening + "{question}\nA: {label}"}
    job = {
        "task": task | ({"max_tokens": MAX_TOKENS, "strict": True} if kind == "free-form" else {}),
        "sources": str(folder / "demos.json"),
        "targets": str(folder / "queries.json"),
        "models": {"name": MODEL, "engine": "transformers", "dtype": "float32", "gpus": int(GPU)},
        "shots": len(case.demos),
    }
    if case.demos:
        ids = [f"demos-{row}" for row in range(len(case.demos))]
        job |= {"methods": "fixed", "selectors": {"fixed": {"ids": ids}}}
    with (
        timed(stage, "evaluate") as whole,
        timed(evaluate_work, "load_engine") as loading,
        patch("contrast_icl.reporting.page.report.write_report"),
    ):
        output = contrast_icl.run(job, folder / kind, local=True, quiet=True)
    (cell,) = output.cells
    return list(output.prompts(cell)), (whole - loading) / len(case.queries)


@cache
def peer_model() -> HFLM:
    model = HFLM(MODEL, device="cuda" if GPU else "cpu", dtype="float32")
    model.model.generate(
        torch.ones(1, 8, dtype=torch.long, device=model.device), max_new_tokens=2
    )  # Warms up.
    return model


def theirs(kind: str, case: Case, batch_size: int) -> tuple[list[Row], np.ndarray]:
    """Returns the peer's logged samples, and the seconds for each."""
    queries = case.queries[: case.peer_queries[kind]]
    splits = {"train": Dataset.from_list(case.demos or queries), "test": Dataset.from_list(queries)}
    config: Row = {
        "task": "peer",
        "custom_dataset": lambda **_: DatasetDict(splits),
        "test_split": "test",
        "fewshot_split": "train",
        "fewshot_config": {"sampler": "first_n"},
        "num_fewshot": len(case.demos),
        "doc_to_text": lambda row: f"{case.opening}{row['question']}\nA:",
    }
    if kind == "multiple-choice":
        config |= {
            "output_type": "multiple_choice",
            "doc_to_choice": "choices",
            "doc_to_target": lambda row: row["choices"].index(row["answer"]),
            "metric_list": [MEAN | {"metric": name} for name in ("acc", "acc_norm")],
        }
    else:
        config |= {
            "output_type": "generate_until",
            "doc_to_target": lambda row: row["answer"],
            "generation_kwargs": {"until": ["\n"], "max_gen_toks": MAX_TOKENS, "do_sample": False},
            "filter_list": [
                {"name": "strip", "filter": [{"function": "remove_whitespace"}, {"function": "take_first"}]}
            ],
            "metric_list": [MEAN | {"metric": "exact_match"}],
        }
    model = peer_model()
    model.batch_size_per_gpu = batch_size
    with timed(model, "loglikelihood" if kind == "multiple-choice" else "generate_until") as seconds:
        found = evaluate(model, {"peer": ConfigurableTask(config=config)}, bootstrap_iters=0)
    return sorted(found["samples"]["peer"], key=lambda sample: sample["doc_id"]), seconds / len(queries)


def agreement(kind: str, rows: list[Row], samples: list[Row]) -> str:
    """Describes how the two sides agree. Exits if they do not."""
    pairs = {"prompts": ([row["prompt"] for row in rows], [one["arguments"][0][0] for one in samples])}
    if kind == "multiple-choice":
        columns = {"acc": "prediction", "acc_norm": "prediction_length"}
        grades = {name: [row[column] == row["label"] for row in rows] for name, column in columns.items()}
        scores = [score for one in samples for score, _ in one["filtered_resps"]]
        gap = np.abs(np.concatenate([row["logprobs"] for row in rows]) - scores).max()
        if not gap <= TOLERANCE:
            raise SystemExit(f"The scores differ from lm-evaluation-harness's by {gap:.1e}.")
        found = f"scores within {gap:.0e}"
    else:
        grades = {"exact_match": [row["exact_match"] for row in rows]}
        # The peer also stops at a line break before the first word, where we read on.
        first_lines = [row["reply"].partition("\n")[0] for row in rows]
        pairs["replies"] = first_lines, [one["resps"][0][0] for one in samples]
        found = "equal replies"
    pairs |= {name: (own, [bool(one[name]) for one in samples]) for name, own in grades.items()}
    for name, (own, other) in pairs.items():
        if own != other:
            raise SystemExit(f"The {name} differ from lm-evaluation-harness's:\n{own}\n{other}")
    shares = ", ".join(f"{name} {np.mean(own):.0%}" for name, own in grades.items())
    return f"on {len(rows)}: equal prompts, {found}, and on both sides {shares}"


def compare(name: str, kind: str, case: Case) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows, own = ours(kind, case, Path(folder))
    requests = case.peer_queries[kind] * (4 if kind == "multiple-choice" else 1)
    runs = [theirs(kind, case, size) for size in {min(size, requests) for size in case.batch_sizes}]
    notes = [agreement(kind, rows[: len(samples)], samples) for samples, _ in runs]
    peer = np.min([seconds for _, seconds in runs], axis=0)
    tokens = np.mean([row["prompt_tokens"] for row in rows])
    print(f"{name}, {kind}: {len(rows)} prompts of {tokens:.0f} tokens; {notes[0]}")
    for clock, first, second in zip(("wall-clock", "CPU"), own, peer, strict=True):
        print(f"  {clock} seconds each: ours {first:.3f}, theirs {second:.3f}, ratio {second / first:.1f}")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (quiz, shared, unshared)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; by default all")
    parser.add_argument("--type", choices=("multiple-choice", "free-form"), help="by default both")
    given = parser.parse_args()
    if unknown := set(given.cases) - cases.keys():
        parser.error(f"no case {', '.join(unknown)}")
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:  # Warms up, as the peer does.
        ours("free-form", replace(quiz(), queries=quiz().queries[:1]), Path(folder))
    for name in given.cases or cases:
        case = cases[name]()
        for kind in [given.type] if given.type else case.peer_queries:
            compare(name, kind, case)
