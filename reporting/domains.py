"""Which targets are in a source's distribution."""

from collections.abc import Hashable, Mapping
from typing import Any

from ..core.cell import holdout_name
from ..data.spec import DataSpec


def is_in_distribution(job: Mapping[str, Any], source: str, target: str) -> bool:
    """A data set is one domain with its splits, its samples and its holdout, under whatever alias."""
    sources = _domains(job, "sources")
    holdouts = {holdout_name(name): domain for name, domain in sources.items() if job.get("holdout")}
    targets = _domains(job, "targets") | holdouts
    return sources.get(source, source) == targets.get(target, target)


def _domains(job: Mapping[str, Any], role: str) -> dict[str, Hashable]:
    specs = map(DataSpec.model_validate, job.get(role, ()))
    return {spec.title: (spec.name, spec.config, spec.sheet) for spec in specs}
