"""An output folder as its readers see it: run.json and the published parquet, with no model and no job."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ..cell import CELL_KEYS, Cell
from ..errors import JobFailed, UserError
from ..task import Task
from .folder import Folder
from .prompt_texts import read_texts
from .store import Store, from_parquet

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2


class Output:
    """A job's output, finished or not."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.folder = Folder.at(location)
        self.run: dict[str, Any] = read_run(self.folder)

    @cached_property
    def task(self) -> Task:
        return Task.model_validate(self.run["job"]["task"])

    @cached_property
    def cells(self) -> dict[Cell, dict[str, Any]]:
        """Every cell that the job asks for, in its order, with `deterministic`, `n` and its `file`."""
        return {Cell(*(entry[key] for key in CELL_KEYS)): entry for entry in self.run.get("cells", [])}

    @cached_property
    def finished_cells(self) -> list[Cell]:
        files = set(self.folder.files("predictions"))
        return [cell for cell, entry in self.cells.items() if entry["file"] in files]

    @property
    def results(self) -> "pd.DataFrame":
        """results.csv: a row per cell."""
        import pandas as pd

        if not self.folder.exists("results.csv"):
            raise UserError(
                f"{self.folder.location} has no results yet. Run its job, or `contrast-icl report`."
            )
        texts = dict.fromkeys(("model", "source", "target", "method", "pool", "warnings"), str)
        return pd.read_csv(BytesIO(self.folder.read("results.csv")), converters=texts)  # pyright: ignore

    @property
    def predictions(self) -> "pd.DataFrame":
        return self._frame("predictions")

    @property
    def selections(self) -> "pd.DataFrame":
        return self._frame("selections")

    @property
    def banks(self) -> list[str]:
        return [name for name in self.run["job"]["counterfactuals"] if self._files(f"counterfactuals/{name}")]

    def counterfactuals(self, bank: str) -> "pd.DataFrame":
        """A row per attempted example."""
        if bank not in self.banks:
            raise UserError(
                f"{self.folder.location} has no bank '{bank}'. It has: {', '.join(self.banks) or 'none'}."
            )
        return self._frame(f"counterfactuals/{bank}")

    def cell_table(self, cell: Cell, columns: Sequence[str] | None = None) -> pa.Table:
        """One finished cell's predictions, in the target's order."""
        return self._table(self.cells[cell]["file"], columns)

    def prompts(self, cell: Cell) -> Iterator[dict[str, Any]]:
        """One finished cell's predictions, each with its `prompt`, `continuations` and `demos`."""
        table, store = self.cell_table(cell), Store(self.folder)
        rows = iter(table.to_pylist())
        for shard in table.schema.metadata[b"shards"].decode().split():
            try:
                yield from (next(rows) | texts for texts in read_texts(store, shard, self.task))
            except FileNotFoundError as error:
                raise UserError(
                    f"store/ lacks {shard} or its examples, which hold the prompts. Run the job again."
                ) from error
            except JobFailed as error:  # A damaged shard.
                raise UserError(str(error)) from error

    def _files(self, name: str) -> list[str]:
        return [file for file in self.folder.files(name) if file.endswith(".parquet")]

    def _table(self, file: str, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            return from_parquet(self.folder.read(file), columns)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"Cannot read {self.folder.path(file)}: {error} Run the job again.") from error

    def _frame(self, name: str) -> "pd.DataFrame":
        tables = [self._table(file) for file in self._files(name)]
        return (pa.concat_tables(tables) if tables else pa.table({})).to_pandas()


def read_run(folder: Folder) -> dict[str, Any]:
    try:
        run = folder.read_json("run.json")
        found = int(run["format"])
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{folder.location} holds no run.json. Name the folder given to --out.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder.path('run.json')} is damaged or not a job's. Remove it and run the job."
        ) from error
    if found > FORMAT:
        raise UserError(f"{folder.location} has format {found}, and this release reads {FORMAT}. Upgrade it.")
    return run
