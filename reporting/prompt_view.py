"""One prediction with its prompt, written for a person to read in a terminal."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.calibrations import CALIBRATIONS
from ..core.records import option_letter
from .formatting import describe, fit_note, printable

_RULE = "=" * 80
_MOST_SCORES = 10


def is_right(row: Mapping[str, Any]) -> bool:
    return row.get("exact_match", row["prediction"] == row["label"])


def endings(row: Mapping[str, Any]) -> list[str]:
    """What follows the prompt for each label. Under channel scoring that is the label and then the query."""
    contexts = row.get("contexts") or [""] * len(row["continuations"])
    return [context + text for context, text in zip(contexts, row["continuations"], strict=True)]


def truth(row: Mapping[str, Any]) -> str:
    """The label, or every right answer."""
    return " or ".join(row.get("answers") or [row["label"]])


def written(row: Mapping[str, Any]) -> str:
    """All that the model wrote, with its reasoning. A loaded model writes only for a free-form task."""
    return (row.get("reasoning") or "") + (row.get("reply") or "")


def readable(row: Mapping[str, Any], labels: Sequence[str]) -> str:
    """Writes a row of `Output.prompts`. A bar marks each line of the prompt, and > those of a reply."""
    verdict = "right" if is_right(row) else f"wrong, it is {truth(row)}"
    if row.get("f1") and not is_right(row):
        verdict += f" (token F1 {row['f1']:.2f})"
    lines = [
        _RULE,
        f"{describe(row)}, seed {row['seed']}",
        f"Example {row['example_id']}: {fit_note(row)}",
        "",
        *(f"| {line}" for line in row["prompt"].split("\n")),
        "",
        *(f"> {line}" for line in written(row).splitlines()),
        f"Predicted {row['prediction'] or 'no answer'}: {verdict}",
        *_scores(row, labels or [option_letter(index) for index in range(len(row["continuations"]))]),
        *(
            f"After {name} calibration: {row[f'prediction_{name}']}"
            for name in CALIBRATIONS
            if row.get(f"prediction_{name}")
        ),
    ]
    return "".join(f"{printable(line).rstrip()}\n" for line in lines)


def _scores(row: Mapping[str, Any], labels: Sequence[str]) -> list[str]:
    """A line for each of the likeliest labels: its share among the labels, and the text that was scored."""
    scores = np.array([-np.inf if score is None else score for score in row.get("logprobs") or ()])
    if not np.isfinite(scores).any():
        return []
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
    return lines + [f"  and {len(order) - _MOST_SCORES} more"] * (len(order) > _MOST_SCORES)
