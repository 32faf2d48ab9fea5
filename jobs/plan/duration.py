"""Estimates how long the work left would take, at a stated or a measured rate, for `plan`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...core.errors import UserError, did_you_mean
from ...core.hashing import digest
from ...core.model import Model
from ...engines.registry import server_of
from ...workers.work import Hardware
from ..run.record import STAGES

Entry = Mapping[str, Any]
SCORING_FLAG = "--tokens-per-second"
GENERATION_FLAG = "--generation-tokens-per-second"
_CPUS_PER_REPLICA = 16


@dataclass(frozen=True)
class StatedRates:
    """Tokens a second for one replica, by flag and model. The model `None` stands for all."""

    rates: Mapping[tuple[str, str | None], float] = field(default_factory=dict)

    @classmethod
    def parse(cls, scoring: Sequence[str], generation: Sequence[str]) -> "StatedRates":
        """Reads the flags' values, each `RATE` or `MODEL=RATE`."""
        rates = {}
        for flag, texts in ((SCORING_FLAG, scoring), (GENERATION_FLAG, generation)):
            for text in texts:
                model, _, number = text.rpartition("=")
                try:
                    rate = float(number)
                except ValueError:
                    rate = math.nan
                if not 1e-6 < rate < math.inf:
                    raise UserError(
                        f"{flag} takes a number above 0, as 150000 or MODEL=150000, not '{text}'."
                    )
                rates[flag, model or None] = rate
        return cls(rates)

    def check_models(self, labels: Sequence[str]) -> None:
        for flag, model in self.rates:
            if model and model not in labels:
                raise UserError(
                    f"{flag} names '{model}', which neither scores nor writes in this job. Its models are: "
                    f"{', '.join(labels) or 'none'}." + did_you_mean(model, labels)
                )

    def find(self, stage: str, label: str) -> tuple[float, str] | None:
        """Returns the rate that applies, and the flag that gave it."""
        flags = (GENERATION_FLAG, SCORING_FLAG) if stage == "generate" else (SCORING_FLAG,)
        keys = ((flag, model) for flag in flags for model in (label, None))
        return next(((self.rates[key], key[0]) for key in keys if key in self.rates), None)


def plan_time(
    plan: Entry, models: Mapping[str, Model], hardware: Hardware, stated: StatedRates, run: Entry
) -> dict[str, Any]:
    """Estimates seconds per stage and model, and in all. `run` is the output's run.json, or empty."""
    work = [("generate", bank["model"], bank["tokens"], bank["requests"]) for bank in plan["banks"]]
    work += [("select", entry["model"], entry["tokens"], entry["prompts"]) for entry in plan["trials"]]
    work += [("evaluate", c["model"], c["tokens_to_compute"], c["api_requests"]) for c in plan["cells"]]
    stated.check_models(list(dict.fromkeys(label for _, label, _, _ in work)))
    tokens = Counter[tuple[str, str]]()
    requests = Counter[tuple[str, str]]()
    for stage, label, token_count, request_count in work:
        tokens[stage, label] += token_count
        requests[stage, label] += request_count
    entries = []
    for (stage, label), count in tokens.items():
        model = models[label]
        measured = _measured(run, stage, label)
        if stage == "select":  # It scores prompts too.
            measured = measured or _measured(run, "evaluate", label)
        entry = {"stage": stage, "model": label, "tokens": count}
        entry["replicas"] = _replicas(model, hardware, measured)
        entry |= _rate(stated.find(stage, label), measured, model, run)
        entries.append(entry | _duration(entry, model, requests[stage, label]))
    if any(entry["seconds"] is None for entry in entries):
        return {"seconds": None, "models": entries}
    stages = ([entry for entry in entries if entry["stage"] == stage] for stage in STAGES)
    return {
        "seconds": round(sum(_stage_seconds(some, models, hardware) for some in stages), 2),
        "models": entries,
    }


def _measured(run: Entry, stage: str, label: str) -> Entry:
    found = (one for one in run.get("throughput", ()) if (one["stage"], one["model"]) == (stage, label))
    return next(found, {})


def _rate(stated: tuple[float, str] | None, measured: Entry, model: Model, run: Entry) -> dict[str, Any]:
    rate, origin = stated or (None, None)
    changed = False
    if not stated and measured.get("tokens_per_second"):
        rate = measured["tokens_per_second"]
        origin = "run.json"
        then = run.get("models", {}).get(model.spec.label, {})
        changed = digest({key: then.get(key) for key in model.identity}) != digest(model.identity)
    return {"tokens_per_second": rate, "rate_from": origin, "settings_changed": changed}


def _replicas(model: Model, hardware: Hardware, measured: Entry) -> int:
    """Counts the replicas that the model would get with the hardware to itself."""
    if model.replicas:
        return model.replicas
    if not model.gpus:  # Each node gets at least one, and only an earlier run tells how many nodes there are.
        return measured.get("replicas") or max(1, int(hardware.cpus // _CPUS_PER_REPLICA))
    if model.gpus < 1:
        return max(1, int(hardware.gpus) * int(1 / model.gpus + 1e-6))
    nodes = hardware.gpus // (hardware.gpus_per_node or 1)
    on_full_nodes = nodes * (hardware.gpus_per_node // model.gpus)
    on_the_rest = (hardware.gpus - nodes * hardware.gpus_per_node) // model.gpus
    return max(1, int(on_full_nodes + on_the_rest))


def _duration(entry: Entry, model: Model, requests: int) -> dict[str, Any]:
    rate = entry["tokens_per_second"]
    if not entry["tokens"] or not rate:
        return {"seconds": None if entry["tokens"] else 0.0, "rate_limited": False}
    computing = entry["tokens"] / (rate * entry["replicas"])
    limit = model.spec.requests_per_minute if model.capabilities.served else None
    waiting = 60 * requests / limit if limit else 0.0
    return {"seconds": round(max(computing, waiting), 2), "rate_limited": waiting > computing}


def _stage_seconds(entries: Sequence[Entry], models: Mapping[str, Model], hardware: Hardware) -> float:
    """Estimates a stage's seconds. Models run side by side unless they share GPUs, CPUs or a server."""
    busy: dict[str, float] = {}
    for entry in entries:
        model = models[entry["model"]]
        resource = server_of(model.spec) or ("GPUs" if model.gpus else "CPUs")
        used = entry["replicas"] * model.gpus
        share = used / max(hardware.gpus, used) if used else 1.0
        busy[resource] = busy.get(resource, 0.0) + entry["seconds"] * share
    return max([0.0, *busy.values(), *(entry["seconds"] for entry in entries)])
