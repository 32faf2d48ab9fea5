"""Selectors that ask for GPUs, and note what they were given."""

import json
import os
import sys
from pathlib import Path

from contrast_icl import SelectorOptions, TaskSelector


class NoGpu(TaskSelector):
    class Options(SelectorOptions):
        folder: str

    def choose(self, k, seed, banned):
        ray = sys.modules.get("ray")
        on_ray = ray and ray.is_initialized()
        given = {
            "may_use_gpu": self.candidates.may_use_gpu,
            "visible": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "reserved": ray.get_runtime_context().get_assigned_resources().get("GPU", 0) if on_ray else None,
        }
        Path(self.options.folder, f"{type(self).__name__}.json").write_text(json.dumps(given))
        return [row for row in range(len(self.candidates)) if row not in banned][:k]


class HalfGpu(NoGpu):
    gpus = 0.5


class OneGpu(NoGpu):
    gpus = 1


class TwoGpus(NoGpu):
    gpus = 2
