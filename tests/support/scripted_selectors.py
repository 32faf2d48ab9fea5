"""A scripted encoder, and selectors as users might write them."""

import zlib
from functools import cache

import numpy as np

from contrast_icl.core.selector import TaskSelector


@cache
def word_vector(word):
    return np.random.RandomState(zlib.crc32(word.encode())).normal(size=24)


def embed(texts):
    """Not of unit length, as a user's may not be."""
    return [sum(map(word_vector, ["", *text.lower().split()])) for text in texts]


class FirstRows(TaskSelector):
    deterministic = True

    def choose(self, k, seed, banned):
        return list(range(k))


class Unlucky(TaskSelector):
    def choose(self, k, seed, banned):
        raise RuntimeError("no luck")
