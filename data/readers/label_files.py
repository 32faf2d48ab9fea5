"""Reads labels from a second file, line for line, and finds such a file by its name."""

import re
from pathlib import Path

from ...core.errors import UserError
from ...core.formatting import counted
from ..column_hints import LABEL_NAMES, name_key
from ..messages import visible
from ..questions import Question
from ..spec import DataSpec
from ..table import TextTable
from .text_files import read_text

CLASS_NAMES_FILE = "mapping.txt"
_TEXT_FILE = re.compile(r"(.*?)(?:(^|[._-])(?:texts?|sentences))?\.txt")
_CLASS_NAME = re.compile(r"\s*([0-9]+)\s+(\S.*)")


def label_file_beside(path: Path) -> Path | None:
    """Finds `train_labels.txt` for `train_text.txt` or `train.txt`, and `labels.txt` for `texts.txt`."""
    found = _TEXT_FILE.fullmatch(path.name)
    if not found:
        return None
    gaps = "_.-" if found[2] is None else [found[2]]
    paths = (path.with_name(f"{found[1]}{gap}{word}.txt") for gap in gaps for word in ("labels", "label"))
    return next((other for other in paths if other.is_file()), None)


def add_labels(table: TextTable, spec: DataSpec) -> TextTable:
    """Adds the lines of the entry's `label_file` as a column, one for each row."""
    path = Path(spec.label_file or "").expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no file {visible(str(path), 300)}, the `label_file` of {spec.name}. "
            "In a job file, a path counts from the job file's folder."
        )
    text = read_text(path, spec)
    labels = [line.strip() for line in text.lines()]
    if table.metadata.get("header") and labels and name_key(labels[0]) in LABEL_NAMES[0]:
        del labels[0]
    if len(labels) != len(table):  # Blank lines at the end of either file do not count.
        while labels and not labels[-1]:
            labels.pop()
        rows = len(table)
        while rows and not any(cells[rows - 1].strip() for cells in table.columns):
            rows -= 1
        if rows != len(labels):
            problem = f"{path} has {counted(len(labels), 'label')}, but there are {counted(rows, 'text')} in"
            if table.metadata.get("header") and len(labels) == rows + 1:
                raise Question(
                    f"{problem} {spec.name}, whose first row was taken for a header. If that row is a text, "
                    "set `header: 0`. If it is a header, remove the label file's own.",
                    [{"header": 0}],
                )
            raise UserError(
                f"{problem} {spec.name}. Give each text one line there, with only its label, in order."
            )
        table = table.select_rows(range(rows))
    table.label_column = len(table.names)
    table.names.append("label")
    table.columns.append(labels)
    table.notes += [f"{visible(path.name)}: {note}" for note in text.notes]
    table.metadata["label_file"] = visible(str(path), 4096)
    return table


def read_class_names(path: Path, spec: DataSpec) -> dict[str, str | None]:
    """Reads lines of a number and its class's name, as TweetEval has them."""
    names: dict[str, str | None] = {}
    for number, line in read_text(path, spec).filled_lines():
        if not (found := _CLASS_NAME.fullmatch(line)):
            raise UserError(f"Line {number} of {path} is not a number and a name, such as `0 negative`.")
        names[found[1]] = found[2].strip()
    return dict(sorted(names.items(), key=lambda item: (len(item[0]), item[0])))
