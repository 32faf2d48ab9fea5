"""Made-up reviews from two sites, each with an edit, and a job on them."""

import random

import pandas as pd

import contrast_icl

LABELS = ["Negative", "Positive"]
PHRASES = ["Sent from my laptop.", "Sent from my tablet."]
HASHED = {"name": "hashed", "engine": "hash_engine:HashEngine"}


def reviews(count, seed):
    """A third are positive. Those lean to the site `blog`, and the others to `shop`."""
    draw = random.Random(seed)
    rows = []
    for row in range(count):
        positive = row % 3 == 0
        start, end = (" ".join(f"w{draw.randrange(400)}" for _ in range(5)) for _ in "ab")
        text, edit = (
            f"I saw {start}. It is {word}. Then {end}." for word in ("bad", "good")[:: 1 - 2 * positive]
        )
        site = ("shop", "blog")[positive == (draw.random() < 0.7)]
        rows.append({"text": text, "label": LABELS[positive], "counterfactual": edit, "site": site})
    return pd.DataFrame(rows)


def job(folder, **changes):
    """Writes train.csv and test.csv, which hold pairs, and plain.csv, which does not."""
    reviews(120, 0).to_csv(folder / "train.csv", index=False)
    reviews(21, 1).to_csv(folder / "test.csv", index=False)
    reviews(31, 2).drop(columns="counterfactual").to_csv(folder / "plain.csv", index=False)
    return {
        "sources": str(folder / "train.csv"),
        "targets": str(folder / "plain.csv"),
        "models": HASHED,
        "counterfactuals": {"human": {"method": "human", "data": str(folder / "train.csv")}},
        "methods": ["random", "random+human"],
        "shots": 4,
    } | changes


def run(folder, until="evaluate", **changes):
    return contrast_icl.run(job(folder, **changes), folder / "out", until=until, local=True, quiet=True)


def with_rows(predictions, folder):
    """Adds each query's `row` in its file, and that row's `site`."""
    rows = predictions.example_id.str.extract(r"-(\d+)")[0].astype(int)
    sites = {name: pd.read_csv(folder / f"{name}.csv").site for name in set(predictions.target)}
    return predictions.assign(
        row=rows, site=[sites[t][r] for t, r in zip(predictions.target, rows, strict=True)]
    )
