"""The axes of a job's grid, and a cell: one point of that grid, and one row of its results.

The fields of `Cell` define the axes. Stored names, filters, tables and figures all follow from them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields, replace
from typing import Annotated, Any, Literal, Self, get_args

Overflow = Literal["drop", "shorten", "error", "cut-left", "cut-right"]
WHOLE_POOL = "all"
DEFAULT_VARIANT = "default"
RANKED = "ranked"
NO_SHORTCUT = "none"


@dataclass(frozen=True)
class Axis:
    """One dimension of the grid."""

    job_key: str
    """The key of the job file that lists its values, or maps them to their settings."""
    title: str = ""
    """What a figure calls it, if not by its name."""
    has_figure: bool = True
    """For an axis with a default: whether a figure compares its values, in a job that has several."""
    shows_default: bool = False
    """Whether the report's headings name it even at its default."""

    # These come from its field in `Cell`.
    name: str = ""
    type: Any = str
    default: Any = None


@dataclass(frozen=True, order=True)
class Cell:
    """One value on each axis.

    A new axis goes last, with a default that means what jobs did before it existed. Never change a default:
    outputs that lack the axis are read with it.
    """

    model: Annotated[str, Axis("models")]
    source: Annotated[str, Axis("sources")]
    target: Annotated[str, Axis("targets")]
    method: Annotated[str, Axis("methods")]
    shots: Annotated[int, Axis("shots")]
    seed: Annotated[int, Axis("seeds")]
    overflow: Annotated[Overflow, Axis("overflow", title="overflow policy", shows_default=True)] = "drop"
    pool: Annotated[str, Axis("pool", has_figure=False)] = WHOLE_POOL
    variant: Annotated[str, Axis("variants", title="prompt variant")] = DEFAULT_VARIANT
    order: Annotated[str, Axis("orders", title="order of demonstrations")] = RANKED
    shortcut: Annotated[str, Axis("shortcuts")] = NO_SHORTCUT

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The cell of a stored row. Other keys are ignored, and an axis that it lacks gets its default."""
        return cls(**{name: values[name] for name in CELL_KEYS if name in values})

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def selection_key(self) -> "SelectionKey":
        """Without the model. Stages use `grid.selection_key`, which adds it for a selector that asks it."""
        return SelectionKey(*key_of(self, SELECTION_KEYS))

    def __str__(self) -> str:
        parts = [
            self.model,
            f"{self.source} to {self.target}",
            self.method,
            f"{self.shots} shots",
            f"seed {self.seed}",
            *(f"{name} {value}" for name, value in non_default_values(self, CONDITIONS).items()),
        ]
        return f"({', '.join(parts)})"


@dataclass(frozen=True, order=True)
class SelectionKey:
    """The axes on which the choice of demonstrations depends. Cells that differ only on others share it."""

    source: str
    target: str
    method: str
    shots: int
    seed: int
    pool: str
    shortcut: str = NO_SHORTCUT


def _axes() -> Iterable[Axis]:
    for field in fields(Cell):
        kind, axis = get_args(field.type)
        default = None if field.default is MISSING else field.default
        yield replace(axis, name=field.name, type=int if kind is int else str, default=default)


AXES = tuple(_axes())
CONDITIONS = tuple(axis for axis in AXES if axis.default is not None)
"""The axes with a default. Methods are compared under one value of each, never across them."""
NEWER_AXES = AXES[8:]
"""Those added since the first release, which a stored output may lack."""
CELL_KEYS = tuple(axis.name for axis in AXES)
SELECTION_KEYS = tuple(field.name for field in fields(SelectionKey))


def holdout_name(source: str) -> str:
    return f"{source}-holdout"


def axes_except(*names: str) -> tuple[str, ...]:
    """The names of all other axes, in their order."""
    return tuple(name for name in CELL_KEYS if name not in names)


def key_of(point: Cell | SelectionKey, names: Iterable[str]) -> tuple[Any, ...]:
    """Its values on the named axes."""
    return tuple(getattr(point, name) for name in names)


def non_default_values(point: Cell | SelectionKey, axes: Iterable[Axis]) -> dict[str, Any]:
    """Its values on those of these axes that it has, where they differ from the default."""
    return {
        axis.name: value
        for axis in axes
        if (value := getattr(point, axis.name, axis.default)) != axis.default
    }


def original_values(point: Cell | SelectionKey) -> dict[str, Any]:
    """Its values on the axes of the first release, which are in the name of every published file."""
    newer = {axis.name for axis in NEWER_AXES}
    return {name: value for name, value in asdict(point).items() if name not in newer}


def newer_values(point: Cell | SelectionKey, *left_out: str) -> tuple[dict[str, Any], ...]:
    """What the newer axes add to a stored name. At their defaults that is nothing, so older names stay."""
    values = non_default_values(point, (axis for axis in NEWER_AXES if axis.name not in left_out))
    return (values,) if values else ()
