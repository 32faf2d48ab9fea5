"""A job whose prompts overflow in every way, for `plan`."""

import random

import pytest
from select_bench import ENCODER, LABELS, write_csv

MODEL = "distilbert/distilgpt2"
WORDS = ["film", "plot", "dull", "fine", "unbelievably", "cast.", "the", "music", "slow.", "warm"]


def rows(count, longest, seed):
    draw = random.Random(seed)
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(4, longest))) for _ in range(count)]
    return [(text, LABELS[row % 2]) for row, text in enumerate(texts)]


@pytest.fixture
def keys(tmp_path):
    source = rows(40, 24, seed=0)
    return {
        "sources": [write_csv(tmp_path / "films.csv", source)],
        "targets": [
            write_csv(
                tmp_path / "queries.csv", [*rows(18, 40, seed=1), source[3], ("film " * 150, "Positive")]
            )
        ],
        "models": [{"name": MODEL, "window": 96}],
        "encoder": ENCODER,
    }
