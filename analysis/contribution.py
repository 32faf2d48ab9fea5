"""Computes the causal tokens' share of the flow, per layer and over the shallow layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from ..core.records import COUNTERFACTUAL_SUFFIX
from .causal import DemoTokens

KEYS = ["model", "source", "target", "method"]


@dataclass(frozen=True)
class PromptFlows:
    """The flows measured in one prompt."""

    keys: dict[str, str]
    prompt: int
    demos: Sequence[DemoTokens]
    flows: Sequence[NDArray[np.float64]]
    """For each demonstration, layers x tokens of its text."""


def demonstration_rows(measured: Sequence[PromptFlows]) -> pd.DataFrame:
    """Makes a row per demonstration and layer, skipping those with no causal token or no flow."""
    return pd.DataFrame([row for one in measured for row in _rows(one)])


def _rows(measured: PromptFlows) -> Iterator[dict[str, Any]]:
    for place, (demo, flow) in enumerate(zip(measured.demos, measured.flows, strict=True)):
        if not any(demo.causal):  # Its counterfactual only adds words.
            continue
        totals = flow.sum(1)
        causal = flow[:, demo.causal].sum(1)
        # The last layer's is always zero: nothing there reaches the last position from a label's.
        for layer in np.flatnonzero(totals):
            yield measured.keys | {
                "prompt": measured.prompt,
                "place": place,
                "demo_id": demo.demo.id,
                "half": "counterfactual" if demo.demo.id.endswith(COUNTERFACTUAL_SUFFIX) else "original",
                "layer": int(layer) + 1,
                "contribution": causal[layer] / totals[layer],
                "token_share": sum(demo.causal) / len(demo.causal),
            }


def by_layer(rows: pd.DataFrame) -> list[dict[str, Any]]:
    names = [*KEYS, "layer"]
    return [
        dict(zip(names, key, strict=True)) | _estimates(_by_prompt(same))  # pyright: ignore
        for key, same in rows.groupby(names, sort=False)
    ]


def in_shallow_layers(rows: pd.DataFrame, shallow: int, baseline: str) -> list[dict[str, Any]]:
    """Summarises each method over the shallow layers.

    A paired method is also split by halves, since only the second half has its twin before it.
    """
    rows = rows.loc[rows["layer"] <= shallow]
    methods = {key: same for key, same in rows.groupby(KEYS, sort=False)}  # noqa: C416
    summary = []
    for key, same in methods.items():
        keys: Any = dict(zip(KEYS, key, strict=True))  # pyright: ignore
        halves = list(same.groupby("half", sort=False)) if len(set(same["half"])) > 1 else []
        other = methods.get(tuple((keys | {"method": baseline}).values()))
        for half, part in [("all", same), *halves]:
            prompts = _by_prompt(part)
            row = keys | {"half": half} | _estimates(prompts)
            if other is not None and keys["method"] != baseline:
                gaps = (prompts["excess"] - _by_prompt(other)["excess"]).dropna()
                row |= {"baseline": baseline} | _interval("difference", gaps)
            summary.append(row)
    return summary


def _by_prompt(rows: Any) -> Any:
    """Averages within each prompt, since prompts are independent and their demonstrations are not."""
    means = rows.groupby("prompt")[["contribution", "token_share"]].mean()
    return means.assign(excess=means["contribution"] - means["token_share"])


def _estimates(prompts: Any) -> dict[str, Any]:
    return {
        "prompts": len(prompts),
        **_interval("contribution", prompts["contribution"]),
        "token_share": float(prompts["token_share"].mean()),
        **_interval("excess", prompts["excess"]),
    }


def _interval(name: str, values: Any) -> dict[str, float | None]:
    count = len(values)
    if count < 2:
        return {name: float(values.mean()) if count else None, f"{name}_low": None, f"{name}_high": None}
    mean = float(values.mean())
    margin = float(special.stdtrit(count - 1, 0.975) * values.sem())
    return {name: mean, f"{name}_low": mean - margin, f"{name}_high": mean + margin}
