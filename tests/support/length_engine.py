"""A scripted engine for bookkeeping and faults: its scores follow the prompt's length."""

import os

from contrast_icl import Score


class LengthEngine:
    def __init__(self, model, placement):
        os.write(2, b"engine chatter\n")
        if model.spec.options.get("fail"):
            raise RuntimeError("no luck")

    def score(self, requests):
        return [Score((-1.0 - len(request.prompt) % 3, -2.5)) for request in requests]
