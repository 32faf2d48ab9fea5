"""Sums up a bank's quality as plain JSON values, for run.json and the terminal."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ...core.grouping import grouped
from ...core.text import duplicate_key
from ..attempts import only_adds
from ..outcomes import Outcome

_LENGTHS = {25: "up to 25", 50: "26-50", 100: "51-100", 200: "101-200", 400: "201-400"}
_LENGTH_NAMES = [*_LENGTHS.values(), "over 400"]
_SHARED_TEXTS = {
    "sst2": ("sst2", "mr"),
    "rottentomatoes": ("mr", "sst2"),
    "imdb": ("imdb-contrast", "cad-imdb"),
}
"""What a model's name says it was trained on, to the known data sets that hold some of the same texts."""


def figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    accepted = [outcome for outcome in outcomes if not outcome.reason]
    return {
        "attempted": len(outcomes),
        "accepted": len(accepted),
        "yield": _mean(not outcome.reason for outcome in outcomes),
        "distance": _mean(outcome.last.distance for outcome in accepted),
        "flip_rate": _mean(outcome.flipped for outcome in outcomes),
        "flip_rows": sum(outcome.flipped is not None for outcome in outcomes),
        "consistency": _mean(outcome.consistent for outcome in outcomes),
        "perplexity": _mean(outcome.perplexity for outcome in accepted),
        "original_perplexity": _mean(outcome.original_perplexity for outcome in accepted),
    }


def quality(by_source: Mapping[str, Sequence[Outcome]], labels: Sequence[str]) -> dict[str, Any]:
    outcomes = [outcome for group in by_source.values() for outcome in group]
    edits = [(o.original.text, "\n".join(o.edited)) for o in outcomes if o.edited and not o.reason]
    tokens = sum(outcome.tokens for outcome in outcomes)
    return figures(outcomes) | {
        "only_adds": _mean(only_adds(*edit) for edit in edits),
        "tokens_generated": tokens,
        "tokens_per_pair": round(tokens / len(edits), 1) if edits and tokens else None,
        "reasons": dict(Counter(outcome.reason for outcome in outcomes if outcome.reason).most_common()),
        "by_source": {source: figures(group) for source, group in by_source.items()},
        "by_label": _grouped(outcomes, labels, lambda outcome: outcome.original.label),
        "by_length": _grouped(
            outcomes, _LENGTH_NAMES, lambda o: _LENGTH_NAMES[bisect_left([*_LENGTHS], o.words)]
        ),
    }


def with_same_originals(
    generated: Sequence[Outcome], human: Sequence[Outcome]
) -> tuple[list[Outcome], list[Outcome]]:
    """Pairs up the rows that have the same original, by text, since two files have different ids."""
    unmatched = {duplicate_key(outcome.original.text): outcome for outcome in human}
    matches = [(own, unmatched.pop(duplicate_key(own.original.text), None)) for own in generated]
    return [own for own, other in matches if other], [other for _, other in matches if other]


def trained_on(model_names: Iterable[str], targets: Iterable[str]) -> list[str]:
    """Lists the targets that these models have seen, as far as their names tell."""
    spelled = " ".join(model_names).casefold()
    joined = re.sub(r"[-_]", "", spelled)
    parts = re.split(r"[\W_]+", spelled)
    seen = {name for hint, names in _SHARED_TEXTS.items() if hint in joined for name in (hint, *names)}
    return [target for target in targets if target in seen or target.casefold() in parts]


def describe(name: str, summary: Mapping[str, Any], hint: str | None) -> str:
    """Writes a few lines for the terminal. `hint` is for a bank with no accepted edit."""
    lines = [f"Bank {name} ({summary['method']}): {_brief(summary)}"]
    if reasons := summary["reasons"]:
        lines.append("  rejected: " + ", ".join(f"{reason} {count:,}" for reason, count in reasons.items()))
    if beside := summary["beside_human"]:
        if shared := beside["generated"]["attempted"]:
            lines.append(f"  on the originals shared with {beside['bank']}: {_brief(beside['generated'])}")
        where = "the same" if shared else "other originals"
        lines.append(f"  {beside['bank']} on {where}: {_brief(beside['human'])}")
    for found in summary["utility"]:
        lines.append(
            f"  utility: a TF-IDF classifier trained on {found['source']} gets "
            f"{found['with_counterfactuals']:.1%} on {found['target']} with the counterfactuals, and "
            f"{found['twice_originals']:.1%} with twice as many originals"
        )
    if targets := summary["judge_trained_on"]:
        lines.append(f"  A model that chose these edits was trained on texts of {', '.join(targets)}.")
    if "server_error" in reasons and summary["model"]:  # An imported bank asks nobody.
        lines.append("  The next run asks again for the rows that the server failed on.")
    if hint and not summary["accepted"] and reasons.keys() - {"refusal", "server_error"}:
        lines.append(f"  {hint}")
    return "\n".join(lines)


def _brief(found: Mapping[str, Any]) -> str:
    shown = {
        "distance": "distance {:.2f}",
        "flip_rate": "flip rate {:.1%}",
        "consistency": "consistency {:.1%}",
        "perplexity": "perplexity {:.1f}",
    }
    parts = [form.format(found[key]) for key, form in shown.items() if found[key] is not None]
    return ", ".join([f"{found['accepted']:,} of {found['attempted']:,} accepted", *parts])


def _grouped(
    outcomes: Sequence[Outcome], order: Sequence[str], group_of: Callable[[Outcome], str]
) -> dict[str, dict[str, Any]]:
    groups = grouped(outcomes, group_of)
    return {name: figures(groups[name]) for name in order if name in groups}


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return round(fmean(present), 4) if present else None
