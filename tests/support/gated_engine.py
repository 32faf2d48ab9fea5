"""A scripted engine for faults on a cluster. It reports where it runs, and can be held in mid-job."""

import hashlib
import json
import os
import sys
import threading
import time
import zlib
from pathlib import Path

from contrast_icl import Score


class GatedEngine:
    scratch_options = ("folder",)

    def __init__(self, model, placement):
        self.folder, self.calls = Path(model.spec.options["folder"]), 0
        if model.spec.name == "broken":
            raise RuntimeError("no luck")
        self.thread = threading.get_ident()
        ray = sys.modules.get("ray")
        self.stored = threading.Event()
        if ray and ray.is_initialized():
            self._note_writes(type(placement.store))
        else:
            self.stored.set()
        self.run_metadata = {
            "model": model.spec.name,
            "pid": os.getpid(),
            "node": ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else None,
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "token_hash": hashlib.sha256(os.environ.get("HF_TOKEN", "").encode()).hexdigest(),
        }

    def _note_writes(self, store_class):
        """The next call can begin before the last one's shard is stored, and a test must wait for both."""
        write = store_class.write

        def noted(*arguments):
            write(*arguments)
            self.stored.set()

        store_class.write = noted

    def score(self, requests):
        assert threading.get_ident() == self.thread, "a model on a second thread gets a second OpenMP team"
        self.calls += 1
        if self.run_metadata["model"] == "crashing":
            os._exit(1)
        # The wide model's lone replica has one unit only, and the slow one has a gate of its own.
        gate = self.folder / ("hold-slow" if self.run_metadata["model"] == "slow" else "hold")
        if (self.calls > 1 or self.run_metadata["model"] in ("wide", "slow")) and gate.exists():
            assert self.calls == 1 or self.stored.wait(60)
            (self.folder / f".{os.getpid()}").write_text(json.dumps(self.run_metadata))
            (self.folder / f".{os.getpid()}").rename(self.folder / f"held-{os.getpid()}")
            while gate.exists():
                time.sleep(0.05)
        return [Score((-zlib.crc32(request.prompt.encode()) / 2**31, -1.0)) for request in requests]


class HomeEngine(GatedEngine):
    """Reads a token and fills a cache under HOME, as libraries do."""

    def __init__(self, model, placement):
        super().__init__(model, placement)
        self.run_metadata["secret"] = (Path.home() / ".aws/credentials").read_text()
        self.run_metadata["step"] = os.environ["SLURM_STEP_ID"]
        (Path.home() / ".cache/compiled").touch()
