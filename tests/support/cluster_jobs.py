"""Running the command line against a cluster, with a job that can be held in mid-run."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import contrast_icl
from contrast_icl.jobs.config.jobfile import READY

COMMAND = str(Path(sys.executable).with_name("contrast-icl"))
SUPPORT = Path(__file__).parent
ROWS = 16 * 40
ORDER = ["model", "method", "shots", "seed", "example_id"]


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Trial:
    def __init__(self, folder, environment):
        self.folder, self.out, self.environment, self.started = folder, folder / "out", dict(environment), []
        self.write()

    def model(self, name="gated", **keys):
        engine = {"engine": "gated_engine:GatedEngine", "options": {"folder": str(self.folder)}}
        return {"name": name, "gpus": 1, "replicas": 2} | engine | keys

    def write(self, **changes):
        self.job = {
            "sources": str(READY / "model-written-films.csv"),
            "targets": str(READY / "model-written-shopping.csv"),
            "models": [self.model()],
            "shots": [2, 4],
            "seeds": list(range(8)),
        } | changes
        (self.folder / "job.yaml").write_text(json.dumps(self.job))

    def start(self, *arguments):
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | {"PYTHONPATH": str(SUPPORT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell's background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.started.append(process)
        return process

    def command(self, *arguments, code=0):
        return self.finish(self.start(*arguments), code)

    def finish(self, process, code=0):
        printed = process.communicate(timeout=480)[0]
        assert (process.returncode, "Traceback" in printed) == (code, False), printed
        return printed

    def start_held(self, *arguments, replicas=2):
        """Returns the process and its replicas, once each has finished a shard and holds the next."""
        (self.folder / "hold").touch()
        process = self.start(*arguments)
        as_expected = (None, 0) if "--detach" in arguments else (None,)
        until(lambda: len(self.held()) >= replicas or process.poll() not in as_expected)
        assert len(self.held()) >= replicas, process.communicate()[0]
        return process, self.held()

    def held(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("held-*")]

    def release(self):
        for gate in self.folder.glob("hold*"):
            gate.unlink()

    def status(self):
        return json.loads(self.command("status", self.out, "--json"))

    def counts(self):
        stage = contrast_icl.load(self.out).run["stages"]["evaluate"]
        return stage["rows_computed"], stage["rows_reused"]

    def assert_as_undisturbed(self, models=None, found=None):
        """Against the same job in this process, with no Ray."""
        self.release()
        alone = [model | {"gpus": 0, "replicas": 1} for model in models or self.job["models"]]
        job = self.job | {"models": alone}
        expected = contrast_icl.run(job, self.folder / "plain", until="evaluate", local=True, quiet=True)
        found = contrast_icl.load(self.out).predictions if found is None else found
        ours, theirs = (rows.sort_values(ORDER, ignore_index=True) for rows in (found, expected.predictions))
        assert len(theirs) and ours[[*ORDER, "prediction"]].equals(theirs[[*ORDER, "prediction"]])
        np.testing.assert_allclose(np.stack(ours.logprobs), np.stack(theirs.logprobs), atol=1e-4, rtol=0)

    def close(self):
        self.release()
        for process in self.started:
            process.kill()
            process.wait()
