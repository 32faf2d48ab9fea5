"""Speed and memory of `predict` on many made-up rows, beside a sweep. The engine answers at once.

Usage: python benchmarks/predict.py [--rows 1000000] [--sweep-rows 50000] [--method random] [--local]
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent.absolute()
MODEL = {"name": "instant", "engine": "waiting_engine:WaitingEngine", "options": {"seconds_a_token": 0}}


def write_rows(path: Path, rows: int, labelled: bool) -> None:
    """Writes an id and a text of 30 words in each row."""
    words = (HERE.parent / "jobs/ready/model-written-films.csv").read_text().split()
    draw = random.Random(rows)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"][: 2 + labelled])
        for row in range(rows):
            writer.writerow([f"{row:07}", " ".join(draw.choices(words, k=30)), row % 2][: 2 + labelled])


def measured(folder: Path, *arguments: str) -> str:
    """Runs a command. Returns its times, and the peak memory of its largest process."""
    command = [Path(sys.executable).with_name("contrast-icl"), *arguments]
    paths = os.pathsep.join(filter(None, (str(HERE), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": paths}
    started = time.perf_counter()
    driver = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(driver.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    seconds = time.perf_counter() - started
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return f"{seconds:.0f} s, {cpu_seconds:.0f} CPU s, peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def check_rows(folder: Path) -> None:
    with (folder / "new.csv").open() as given, (folder / "labelled.csv").open() as written:
        for before, after in zip(csv.reader(given), csv.reader(written), strict=True):
            if after[:2] != before or not after[2]:
                sys.exit(f"{before} came back as {after}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--sweep-rows", type=int, default=50_000)
    parser.add_argument("--method", default="random")
    parser.add_argument("--local", action="store_true")
    given = parser.parse_args()
    flags = ["--quiet", *["--local"] * given.local]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "pool.csv", 200, labelled=True)
        write_rows(folder / "target.csv", given.sweep_rows, labelled=True)
        write_rows(folder / "new.csv", given.rows, labelled=False)
        job = {"sources": "pool.csv", "targets": "target.csv", "models": MODEL, "methods": given.method}
        (folder / "job.yaml").write_text(json.dumps(job))
        sweep = measured(folder, "evaluate", "job.yaml", "--out", "out", *flags)
        print(f"sweep of one cell, {given.sweep_rows:,} rows: {sweep}", flush=True)
        measured(folder, "choose", "out", "--to", "best.json", "--calibration", "batch")
        megabytes = (folder / "new.csv").stat().st_size / 1e6
        for title in ("predict", "predict again"):
            found = measured(folder, "predict", "best.json", "new.csv", "--to", "labelled.csv", *flags)
            print(f"{title}, {given.rows:,} rows of {megabytes:,.0f} MB: {found}", flush=True)
        check_rows(folder)


if __name__ == "__main__":
    main()
