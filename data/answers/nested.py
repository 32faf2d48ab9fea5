"""Reads cells that hold lists or mappings: typed ones, and those that a CSV file spells out."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..column_hints import label_key, name_key
from ..columns import columns_named
from ..readers.json_paths import is_list_path
from ..table import ListCell, TextTable, cell_text

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMPY = re.compile(rf"({_STRING})(\s*(?=['\"]))?|\barray\(|(?:,\s*dtype=[^()]*+)?\)", re.DOTALL)
_NUMPY_NUMBERS = re.compile(r"\[[-+.\de\s]*\]")
_TEXT_KEYS = ("value", "text", "aliases", "answer", "answers")
"""Where a mapping keeps its texts, the main one first. SQuAD has `text`, and TriviaQA the others."""


def parse_cell(cell: str) -> Any:
    """Returns the list or mapping that a cell spells out as JSON, Python or numpy would. Else the cell."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return cell
    try:
        return json.loads(text, strict=False, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        pass
    if _NUMPY_NUMBERS.fullmatch(text):
        return text[1:-1].split()
    # numpy leaves out the commas, and Python would join 'a' 'b' into one text.
    source = _NUMPY.sub(lambda found: (found[1] or "") + ("" if found[2] is None else ","), text)
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(source)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def as_text(value: Any) -> str:
    """Converts a value to text. A list of sentences is joined."""
    if isinstance(value, ListCell):
        value = parse_cell(value)
    if isinstance(value, list | dict):
        return " ".join(texts_in(value))
    return cell_text(value).encode(errors="replace").decode()  # An escape may spell half a character.


def texts_in(value: Any) -> list[str]:
    """Lists the texts of a value: itself, a list's items, or what a mapping has under a usual key."""
    if isinstance(value, dict):
        parts = by_name(value)
        value = [parts[key] for key in _TEXT_KEYS if key in parts]
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [as_text(value)]


def scores_in(value: Any) -> dict[str, bool]:
    """Reads options that say whether they are right, as in `{"owl": 1, "cod": 0}`, or else none."""
    if not isinstance(value, dict):
        return {}
    marks = {as_text(text).strip(): label_key(as_text(mark)) for text, mark in value.items() if as_text(mark)}
    if not set(marks.values()) <= {"0", "1", "false", "true"}:
        return {}
    return {text: mark in ("1", "true") for text, mark in marks.items()}


def by_name(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    return {name_key(str(key)): value for key, value in mapping.items()}


def find_nested(table: TextTable, names: Iterable[str], taken: Iterable[int] = ()) -> list[int]:
    """Finds the first name's column, or else those that readers made of a mapping, such as `choices.text`."""
    taken = list(taken)
    for key in map(name_key, names):
        parts = [
            column
            for column, name in enumerate(table.names)
            if name_key(name.rpartition(".")[0]) == key and not is_list_path(name) and column not in taken
        ]
        whole = columns_named(table, {key}, taken)
        if found := [column for column in whole if "." not in table.names[column]][:1] or parts or whole[:1]:
            return found
    return []


def cell_values(table: TextTable, columns: list[int], spelt_out: bool = True) -> list[Any]:
    """Returns each row's value in what `find_nested` found. Without `spelt_out`, a text stays text."""
    parsed = [
        [parse_cell(cell) if spelt_out or isinstance(cell, ListCell) else cell for cell in table.columns[i]]
        for i in columns
    ]
    if len(columns) == 1:
        return parsed[0]
    keys = [table.names[column].rpartition(".")[2] for column in columns]
    return [dict(zip(keys, values, strict=True)) for values in zip(*parsed, strict=True)]
