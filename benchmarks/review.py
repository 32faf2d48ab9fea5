"""Times the review page on all 25,000 IMDB training reviews: python benchmarks/review.py DIR

The edits are made by rule, so this says nothing of quality. It needs Playwright, and chromium on PATH.
"""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

import contrast_icl
from contrast_icl.jobs.export import write_review

_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
_KEYS = 50
# Reading a height makes the browser lay out the page after each key.
_PRESS = """count => {
  for (let i = 0; i < count; i++) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "r", bubbles: true}));
    document.body.offsetHeight;
  }
}"""


def cpu_seconds() -> float:
    """Adds up the CPU time of this process and of the browser's."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


@contextmanager
def timed(name: str, repeats: int = 1) -> Iterator[None]:
    cpu_before = cpu_seconds()
    started = time.perf_counter()
    yield
    wall = (time.perf_counter() - started) / repeats
    cpu = (cpu_seconds() - cpu_before) / repeats
    print(f"{name}: {cpu:.3f} s of CPU, {wall:.3f} s by the clock", flush=True)


def run_bank(method: str, data: Path, out: Path) -> contrast_icl.Output:
    job = {"sources": "imdb", "counterfactuals": {"bank": {"method": method, "data": str(data)}}}
    return contrast_icl.run(job, out, until="generate", local=True, quiet=True)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "pairs.jsonl").open("w") as file:
        for example in contrast_icl.read_examples("imdb"):
            edit = re.sub(r"\b(is|was)\b", r"\1 not", example.text)
            print(
                json.dumps({"text": example.text, "label": example.label, "counterfactual": edit}), file=file
            )
    output = run_bank("human", folder / "pairs.jsonl", folder / "out")
    with timed("write the page"):
        path = Path(write_review(output, None, None, force=True).location)
    print(f"size: {path.stat().st_size / 1e6:.0f} MB")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)
        page = browser.new_page(offline=True)
        with timed("open"):
            page.goto(path.as_uri(), timeout=0)
        with timed("a decision", _KEYS):
            page.evaluate(_PRESS, _KEYS)
        with timed("search"):
            page.fill("[name=search]", "waste of time")
        with timed("download"), page.expect_download(timeout=0) as started:
            page.click("#download", timeout=0)
        started.value.save_as(folder / "reviewed.jsonl")
    with timed("import"):
        bank = run_bank("imported", folder / "reviewed.jsonl", folder / "again").counterfactuals("bank")
    print(f"{len(bank):,} rows, of which {bank.reviewed.sum()} reviewed and {bank.corrected.sum()} corrected")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
