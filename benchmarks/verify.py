"""Whether `verify` passes sound outputs and catches planted faults, in each precision.

Usage: python benchmarks/verify.py [--engine vllm] [--dtypes DTYPE ...] [MODEL]
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any
from unittest.mock import patch

import contrast_icl
from contrast_icl import Score, ScoreRequest
from contrast_icl.engines.local import LocalEngine
from contrast_icl.engines.transformers.reference import ReferenceModel
from contrast_icl.jobs.checks.verify import VerifyOptions, verify

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JOB = {"sources": "mr", "targets": {"name": "sst2", "sample": 16}, "shots": 2, "seeds": [0]}
SCORE = LocalEngine.score
PLAIN_SCORE = ReferenceModel.score
PLAIN_SCORES: dict[Any, list[float]] = {}
Requests = list[ScoreRequest]


def with_prompts(edit: Callable[[str], str]) -> Callable[[LocalEngine, Requests], list[Score]]:
    return lambda engine, asked: SCORE(
        engine, [replace(one, prompt=edit(one.prompt), ids=None) for one in asked]
    )


FAULTS: dict[str, Callable[[LocalEngine, Requests], list[Score]]] = {
    "none": SCORE,
    "labels swapped": lambda engine, asked: [Score(one.logprobs[::-1]) for one in SCORE(engine, asked)],
    "the next row's scores": lambda engine, asked: SCORE(engine, asked[1:] + asked[:1]),
    "a demonstration missing": with_prompts(lambda prompt: prompt.partition("\n\n")[2]),
    "the last token missing": with_prompts(lambda prompt: prompt[:-1]),
}


def remembered(reference: ReferenceModel, ids: Any) -> list[float]:
    """Every fault of a model is checked against the same plain passes."""
    key = (reference._network.name_or_path, reference._network.dtype, ids)
    if key not in PLAIN_SCORES:
        PLAIN_SCORES[key] = PLAIN_SCORE(reference, ids)
    return PLAIN_SCORES[key]


def difference(model: dict[str, str], fault: str) -> str:
    with tempfile.TemporaryDirectory() as out:
        with patch.object(LocalEngine, "score", FAULTS[fault]):
            output = contrast_icl.run(JOB | {"models": model}, out, local=True, quiet=True, until="evaluate")
        with patch.object(ReferenceModel, "score", remembered):
            (found,) = verify(output, (), VerifyOptions())
    verdict = "passed" if found.passed else "caught"
    return f"{found.largest_difference:.2g} of {found.tolerance:g} allowed: {verdict}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODEL)
    parser.add_argument("--engine", default="transformers")
    parser.add_argument("--dtypes", nargs="*", default=["float32", "float16", "bfloat16"])
    parser.add_argument("--faults", nargs="*", default=list(FAULTS))
    given = parser.parse_args()
    for dtype, fault in product(given.dtypes, given.faults):
        found = difference({"name": given.model, "engine": given.engine, "dtype": dtype}, fault)
        print(f"{dtype}, fault: {fault}. {found}", flush=True)
