"""What fitting and storing prompts costs the host, on an engine that answers at once.

Usage: python benchmarks/host.py [cpu] [shots] [labels] [bytes]
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from transformers import AutoTokenizer

import contrast_icl
from contrast_icl.evaluation.fitting import Fitter
from contrast_icl.jobs.stages import evaluate
from contrast_icl.tokenization.tokenizer import Tokenizer

GPT2 = "openai-community/gpt2"
INSTANT = {"name": "instant", "engine": "instant_engine:InstantEngine", "tokenizer": GPT2, "window": 1024}
SMALL_SWEEP = {
    "sources": "imdb",
    "targets": "sst2",
    "counterfactuals": {"human": {"method": "human", "data": "cad-imdb"}},
    "methods": ["random", "bm25", "random+human"],
    "shots": [2, 4, 8],
    "seeds": [0, 1, 2],
}


def cpu(folder: Path) -> None:
    output, seconds = evaluate_stage(SMALL_SWEEP | {"models": INSTANT}, folder / "cpu")
    rows = output.run["stages"]["evaluate"]["rows_computed"]
    print(f"{rows:,} predictions: {seconds:.1f} CPU seconds, {seconds / rows * 1e3:.3f} ms each")
    print(f"  {prediction_bytes(output):.0f} bytes a prediction")
    print(f"  the whole output, with its copy of the data: {folder_bytes(output, '') / 1e6:.1f} MB")


def shots(_: Path) -> None:
    """Each time with nothing tokenised yet, and the best of five."""
    pretrained = AutoTokenizer.from_pretrained(GPT2)
    task = contrast_icl.Task.model_validate("sentiment")
    query, *pool = random.Random(0).sample(contrast_icl.read_examples("mr"), 1001)

    def seconds(count: int, window: int, overflow: Any) -> float:
        fitter = Fitter(task, Tokenizer(pretrained), window)
        return cpu_seconds(lambda: fitter.fit(pool[:count], range(count), query, overflow))

    # In a window that grows with the shots, the same share of the demonstrations fits.
    for title, windows in (("of 1,024", (1024, 1024)), ("of 20 tokens a shot", (2000, 20_000))):
        for overflow in ("drop", "shorten"):
            few, many = (
                min(seconds(count, window, overflow) for _ in range(5))
                for count, window in zip((100, 1000), windows, strict=True)
            )
            times = f"{few * 1e3:.1f} ms at 100 shots, {many * 1e3:.1f} ms at 1,000"
            print(f"`{overflow}` in a window {title}: {times}, {many / few:.1f} times", flush=True)


def labels(folder: Path) -> None:
    """MR's sentences under made-up labels of two words."""
    examples = random.Random(0).sample(contrast_icl.read_examples("mr"), 4024)
    words = sorted({word for example in examples for word in example.text.split() if word.isalpha()})
    for count in (2, 150):
        draw = random.Random(0)
        names = [" ".join(draw.sample(words, 2)) for _ in range(count)]
        job = {"task": {"template": "Text: {text}\nIntent: {label}", "labels": names}}
        for key, some in (("sources", examples[:3000]), ("targets", examples[3000:])):
            rows = [{"text": example.text, "label": draw.choice(names)} for example in some]
            job[key] = write_json(folder / f"{key}-{count}.json", rows)
        job |= {"models": INSTANT, "methods": "bm25", "shots": 16}
        output, seconds = evaluate_stage(job, folder / f"labels-{count}")
        print(f"bm25, 16 shots, {count} labels: {seconds / len(output.predictions) * 1e3:.1f} ms a query")


def stored_bytes(folder: Path) -> None:
    model = INSTANT | {"window": 131_072}
    for count, window, overflow in ((8, None, "drop"), (256, None, "drop"), (8, 1024, "shorten")):
        job = {"sources": "imdb", "targets": {"name": "sst2", "sample": 128}, "methods": "bm25"}
        job |= {"models": model | {"window": window or model["window"]}, "shots": count, "overflow": overflow}
        output, _ = evaluate_stage(job, folder / f"bytes-{count}-{overflow}")
        tokens = output.predictions.prompt_tokens.mean()
        size = prediction_bytes(output)
        print(
            f"bm25, {count} shots, `{overflow}`: {tokens:,.0f} tokens a prompt, stored in {size:,.0f} bytes"
        )


def evaluate_stage(job: dict[str, Any], out: Path) -> tuple[contrast_icl.Output, float]:
    """Runs the job in this process. Gives the CPU seconds of its evaluate stage, on all threads."""
    contrast_icl.build_prompt([("a", 0)], "b", shots=1, task="sentiment", model=GPT2)  # Loads the tokenizer.
    stage, spent = evaluate.evaluate, []

    def timed(*arguments: Any) -> list[Any]:
        failures = []
        spent.append(cpu_seconds(lambda: failures.extend(stage(*arguments))))
        return failures

    with patch.object(evaluate, "evaluate", timed):
        return contrast_icl.run(job, out, local=True, quiet=True), sum(spent)


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def prediction_bytes(output: contrast_icl.Output) -> float:
    """Of one prediction, in the store and in the published files together."""
    both = folder_bytes(output, "store/predictions") + folder_bytes(output, "predictions")
    return both / sum(cell["n"] for cell in output.cells.values())


def folder_bytes(output: contrast_icl.Output, name: str) -> int:
    return sum(path.stat().st_size for path in Path(output.folder.path(name)).rglob("*") if path.is_file())


def write_json(path: Path, rows: list[dict[str, str]]) -> str:
    path.write_text(json.dumps(rows))
    return str(path)


if __name__ == "__main__":
    parts = {
        "cpu": cpu,
        "shots": shots,
        "labels": labels,
        "bytes": stored_bytes,
    }
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temp:
        for part in sys.argv[1:] or parts:
            parts[part](Path(temp))
