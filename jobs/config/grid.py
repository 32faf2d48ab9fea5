"""The cells that a job asks for."""

from collections.abc import Mapping
from itertools import product
from typing import TypeVar

from ...core.cell import WHOLE_POOL, Cell, SelectionKey
from ...selectors.registry import UNRELATED, is_deterministic, parse_method
from .spec import Job

T = TypeVar("T")


def is_unseeded(method: str, shots: int) -> bool:
    """Such a cell stands once, under the first seed."""
    return shots == 0 or is_deterministic(method)


def bank_of(method: str) -> str | None:
    partner = parse_method(method)[1]
    return None if partner == UNRELATED else partner


def banks_of(method: str, pool: str) -> list[str]:
    names = dict.fromkeys((bank_of(method), None if pool == WHOLE_POOL else pool))
    return [name for name in names if name]


def used_banks(job: Job) -> list[str]:
    used = {bank for method, pool in product(job.methods, job.pool) for bank in banks_of(method, pool)}
    return [name for name in job.counterfactuals if name in used]


def selection_keys(job: Job) -> list[SelectionKey]:
    sources, targets = [spec.title for spec in job.sources], [spec.title for spec in job.targets]
    return [
        SelectionKey(source, target, method, shots, seed, pool)
        for source, target, method, pool, shots in product(sources, targets, job.methods, job.pool, job.shots)
        if all(_serves(job, bank, source) for bank in banks_of(method, pool))
        for seed in (job.seeds[:1] if is_unseeded(method, shots) else job.seeds)
    ]


def cells(job: Job) -> list[Cell]:
    return [
        Cell(
            model.label,
            selection_key.source,
            selection_key.target,
            selection_key.method,
            selection_key.shots,
            selection_key.seed,
            overflow,
            selection_key.pool,
        )
        for model, overflow, selection_key in product(job.models, job.overflow, selection_keys(job))
    ]


def in_use(job: Job, banks: Mapping[tuple[str, str], T]) -> dict[tuple[str, str], T]:
    """Only `run` makes a bank that no method uses, and selections must not differ between commands."""
    return {key: pairs for key, pairs in banks.items() if key[0] in used_banks(job)}


def _serves(job: Job, bank: str, source: str) -> bool:
    """A generated bank is made for each source; human pairs belong to one."""
    spec = job.counterfactuals[bank]
    return spec.method != "human" or source == (spec.source or job.sources[0].title)
