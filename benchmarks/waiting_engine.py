"""An engine that only waits a fixed time per token, with four characters taken as one."""

import os
import time
from pathlib import Path

from contrast_icl import Score, ScoreRequest
from contrast_icl.core.model import Model
from contrast_icl.workers.work import Placement


class WaitingEngine:
    scratch_options = ("muster",)

    def __init__(self, model: Model, placement: Placement) -> None:
        self._seconds_a_token = model.spec.options["seconds_a_token"]
        if folder := model.spec.options.get("muster"):  # All replicas start together, to keep start-up apart.
            Path(folder, str(os.getpid())).touch()
            while len(os.listdir(folder)) < placement.replicas:
                time.sleep(0.05)

    def score(self, requests: list[ScoreRequest]) -> list[Score]:
        time.sleep(self._seconds_a_token * sum(len(request.prompt) for request in requests) / 4)
        return [Score((-1.0 - len(request.prompt) % 2, -1.5)) for request in requests]
