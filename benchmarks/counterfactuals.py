"""Compares the recipes, and people, on texts from the test splits of people's pairs.

reviews: 40 IMDB reviews of 40 to 100 words. DistilBERT SST-2 guides and filters every generated bank.
longest: the longest reviews of IMDB's train split, likewise.
nli: premises and hypotheses from SNLI. The writer is the judge, as by default.
BART MNLI only measures.

Usage: python benchmarks/counterfactuals.py DIR [--texts nli] [--banks human,sentences] [--split train]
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
WRITERS = {
    "3b": "HuggingFaceTB/SmolLM3-3B",
    "1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
BANKS = (
    "human",
    "rationale_3b",
    "prompt_3b",
    "sentences_1.7b",
    "sentences_360m",
    "spans_1.7b",
    "spans_360m",
    "rationale-paper_1.7b",
)
"""Each is `human`, or a recipe and a writer."""
COUNTS = {"reviews": 40, "longest": 3, "nli": 30}
LENGTHS = range(40, 101)
SEED = 0
FIGURES = ("accepted", "flip_rate", "consistency", "distance", "only_adds", "tokens_per_pair")


def generated(name: str, texts: str, tries: int) -> dict[str, Any]:
    recipe, _, writer = name.partition("_")
    bank = {"method": recipe, "model": {"name": WRITERS[writer], "dtype": "float32"}, "tries": tries}
    if texts == "nli":
        return bank
    return bank | {"judge": FILTER} | ({"guide": FILTER} if recipe in ("sentences", "spans") else {})


def chosen_rows(texts: str, split: str, count: int) -> list[dict[str, str]]:
    """Draws the same number from each label, except of the longest."""
    if texts == "longest":
        longest = sorted(contrast_icl.read_examples("imdb"), key=lambda one: -len(words(one.text)))
        return [{"text": one.text, "label": one.label} for one in longest[:count]]
    if texts == "nli":
        pairs = contrast_icl.read_pairs("cad-snli", "nli", split=split)
        edits = {
            one.original.fields: one
            for one in pairs
            if one.original.fields[0] == one.counterfactual.fields[0]
        }
        pairs = list(edits.values())
    else:
        pairs = contrast_icl.read_pairs("cad-imdb", split=split)
        pairs = [pair for pair in pairs if len(words(pair.original.text)) in LENGTHS]
    labels = sorted({pair.original.label for pair in pairs})
    sides = [[pair for pair in pairs if pair.original.label == label] for label in labels]
    return [row_of(pair) for side in sides for pair in random.Random(SEED).sample(side, count // len(sides))]


def row_of(pair: contrast_icl.Pair) -> dict[str, str]:
    original, edit = pair.original, pair.counterfactual
    if len(original.fields) == 1:
        return {"text": original.text, "label": original.label, "counterfactual": edit.text}
    return {
        "premise": original.fields[0],
        "hypothesis": original.fields[1],
        "label": original.label,
        "counterfactual_premise": edit.fields[0],
        "counterfactual_hypothesis": edit.fields[1],
        "counterfactual_label": edit.label,
    }


def main(
    folder: Path, texts: str, banks: list[str], split: str, count: int, tries: int, measure: bool
) -> None:
    path = folder / f"{texts}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(chosen_rows(texts, split, count or COUNTS[texts])))
    measures = {"measure": {"judge": MEASURING_JUDGE}} if measure else {}
    people = {"method": "human", "data": str(path)}
    job = {
        "task": "nli" if texts == "nli" else "sentiment",
        "sources": {"name": str(path), "halves": "originals"} if texts != "longest" else str(path),
        "counterfactuals": {
            name.replace(".", ""): (people if name == "human" else generated(name, texts, tries)) | measures
            for name in banks
        },
    }
    found = contrast_icl.run(job, folder / texts, until="generate", local=True).run["banks"]
    print("| bank |", " | ".join(FIGURES), "|")
    for name, summary in found.items():
        print("|", name, "|", " | ".join(str(summary[key]) for key in FIGURES), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the work, so that a second run resumes")
    parser.add_argument("--texts", default="reviews", choices=COUNTS)
    parser.add_argument("--banks", default=BANKS, type=lambda text: text.split(","))
    parser.add_argument("--split", default="test", help="develop on train or dev")
    parser.add_argument("--count", default=0, type=int, help="of texts")
    parser.add_argument("--tries", default=1, type=int)
    parser.add_argument("--no-measure", dest="measure", action="store_false", help="only write the edits")
    main(**vars(parser.parse_args()))
