"""A scripted engine whose scores change with every character of a request, so that two prompts tell apart."""

import hashlib

from contrast_icl import Score


class HashEngine:
    calls_left = None
    """Where set, the engine fails after this many calls."""
    requests = 0

    def __init__(self, model, placement):
        pass

    def score(self, requests):
        if HashEngine.calls_left is not None:
            HashEngine.calls_left -= 1
            if HashEngine.calls_left < 0:
                raise RuntimeError("no luck")
        HashEngine.requests += len(requests)
        return [Score(tuple(_logprob(r.prompt, text) for text in r.continuations)) for r in requests]


def _logprob(prompt, text):
    """It leans toward `Positive`, so that calibration changes labels."""
    noise = hashlib.md5(f"{prompt}|{text}".encode()).digest()
    return -int.from_bytes(noise[:2]) / 16384 - ("Positive" not in text)
