"""The four methods on 60 IMDB reviews of up to 150 words, from the test split of the human pairs.

DistilBERT SST-2 guides `spans` and filters every generated bank. BART MNLI, zero-shot, measures the flips.
Usage: python benchmarks/counterfactuals.py DIR [--model NAME] [--split train] [--methods spans,human]
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean

from transformers import AutoTokenizer

import contrast_icl
from contrast_icl.core.text import without_break_tags
from contrast_icl.generation.attempts import words

FILTER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = 60
MOST_WORDS = 150


def chosen_pairs(split: str) -> list[contrast_icl.Pair]:
    pairs = contrast_icl.read_pairs("cad-imdb", split=split)
    short = [pair for pair in pairs if len(words(pair.original.text)) <= MOST_WORDS]
    sides = [[pair for pair in short if pair.original.label == label] for label in ("Negative", "Positive")]
    return [pair for side in sides for pair in random.Random(0).sample(side, REVIEWS // 2)]


def main(folder: Path, model: str, split: str, methods: list[str], tries: int) -> None:
    pairs = chosen_pairs(split)
    path = folder / "reviews.json"
    rows = [
        {"text": pair.original.text, "label": pair.original.label, "counterfactual": pair.counterfactual.text}
        for pair in pairs
    ]
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rows))
    generated = {"model": model, "judge": FILTER, "tries": tries}
    own = {"human": {"data": str(path)}, "spans": generated | {"guide": FILTER}}
    measure = {"judge": "facebook/bart-large-mnli"}
    banks = {name: {"method": name, "measure": measure} | own.get(name, generated) for name in methods}
    job = {"sources": {"name": str(path), "text": "text"}, "counterfactuals": banks}
    found = contrast_icl.run(job, folder / "out", until="generate", local=True).run["banks"]

    tokenizer = AutoTokenizer.from_pretrained(model)
    whole = fmean(len(tokenizer(without_break_tags(row["counterfactual"])).input_ids) for row in rows)
    print("| Method | Accepted | Flipped | Distance | Only adds | Tokens decoded per accepted pair |")
    for name in methods:
        keys = ("accepted", "flip_rate", "distance", "only_adds", "tokens_per_pair")
        print("|", name, "|", " | ".join(str(found[name][key]) for key in keys), "|")
    print(f"A full rewrite, as long as the crowd workers', is {whole:.0f} tokens.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the work, so that a second run resumes")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--split", default="test")
    parser.add_argument(
        "--methods", default="human,rationale,prompt,spans", type=lambda text: text.split(",")
    )
    parser.add_argument("--tries", default=1, type=int)
    main(**vars(parser.parse_args()))
