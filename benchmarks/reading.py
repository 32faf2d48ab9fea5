"""CPU time and peak memory of reading 25,000 and 250,000 reviews.

The reviews are made up, about as long as IMDB's. Usage: python benchmarks/reading.py [csv] [jsonl] [parquet]
"""

import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

SIZES = (25_000, 250_000)
FORMS = ("csv", "jsonl", "parquet")
_WORDS = ("the", "film", "plot,", "was", "not", '"good"', "dull.", "acting", "and", "really", "<br />")
_MB = 1e6


def reviews(count: int) -> Iterator[tuple[str, int]]:
    """Yields distinct texts of about 1,400 bytes, with commas and quotes. One in ten is not ASCII."""
    rng = random.Random(0)
    bodies = [" ".join(rng.choices(_WORDS, k=rng.randint(40, 440))) for _ in range(1000)]
    for row in range(count):
        yield f"{bodies[row % len(bodies)]} {'café' if row % 10 == 0 else 'cafe'} {row}", row % 2


def write(path: Path, count: int) -> None:
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        texts, labels = zip(*reviews(count), strict=True)
        pq.write_table(pa.table({"text": texts, "label": labels}), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.writer(file)
            writer.writerow(("text", "label"))
            writer.writerows(reviews(count))
        else:
            file.writelines(json.dumps({"text": text, "label": n}) + "\n" for text, n in reviews(count))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def read(path: Path, count: int) -> None:
    from contrast_icl.data import load_dataset
    from contrast_icl.data.spec import DataSpec
    from contrast_icl.tasks.task import Task

    before = peak_bytes()
    started = time.process_time()
    data = load_dataset(DataSpec(name=str(path)), Task.model_validate("sentiment"))
    seconds = time.process_time() - started
    peak = peak_bytes() - before
    if [(e.text, int(e.label == "Positive")) for e in data.examples] != list(reviews(count)):
        sys.exit(f"{path} was misread.")
    size = path.stat().st_size
    print(f"| {path.suffix[1:]} | {count:,} | {size / _MB:,.0f} | {seconds:.2f} | {peak / _MB:,.0f} |")


def main(forms: list[str]) -> None:
    if not set(forms) <= set(FORMS):
        sys.exit(__doc__)
    print("| Form | Reviews | File, MB | CPU, s | Peak memory, MB |\n|---|--:|--:|--:|--:|", flush=True)
    for form in forms:
        for count in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                # A process each, since a peak never falls and a child inherits its parent's.
                for step in ("--write", "--read"):
                    subprocess.run(
                        [sys.executable, __file__, step, f"{folder}/a.{form}", str(count)], check=True
                    )


if __name__ == "__main__":
    if step := {"--write": write, "--read": read}.get("".join(sys.argv[1:2])):
        step(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main(sys.argv[1:] or list(FORMS))
