"""A cell: one point of a job's grid, and one row of its results."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

Overflow = Literal["drop", "shorten", "error", "cut-left", "cut-right"]
WHOLE_POOL = "all"


@dataclass(frozen=True, order=True)
class SelectionKey:
    """A choice of demonstrations for every query of a target. All models share it."""

    source: str
    target: str
    method: str
    shots: int
    seed: int
    pool: str = WHOLE_POOL


@dataclass(frozen=True, order=True)
class Cell:
    model: str
    source: str
    target: str
    method: str
    shots: int
    seed: int
    overflow: Overflow = "drop"
    pool: str = WHOLE_POOL

    @property
    def selection_key(self) -> SelectionKey:
        return SelectionKey(self.source, self.target, self.method, self.shots, self.seed, self.pool)

    draw = selection_key
    """Its name in the first release."""

    def __str__(self) -> str:
        extras = [f"overflow {self.overflow}"] * (self.overflow != "drop")
        extras += [f"pool {self.pool}"] * (self.pool != WHOLE_POOL)
        parts = [
            self.model,
            f"{self.source} to {self.target}",
            self.method,
            f"{self.shots} shots",
            f"seed {self.seed}",
        ]
        return f"({', '.join(parts + extras)})"

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


CELL_KEYS = tuple(field.name for field in fields(Cell))
