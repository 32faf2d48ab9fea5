"""One prediction with its prompt, written for a person to read in a terminal."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..tasks.calibrations import CALIBRATIONS
from ..tasks.kinds.base import Kind
from .formatting import describe, fit_note, printable

_RULE = "=" * 80
_MOST_SCORES = 10


def endings(row: Mapping[str, Any]) -> list[str]:
    """What follows the prompt for each label. Under channel scoring that is the label and then the query."""
    contexts = row.get("contexts") or [""] * len(row["continuations"])
    return [context + text for context, text in zip(contexts, row["continuations"], strict=True)]


def readable(row: Mapping[str, Any], kind: Kind) -> str:
    """Writes a row of `Output.prompts`. A bar marks each line of the prompt, and > those of a reply."""
    grades = "".join(f" ({name} {grade:.2f})" for name, grade in kind.partial_grades(row).items() if grade)
    verdict = "right" if kind.is_right(row) else f"wrong, it is {kind.truth(row)}{grades}"
    lines = [
        _RULE,
        f"{describe(row)}, seed {row['seed']}",
        f"Example {row['example_id']}: {fit_note(row)}",
        "",
        *(f"| {line}" for line in row["prompt"].split("\n")),
        "",
        *(f"> {line}" for line in kind.written(row).splitlines()),
        f"Predicted {row['prediction'] or 'no answer'}: {verdict}",
        *_scores(row, kind),
        *(
            f"After {name} calibration: {row[f'prediction_{name}']}"
            for name in CALIBRATIONS
            if row.get(f"prediction_{name}")
        ),
    ]
    return "".join(f"{printable(line).rstrip()}\n" for line in lines)


def _scores(row: Mapping[str, Any], kind: Kind) -> list[str]:
    """A line for each of the likeliest labels: its share among the labels, and the text that was scored."""
    scores = np.array([-np.inf if score is None else score for score in kind.label_scores(row)])
    if not np.isfinite(scores).any():
        return []
    labels = kind.labels(row["continuations"])
    shares = np.exp(scores - np.logaddexp.reduce(scores))
    order = np.argsort(-scores, kind="stable")
    texts = [json.dumps(text, ensure_ascii=False) for text in endings(row)]
    width = max(len(labels[place]) for place in order[:_MOST_SCORES])
    lines = [
        f"  {labels[place]:<{width}}  "
        + (
            f"{shares[place]:6.1%}  log-probability {scores[place]:.3f} for {texts[place]}"
            if np.isfinite(scores[place])
            else "no score"
        )
        for place in order[:_MOST_SCORES]
    ]
    if len(order) > _MOST_SCORES:
        lines.append(f"  and {len(order) - _MOST_SCORES} more")
    return lines
