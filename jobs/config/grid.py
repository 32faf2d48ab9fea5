"""The cells that a job asks for."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, TypeVar

from ...core.cell import AXES, SELECTION_KEYS, WHOLE_POOL, Cell, SelectionKey, axes_except
from ...core.model import ModelSpec
from ...data.spec import DataSpec
from ...selectors.registry import UNRELATED, is_deterministic, parse_method
from .spec import Job

T = TypeVar("T")


def cells(job: Job) -> list[Cell]:
    """Every selection, under every combination of the axes that share it."""
    shared = _combinations(job, axes_except(*SELECTION_KEYS))
    return [Cell(**values, **vars(key)) for values, key in product(shared, selection_keys(job))]


def selection_keys(job: Job) -> list[SelectionKey]:
    """Every choice of demonstrations that the job needs. Shots and then seeds vary fastest."""
    last = ("shots", "seed")
    names = [*(name for name in SELECTION_KEYS if name not in last), *last]
    keys = (SelectionKey(**values) for values in _combinations(job, names))
    return [
        key
        for key in keys
        if (key.seed == job.seeds[0] or not is_unseeded(key.method, key.shots))
        and all(_covers_source(job, bank, key.source) for bank in banks_of(key.method, key.pool))
    ]


def value_of(item: Any) -> Any:
    """What a cell holds for an item of one of the job's lists: a model or a data set goes by its name."""
    if isinstance(item, ModelSpec):
        return item.label
    return item.title if isinstance(item, DataSpec) else item


def is_unseeded(method: str, shots: int) -> bool:
    """Whether the seed changes nothing. The grid then has one such cell, under the first seed."""
    return shots == 0 or is_deterministic(method)


def bank_of(method: str) -> str | None:
    """The bank from which a method takes its pairs, if any."""
    partner = parse_method(method)[1]
    return None if partner == UNRELATED else partner


def banks_of(method: str, pool: str) -> list[str]:
    """The banks that a selection needs: its method's, and the one that restricts its pool."""
    names = dict.fromkeys((bank_of(method), None if pool == WHOLE_POOL else pool))
    return [name for name in names if name]


def used_banks(job: Job) -> list[str]:
    """The banks that some method or pool of the job needs."""
    used = {bank for method, pool in product(job.methods, job.pool) for bank in banks_of(method, pool)}
    return [name for name in job.counterfactuals if name in used]


def in_use(job: Job, banks: Mapping[tuple[str, str], T]) -> dict[tuple[str, str], T]:
    """Leaves out the banks that no cell needs. Only `run` makes those, so they must not affect selections."""
    return {key: pairs for key, pairs in banks.items() if key[0] in used_banks(job)}


def _combinations(job: Job, names: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Every combination of the job's values on the named axes. The last varies fastest."""
    job_keys = {axis.name: axis.job_key for axis in AXES}
    lists = {name: [value_of(item) for item in getattr(job, job_keys[name])] for name in names}
    return (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))


def _covers_source(job: Job, bank: str, source: str) -> bool:
    """Whether a bank has pairs for a source. A generated one is made for each; human pairs belong to one."""
    spec = job.counterfactuals[bank]
    return source in spec.sources_among([data.title for data in job.sources])
