"""All of IMDB through the command line and Ray, against a server that misbehaves, with one kill midway.

The server edits by rule, so this shows the plumbing and nothing of quality. Linux only.
Usage: python benchmarks/faulty_server.py [--rows 300] [--method prompt] [--no-judge] [--keep DIR]
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from hashlib import sha1
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from contrast_icl.data import load_dataset
from contrast_icl.data.spec import DataSpec
from contrast_icl.tasks.task import Task

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from local_cluster import kill_tree
from scripted_server import DROP, HANG, Call, Response, ScriptedServer, error

KEY = "scripted-4Hq8Zr2Lw6Tn0Bx5Kd9V"
CONCURRENCY = 16
TASK = Task.model_validate("sentiment")
ENDINGS = {"Negative": "In truth it was dreadful.", "Positive": "In truth it was splendid."}
FAULTS = {
    "429": (0.01, error(429, "Slow down.", {"retry-after-ms": "20"})),
    "500": (0.01, error(500, f"Failed for the key {KEY}.")),
    "hang": (0.001, HANG),
    "dropped connection": (0.002, DROP),
    "garbage body": (0.005, Response(b'\xff{"choices": [{"mess')),
    "cut reply": (0.005, lambda call: call.reply("{", "length")),
}
_EDIT = re.compile(
    r"(?s)label of the following text is (?P<a>\w+), text: (?P<first>.*)\. Generate the counterfactual"
    r"|^Generate the counterfactual of (?P<second>.*?) with its rationale .*original label (?P<b>\w+)"
)


class Editor:
    """Appends a verdict. Its faults depend on the request and on how often it has come, not on timing."""

    def __init__(self) -> None:
        self.asked, self.answered, self.injected = Counter[bytes](), Counter[bytes](), Counter[str]()
        self.edits = 0
        self._lock = threading.Lock()

    def __call__(self, call: Call) -> Any:
        request = sha1(json.dumps(call.body).encode()).digest()
        with self._lock:
            self.asked[request] += 1
            draw = random.Random(request + bytes([self.asked[request]])).random()
            for name, (share, fault) in FAULTS.items():
                if (draw := draw - share) < 0:
                    self.injected[name] += 1
                    return fault(call) if callable(fault) else fault
            self.answered[request] += 1
            return self._answer(call, request)

    def _answer(self, call: Call, request: bytes) -> Any:
        if call.body.get("logprobs"):
            label = max(ENDINGS, key=lambda label: call.prompt.rfind(ENDINGS[label]))
            return call.reply(label, steps=[(label, dict.fromkeys(ENDINGS, -3.0) | {label: -0.06})])
        if "response_format" not in call.body:
            return "its closing words"
        found = _EDIT.search(call.prompt)
        assert found, call.prompt
        text, (target,) = found["first"] or found["second"], ENDINGS.keys() - {found["a"] or found["b"]}
        self.edits += 1
        if is_hopeless(text) or request[0] < 3:
            self.injected["garbage text"] += 1
            return "}{ lorem \x00 ipsum"
        return json.dumps({"counterfactual": f"{text} {ENDINGS[target]}", "label": target})


def is_hopeless(text: str) -> bool:
    """One review in 200 gets garbage on every try, and has to come out as a rejection."""
    return zlib.crc32(text.encode()) % 200 == 0


def run(folder: Path, kill_when: Callable[[], bool] = lambda: False) -> tuple[int, float]:
    """The exit code, and the driver's peak resident memory in GB."""
    command = [Path(sys.executable).with_name("contrast-icl"), "generate", "job.yaml", "--out", "out"]
    with tempfile.TemporaryDirectory() as temp, (folder / "console.log").open("ab") as log:
        environment = os.environ | {"OPENAI_API_KEY": KEY, "TMPDIR": temp}
        driver = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        peak = 0
        try:
            while driver.poll() is None and not kill_when():
                mark = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{driver.pid}/status").read_text())
                peak = int(mark[1]) if mark else peak
                time.sleep(0.05)
        finally:
            if driver.poll() is None:  # As if the machine were lost: nothing gets to tidy up.
                kill_tree(driver.pid)
        return driver.wait(), peak * 1024 / 1e9


def measure(folder: Path, rows: int | None, method: str, judged: bool) -> dict[str, bool]:
    source, editor = {"name": "imdb", "sample": rows}, Editor()
    texts = {row.id: row.text for row in load_dataset(DataSpec(**source), TASK, "train").examples}
    with ScriptedServer(editor, keep_calls=False) as server:
        model = {"name": "scripted", "engine": "openai", "base_url": server.url}
        model |= {"concurrency": CONCURRENCY, "timeout": 5}
        bank = {"method": method, "model": model} | ({} if judged else {"judge": "none"})
        (folder / "job.yaml").write_text(json.dumps({"sources": [source], "counterfactuals": {"cd": bank}}))
        killed, first_peak = run(folder, lambda: editor.edits >= len(texts) // 2)
        print(f"killed after {editor.edits:,} edits and {server.count:,} requests", flush=True)
        resumed, second_peak = run(folder)
        if resumed:
            sys.exit((folder / "console.log").read_text())
        stage = json.loads((folder / "out/run.json").read_text())["stages"]["generate"]
        requests = server.count
        again, third_peak = run(folder)

    table = pq.read_table(folder / "out/counterfactuals/cd").to_pylist()
    ids, repeated = Counter(row["id"] for row in table), editor.answered.total() - len(editor.answered)
    accepted = [row for row in table if row["status"] == "accepted"]
    rejected = [row for row in table if row["status"] == "rejected"]
    peak = max(first_peak, second_peak, third_peak)
    print(f"{len(table):,} rows, {len(ids):,} ids, {len(accepted):,} accepted")
    print(f"rejected: {dict(Counter(row['reason'] for row in rejected))}")
    print(f"{requests:,} requests; injected: {dict(editor.injected)}; answered twice: {repeated}")
    print(f"driver's peak: {first_peak:.2f} GB before the kill, {second_peak:.2f} GB after")
    print(f"after the kill: {stage}")
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        "the first run was killed": killed == -9,
        "every id appears exactly once": ids == Counter(texts.keys()),
        "each row has its own text": all(row["text"] == texts.get(row["id"]) for row in table),
        "each accepted edit is of its own row": bool(accepted) and all(map(is_own_edit, accepted)),
        "garbage is rejected": not any(is_hopeless(TASK.shown(row["text"])) for row in accepted),
        "each rejection has a reason": all(row["reason"] for row in rejected),
        "no row is lost to the server's faults": all(row["reason"] != "server_error" for row in rejected),
        "only requests in flight were paid twice": repeated <= CONCURRENCY,
        "the driver stays under 2 GB": 0 < peak < 2,
        "a third run sends nothing": again == 0 and server.count == requests,
        "the key is in no file": not any(KEY.encode() in path.read_bytes() for path in files),
    }


def is_own_edit(row: dict[str, Any]) -> bool:
    expected = f"{TASK.shown(row['text'])} {ENDINGS[row['counterfactual_label']]}"
    return row["counterfactual"].split() == expected.split() and row["counterfactual_label"] != row["label"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="a sample in place of all 25,000")
    parser.add_argument("--method", choices=("rationale-paper", "prompt"), default="rationale-paper")
    parser.add_argument("--no-judge", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the job and its output in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp:
        if options.keep:
            options.keep.mkdir(parents=True)
        checks = measure(options.keep or Path(temp), options.rows, options.method, not options.no_judge)
    for name, passed in checks.items():
        print(f"{'ok' if passed else 'FAILED':7}{name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
