"""Compares the methods, and people, on 40 IMDB reviews of 40 to 100 words from the human pairs' test split.

DistilBERT SST-2 guides and filters every generated bank. BART MNLI, zero-shot, only measures.
Usage: python benchmarks/counterfactuals.py DIR [--banks human,sentences] [--split train] [--no-measure]
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import contrast_icl
from contrast_icl.generation.attempts import words

FILTER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MEASURING_JUDGE = "facebook/bart-large-mnli"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SMALL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LENGTHS = range(40, 101)
SEED = 0
FIGURES = ("accepted", "flip_rate", "consistency", "distance", "only_adds", "tokens_per_pair")


def generated(method: str, model: str, **keys: Any) -> dict[str, Any]:
    return {"method": method, "model": {"name": model, "dtype": "float32"}, "judge": FILTER, **keys}


BANKS = {
    "sentences": generated("sentences", LARGE, guide=FILTER, tries=1),
    "sentences-retry": generated("sentences", LARGE, guide=FILTER, tries=2),
    "sentences-360m": generated("sentences", SMALL, guide=FILTER, tries=1),
    "spans": generated("spans", LARGE, guide=FILTER, tries=1),
    "spans-360m": generated("spans", SMALL, guide=FILTER, tries=1),
    "rationale": generated("rationale", LARGE, tries=1),
}


def chosen_pairs(split: str, count: int) -> list[contrast_icl.Pair]:
    """Draws the reviews, half of them from each label."""
    pairs = contrast_icl.read_pairs("cad-imdb", split=split)
    short = [pair for pair in pairs if len(words(pair.original.text)) in LENGTHS]
    sides = [[pair for pair in short if pair.original.label == label] for label in ("Negative", "Positive")]
    return [pair for side in sides for pair in random.Random(SEED).sample(side, count // 2)]


def main(folder: Path, banks: list[str], split: str, reviews: int, measure: bool) -> None:
    path = folder / "reviews.json"
    rows = [
        {"text": pair.original.text, "label": pair.original.label, "counterfactual": pair.counterfactual.text}
        for pair in chosen_pairs(split, reviews)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows))
    known = BANKS | {"human": {"method": "human", "data": str(path)}}
    measures = {"measure": {"judge": MEASURING_JUDGE}} if measure else {}
    job = {
        "sources": {"name": str(path), "text": "text"},
        "counterfactuals": {name: known[name] | measures for name in banks},
    }
    found = contrast_icl.run(job, folder / "out", until="generate", local=True).run["banks"]
    print("| bank |", " | ".join(FIGURES), "|")
    for name in banks:
        print("|", name, "|", " | ".join(str(found[name][key]) for key in FIGURES), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the work, so that a second run resumes")
    parser.add_argument("--banks", default=["human", *BANKS], type=lambda text: text.split(","))
    parser.add_argument("--split", default="test", help="develop on train or dev")
    parser.add_argument("--reviews", default=40, type=int)
    parser.add_argument("--no-measure", dest="measure", action="store_false", help="only write the edits")
    main(**vars(parser.parse_args()))
