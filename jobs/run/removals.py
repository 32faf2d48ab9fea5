"""Tells the user when a run takes cells out of an output's results, which show only its latest job."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ...core.cell import CELL_KEYS, Cell
from ...core.errors import UserError
from ...core.formatting import counted
from ...outputs.output import Output

logger = logging.getLogger(__name__)

_VALUES_NAMED = 8


@contextmanager
def noticing_removals(out: str) -> Iterator[None]:
    """Warns at the end, also after a failure, of finished cells that the output has lost meanwhile."""
    before = None
    finished: Sequence[Cell] = ()
    with suppress(UserError, OSError):  # The run itself explains an output that cannot be read.
        before = Output(out)
        finished = before.finished_cells
    try:
        yield
    finally:
        if before and finished:
            with suppress(UserError, OSError):
                if notice := _notice(finished, before, Output(out)):
                    logger.warning(notice)


def _notice(finished: Sequence[Cell], before: Output, after: Output) -> str:
    dropped = [cell for cell in finished if cell not in after.cells]
    replaced = [cell for cell in finished if cell in after.cells and _is_replaced(cell, before, after)]
    earlier = f"the {counted(len(finished), 'cell')} that {after.folder.location} had"
    lines = []
    if dropped:
        lines.append(
            f"This run took {len(dropped):,} of {earlier} out of its results{_lost(dropped, after)}."
        )
    if replaced:
        lines.append(
            f"This run replaced {len(replaced):,} of {earlier}, since their settings or data changed."
        )
    if any(before.presentation(cell).task != after.presentation(cell).task for cell in replaced):
        lines.append("To keep several prompts side by side, give each a name under `variants`.")
    if lines:
        lines.append(
            "The earlier scores are kept in store/: a job that asks for them again computes nothing."
        )
    return "\n".join(lines)


def _is_replaced(cell: Cell, before: Output, after: Output) -> bool:
    """Whether the cell now stands for other predictions. Its file is also renamed for other columns."""
    if before.cells[cell]["file"] == after.cells[cell]["file"]:
        return False
    return _columns(before) == _columns(after) or _inputs(cell, before) != _inputs(cell, after)


def _columns(output: Output) -> tuple[object, ...]:
    """What adds columns to a job's published predictions."""
    run = output.run
    groups = {
        name: data["groups_column"]
        for name, data in run["data"]["targets"].items()
        if "groups_column" in data
    }
    return run["job"].get("calibration"), groups, bool(run["shortcuts"])


def _inputs(cell: Cell, output: Output) -> tuple[object, ...]:
    """What the job and its data decide about a cell's predictions."""
    run = output.run
    selector, bank, *_ = f"{cell.method}+".split("+")
    return (
        output.presentation(cell),
        run["models"].get(cell.model),
        run["data"]["sources"][cell.source].get("hash"),
        run["data"]["targets"][cell.target].get("hash"),
        run["job"].get("selectors", {}).get(selector),
        run["job"].get("encoder"),
        run["job"]["counterfactuals"].get(bank),
        run["shortcuts"].get(cell.shortcut) and run["job"]["shortcuts"][cell.shortcut],
    )


def _lost(dropped: Sequence[Cell], after: Output) -> str:
    """Names the values that no cell has any more."""
    lost = []
    for name in CELL_KEYS if after.cells else ():
        kept = {getattr(cell, name) for cell in after.cells}
        values = dict.fromkeys(getattr(cell, name) for cell in dropped)
        lost += [f"{name} {value}" for value in values if value not in kept]
    more = f" and {len(lost) - _VALUES_NAMED} more" if len(lost) > _VALUES_NAMED else ""
    return f": the job no longer has {', '.join(lost[:_VALUES_NAMED])}{more}" if lost else ""
