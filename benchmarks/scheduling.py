"""Scheduling on a two-node Ray cluster with logical GPUs. The engine only waits: no model's speed is in this.

Usage: python benchmarks/scheduling.py [replicas] [grid]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow.dataset as ds

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from local_cluster import LocalCluster

ENGINE = "waiting_engine:WaitingEngine"
SHARDS, SHARD_TOKENS = 128, 256 * 105


def run_on(cluster: LocalCluster, folder: Path, job: dict[str, Any]) -> tuple[dict[str, Any], float, float]:
    """run.json, the seconds of the whole command, and the driver's peak memory in GB."""
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [Path(sys.executable).with_name("contrast-icl"), "run", "job.yaml", "--out", "out", "--quiet"]
    paths = [str(Path(__file__).parent.absolute()), os.environ.get("PYTHONPATH", "")]
    environment = cluster.environment | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    started = time.perf_counter()
    driver = subprocess.Popen(
        [*command, "--address", cluster.address], cwd=folder, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(driver.pid, 0)
    if status:
        sys.exit("The job failed.")
    return (
        json.loads((folder / "out/run.json").read_bytes()),
        time.perf_counter() - started,
        usage.ru_maxrss / 1e6,
    )


def replicas(cluster: LocalCluster) -> None:
    spans = {}
    for count in (1, 8):
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as muster:
            options = {"seconds_a_token": 1 / SHARD_TOKENS, "muster": muster}
            job = {
                "sources": "mr",
                "targets": {"name": "sst2", "sample": 1024},
                "models": {"name": "waiting", "engine": ENGINE, "replicas": count, "options": options},
                "shots": 2,
                "seeds": list(range(SHARDS // 4)),
            }
            record, seconds, _ = run_on(cluster, Path(folder), job)
        own = [replica for replica in record["replicas"] if replica["stage"] == "evaluate"]
        spans[count] = max(r["ended"] for r in own) - min(r["started"] for r in own)
        print(
            f"{len(own)} replicas: {SHARDS} shards in {spans[count]:.1f} s, "
            f"{spans[1] / spans[count] / count:.1%} of linear; "
            f"start-up, selection and report {seconds - spans[count]:.1f} s",
            flush=True,
        )


def grid(cluster: LocalCluster) -> None:
    """Six seeded methods: the paper's KATE and BM25 would be scored once, not per seed."""
    for share in (0.1, 1):
        options = {"seconds_a_token": 1e-7}
        job = {
            "sources": "imdb",
            "targets": [
                {"name": name, "sample": round(rows * share)} for name, rows in (("sst2", 1821), ("mr", 1066))
            ],
            "models": [
                {"name": f"waiting-{i}", "engine": ENGINE, "replicas": 1, "options": options}
                for i in range(4)
            ],
            "counterfactuals": {"human": {"method": "human", "data": "cad-imdb"}},
            "methods": [
                first + second for first in ("random", "balanced") for second in ("", "+human", "+unrelated")
            ],
            "shots": [2, 4, 8],
            "seeds": list(range(5)),
        }
        with tempfile.TemporaryDirectory() as folder:
            record, seconds, peak = run_on(cluster, Path(folder), job)
            rows = ds.dataset(f"{folder}/out/predictions").count_rows()
        if rows != sum(cell["n"] for cell in record["cells"]):
            sys.exit("Predictions are missing or repeated.")
        print(f"{rows:,} predictions: {seconds:.0f} s in all, driver's peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    parts = {"replicas": replicas, "grid": grid}
    if set(sys.argv[1:]) - parts.keys():
        sys.exit(__doc__)
    with LocalCluster(num_cpus=4, num_gpus=4) as started:
        started.add_node(num_cpus=4, num_gpus=4)
        for name in sys.argv[1:] or parts:
            parts[name](started)
