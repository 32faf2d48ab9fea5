"""Writes and reads the sheet on which people mark instructions, blind to method and verdict."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence

from ..core.errors import UserError
from ..core.hashing import digest
from ..data.readers.encoding import decode
from ..storage.spreadsheet import csv_rows, to_csv

Marks = dict[str, bool]
"""Whether each instruction was marked correct, by its id."""
_YES = ("yes", "y", "1", "1.0", "true")
_NO = ("no", "n", "0", "0.0", "false")
_WORDS: dict[str, bool] = {word: word in _YES for word in _YES + _NO}


def instruction_id(instruction: str) -> str:
    """Hashes the text alone, so that marks outlive a change of job.

    The leading letter keeps a spreadsheet from reading the id as a number.
    """
    return f"i{digest(instruction)[:10]}"


def blank_sheet(instructions: Iterable[str], task: str) -> bytes:
    """Makes a CSV with each instruction once, sorted by id so that the order hides where it came from."""
    question = f"Does it state the task, {task}, and name no domain such as films? yes or no"
    rows = [
        {"id": instruction_id(text), "instruction": text or "(no instruction)", "question": question}
        for text in sorted(set(instructions), key=instruction_id)
    ]
    return to_csv(("id", "instruction", "correct", "question"), rows, "utf-8-sig")


def read_marks(content: bytes, name: str) -> Marks:
    """Reads the marks from a sheet, however a spreadsheet saved it as CSV."""
    # Only ids and marks are read, so a wrong guess at the encoding does no harm and needs no note.
    lines = [line.replace("\0", "") for line in decode(content, name).lines()]
    above = next(
        (at for at, line in enumerate(lines) if re.search(r"(?i)^(?=.*\bid\b).*\bcorrect\b", line)), 0
    )
    delimiter = max(",;\t", key="".join(lines[above : above + 1]).count)
    try:
        header, *rows = list(csv_rows(lines[above:], delimiter)) or [[]]
    except csv.Error as error:
        raise UserError(f"Cannot read {name}: {error}. Save the sheet as CSV.") from None
    columns = [column.strip().casefold() for column in header]
    if not {"id", "correct"} <= set(columns):
        raise UserError(f"{name} has no columns `id` and `correct`. Fill in sheet.csv, and save it as CSV.")
    marks: Marks = {}
    for line, cells in enumerate(rows, above + 2):
        row = dict(zip(columns, map(str.strip, cells), strict=False))
        if not (word := row.get("correct")):
            continue
        if word.casefold() not in _WORDS:
            raise UserError(
                f"{name}, row {line}: `correct` is '{word[:40]}'. Write yes or no, or leave it blank."
            )
        if not row.get("id"):
            raise UserError(f"{name}, row {line} has a mark and no id. Restore the id from the blank sheet.")
        if marks.setdefault(row["id"], _WORDS[word.casefold()]) != _WORDS[word.casefold()]:
            raise UserError(f"{name}, row {line}: {row['id']} is marked both yes and no. Keep one.")
    return marks


def majority(sheets: Sequence[Mapping[str, bool]], instruction: str) -> bool | None:
    """Returns the sheets' majority vote on an instruction, or None if it is unmarked or tied."""
    key = instruction_id(instruction)
    lead = sum(1 if sheet[key] else -1 for sheet in sheets if key in sheet)
    return lead > 0 if lead else None
