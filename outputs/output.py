"""Reading an output folder: run.json and the published parquet files. It needs no model and no job file."""

import html
import os
import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..core.cell import AXES, CELL_KEYS, DEFAULT_VARIANT, Cell, axes_except
from ..core.errors import JobFailed, UserError
from ..core.formatting import counted
from ..core.records import Example
from ..storage import legacy
from ..storage.folder import Folder
from ..storage.spreadsheet import unescape
from ..storage.store import Store
from ..tasks.metrics import LABEL_METRICS
from ..tasks.presentation import Presentation, Variant
from ..tasks.task import Task
from .prompt_texts import of_examples, read_texts
from .run import read_run
from .tables import Predictions, Selections, StageTable, read_file, read_predictions

if TYPE_CHECKING:
    import pandas as pd

CHECKSUMS = "store/{}-checksums.json"
"""Of the files that a group, `results` or `report`, last published."""
_ROWS_A_TARGET = 10
_TEXT_COLUMNS = ("baseline", "favoured_label", "warnings", "worst_target", "id_targets", "ood_targets")


class Output:
    """A job's output, finished or not."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.folder = Folder.at(location)
        self.run = read_run(self.folder)

    def __fspath__(self) -> str:
        """Lets it stand wherever its folder can, as in `run(job, out=output)`."""
        return self.folder.location

    def __repr__(self) -> str:
        return f"Output({self.folder.location!r})"

    @cached_property
    def task(self) -> Task:
        return Task.model_validate(self.run["job"]["task"])

    @cached_property
    def variants(self) -> dict[str, Variant]:
        stored = self.run["job"].get("variants", {DEFAULT_VARIANT: {}})
        return {name: Variant.model_validate(keys) for name, keys in stored.items()}

    def presentation(self, cell: Cell) -> Presentation:
        """The task as this cell words it, and how it arranges its demonstrations."""
        return Presentation.of(self.task, self.variants, cell)

    @cached_property
    def cells(self) -> dict[Cell, dict[str, Any]]:
        """Every cell that the job asks for, in its order, with `deterministic`, `n`, `stopped` and `file`."""
        entries = {Cell.from_dict(entry): entry for entry in self.run["cells"]}
        return {
            cell: cell.as_dict() | {"stopped": False, "looks": 1} | entry for cell, entry in entries.items()
        }

    @cached_property
    def finished_cells(self) -> list[Cell]:
        files = set(self.folder.files("predictions"))
        return [cell for cell, entry in self.cells.items() if entry["file"] in files]

    @property
    def results(self) -> "pd.DataFrame":
        """Reads results.csv, which has a row per cell."""
        return self._csv("results.csv", CELL_KEYS)

    @property
    def summary(self) -> "pd.DataFrame":
        """Reads summary.csv, which has a row per method, setting and calibration, over the seeds."""
        return self._csv("summary.csv", axes_except("seed"))

    @property
    def robustness(self) -> "pd.DataFrame":
        """Reads robustness.csv, which has a row per source, configuration and calibration."""
        return self._csv("robustness.csv", axes_except("seed", "target"))

    @property
    def predictions(self) -> "pd.DataFrame":
        """Has a row per cell and query, in the job's order, with the query's `text`."""
        return self._frame("predictions")

    @property
    def selections(self) -> "pd.DataFrame":
        return self._frame("selections")

    @property
    def banks(self) -> list[str]:
        return [name for name in self.run["job"]["counterfactuals"] if self._files(f"counterfactuals/{name}")]

    def counterfactuals(self, bank: str) -> "pd.DataFrame":
        """Reads a bank, with a row per attempted example."""
        return self._frame("counterfactuals", bank)

    def cell_table(self, cell: Cell, columns: Sequence[str] | None = None) -> pa.Table:
        """One finished cell's predictions, in the target's order."""
        file = self.cells[cell]["file"]
        if columns is None:
            return read_predictions(self.folder, self.task, file)
        return legacy.with_newer_axes(read_file(self.folder, file, columns), columns)

    def example_ids(self, cell: Cell) -> list[str]:
        """The ids of one finished cell's queries. One that a race stopped has only some of its target's."""
        return self.cell_table(cell, ["example_id"])["example_id"].to_pylist()

    def _repr_html_(self) -> str:
        """Shows a notebook the best rows of the summary for each target."""
        state = f"{len(self.finished_cells):,} of {counted(len(self.cells), 'cell')} finished"
        title = f"<p><code>{html.escape(self.folder.location)}</code>: {state}.</p>"
        if not self.folder.exists("summary.csv") or (summary := self.summary).empty:
            return title
        score = "score" if "metric" in summary and summary["metric"][0] in LABEL_METRICS else "accuracy"
        ranked = summary.sort_values(["target", "n", score], ascending=[True, False, False], kind="stable")
        best = ranked.groupby("target").head(_ROWS_A_TARGET)
        axes = [name for name in (*axes_except("seed"), "calibration") if len(set(summary[name])) > 1]
        columns = list(dict.fromkeys(["method", *axes, score, "ci_low", "ci_high", "seeds", "warnings"]))
        table = best.to_html(columns=columns, index=False, float_format="{:.1%}".format)
        rest = f"<p>The best {len(best):,} of the {len(summary):,} rows of <code>summary</code>.</p>"
        return title + table + (rest if len(best) < len(summary) else "")

    def examples(self, target: str) -> dict[str, Example]:
        """A target's examples by id, in its order."""
        found = self.run["data"].get("targets", {}).get(target, {})
        if "hash" not in found:
            raise UserError(f"{self.folder.location} has no target '{target}'.")
        with self._reading(f"the examples of {target}"):
            return dict(Store(self.folder).examples(f"examples/{found['hash']}"))

    def pair_ids(self, target: str) -> list[tuple[str, str]]:
        """The ids of each original and its edit, in a target of pairs."""
        found = self.run["data"].get("targets", {}).get(target, {})
        with self._reading(f"the pairs of {target}"):
            return Store(self.folder).pair_ids(found["pairs_hash"]) if "pairs_hash" in found else []

    def prompts(self, cell: Cell, example_ids: Collection[str] | None = None) -> Iterator[dict[str, Any]]:
        """One finished cell's predictions, each with its `prompt`, `continuations` and `demos`.

        Given `example_ids`, it rebuilds only those examples' prompts.
        """
        table = self.cell_table(cell)
        store = Store(self.folder)
        task = self.presentation(cell).task
        rows = iter(of_examples(table, example_ids).to_pylist())
        for shard in table.schema.metadata[b"shards"].decode().split():
            with self._reading(f"{shard} or its examples, which hold the prompts"):
                yield from (next(rows) | texts for texts in read_texts(store, shard, task, example_ids))

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        """Explains a shard that is absent or damaged."""
        try:
            yield
        except FileNotFoundError as error:
            raise UserError(f"{self.folder.path('store')}/ lacks {what}. Run the job again.") from error
        except JobFailed as error:
            raise UserError(str(error)) from error

    def _files(self, name: str) -> list[str]:
        return [file for file in self.folder.files(name) if file.endswith(".parquet")]

    def _frame(self, name: str, bank: str | None = None) -> "pd.DataFrame":
        table, files = self._stage(name, bank)
        return table.frame(files)

    def _stage(self, name: str, bank: str | None) -> tuple[StageTable, list[str]]:
        """A stage's table and files as they are now, even if another job has run since this was opened."""
        now = Output(self.folder.location)
        if name == "predictions" and bank is None:
            hashes = {target: data["hash"] for target, data in now.run["data"].get("targets", {}).items()}
            files = [now.cells[cell]["file"] for cell in now.finished_cells]
            return Predictions(self.folder, now.task, hashes), files
        if name == "selections" and bank is None:
            return Selections(self.folder), self.folder.published("selections")
        if name != "counterfactuals" or bank is None:
            raise UserError("Name 'predictions', 'selections', or 'counterfactuals' and a bank.")
        if bank not in now.banks:
            raise UserError(
                f"{self.folder.location} has no bank '{bank}'. It has: {', '.join(now.banks) or 'none'}."
            )
        return StageTable(self.folder), self._files(f"counterfactuals/{bank}")

    def _csv(self, file: str, axes: Sequence[str]) -> "pd.DataFrame":
        import pandas as pd

        if not self.folder.exists(file):
            raise UserError(
                f"{self.folder.location} has no results yet. Run its job, or `contrast-icl report`."
            )
        content = self.folder.read(file)
        with suppress(OSError, ValueError, KeyError):  # Format 1 kept no checksum.
            written = self.folder.read_json(CHECKSUMS.format("results"))["files"][file]
            if zlib.crc32(content) != written:
                message = f"{file} has been changed or cut off. `contrast-icl report` restores it."
                warnings.warn(message, stacklevel=3)
        frame = pd.read_csv(BytesIO(content)).rename(columns=unescape)
        # Read apart, so that a model named `NA` or `1.10` keeps its name.
        texts = pd.read_csv(BytesIO(content), dtype=str, keep_default_na=False)
        names = (*(axis.name for axis in AXES if axis.type is str), *_TEXT_COLUMNS)
        for name in filter(texts.__contains__, names):
            frame[name] = texts[name].map(unescape)
        for name in texts.filter(regex="^worst_group(?!_accuracy|_n(_|$))"):
            frame[name] = texts[name].map(unescape).where(texts[name] != "")
        for place, name, default in legacy.missing_axes(list(frame), axes):
            frame.insert(place, name, default)
        return frame
