"""A scripted encoder and model, and selectors as users might write them."""

import math
import zlib
from functools import cache

import numpy as np

from contrast_icl.core.engine import Score
from contrast_icl.selectors.base import TaskSelector


@cache
def word_vector(word):
    return np.random.RandomState(zlib.crc32(word.encode())).normal(size=24)


def embed(texts):
    """Not of unit length, as a user's may not be."""
    return [sum(map(word_vector, ["", *text.lower().split()])) for text in texts]


class Scorer:
    """Its scores depend on the query and the originals shown, and not on their partners."""

    def labels(self, trials):
        return [list(embed([self._words(trial)])[0][:2]) for trial in trials]

    def text(self, trials):
        return [scores[0] for scores in self.labels(trials)]

    def _words(self, trial):
        originals = dict(zip(trial.ranks[::-1], trial.demos[::-1], strict=True)).values()
        return " ".join(example.text for example in (*originals, trial.query))


class Moody:
    """An engine whose scores depend on its model's name. It fails once `patience` calls are used up."""

    patience = math.inf

    def __init__(self, model, placement):
        self.name = model.spec.name

    def score(self, requests):
        Moody.patience -= 1
        if Moody.patience < 0:
            raise RuntimeError("out of patience")
        return [Score(tuple(self._logprob(r.prompt + text) for text in r.continuations)) for r in requests]

    def _logprob(self, text):
        return -zlib.crc32((self.name + text).encode()) / 2**30


def needs(name, ids, **options):
    """All that any selector needs besides its pool. `fixed` is given these ids."""
    if name == "fixed":
        options["ids"] = ids
    return {"embed": embed, "scorer": Scorer(), "options": options}


class FirstRows(TaskSelector):
    deterministic = True

    def choose(self, k, seed, banned):
        return list(range(k))


class Unlucky(TaskSelector):
    def choose(self, k, seed, banned):
        raise RuntimeError("no luck")
