"""Chooses the reader for a file. Its first bytes count for more than its name."""

import re
from collections.abc import Set
from pathlib import Path
from typing import Literal

from ...core.errors import UserError
from ..column_hints import ColumnHints
from ..encoding import DecodedText
from ..spec import DataSpec
from ..table import TextTable
from .arrow import read_arrow
from .delimited import read_delimited
from .exported import ExactText, unescape_table
from .json_files import read_json
from .label_files import read_unlabelled_lines
from .patterns import read_by_pattern
from .text_files import read_text
from .workbook import read_workbook

TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_ARROW_MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_JSON_START = re.compile(rb'\s*(\{\s*"|\[\s*(\{|\[|\]\s*$))')
_NOT_DATA = {
    rb"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file. Save it as a plain xlsx or as CSV",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not the data. Download the raw file",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code if read. Save the data as parquet or CSV",
}


def read_file(path: Path, hints: ColumnHints, default_split: str | None) -> TextTable:
    spec = hints.spec
    binary = binary_format(path, spec)
    if binary == "arrow":
        return read_arrow([path])
    if binary == "xlsx":
        return unescape_table(read_workbook(path, hints, default_split))
    text = read_text(path, spec)
    named_table = has_suffix(path, _JSON_SUFFIXES | TABLE_SUFFIXES) or spec.delimiter
    if spec.pattern:
        table = read_by_pattern(text, hints, str(path))
    elif spec.label_file and (spec.format == "txt" or (spec.format is None and not named_table)):
        table = read_unlabelled_lines(text)
    elif is_json(path, text, spec):
        table = read_json(text, hints, str(path), default_split)
    else:
        table = read_delimited(text, hints, str(path))
        table = table if isinstance(text, ExactText) else unescape_table(table)
    table.metadata["encoding"] = text.encoding
    table.notes[:0] = text.notes
    return table


def binary_format(path: Path, spec: DataSpec) -> Literal["arrow", "xlsx"] | None:
    """Returns None for a text file. Refuses a file that holds no data."""
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise UserError(f"{path} is empty.")
    for start, problem in _NOT_DATA.items():
        if re.match(start, head):
            raise UserError(f"{path} {problem}.")
    if head.startswith(_ARROW_MAGIC) or spec.format == "parquet" or path.suffix.lower() == ".parquet":
        return "arrow"
    return "xlsx" if head.startswith(b"PK\x03\x04") or spec.format == "xlsx" else None


def is_json(path: Path, text: DecodedText, spec: DataSpec) -> bool:
    if spec.format:
        return spec.format in ("json", "jsonl")
    return has_suffix(path, _JSON_SUFFIXES) or bool(_JSON_START.match(text.data))


def has_suffix(path: Path, suffixes: Set[str]) -> bool:
    """Whether the name ends in one of these, perhaps before an ending such as `.gz`."""
    return any(suffix.lower() in suffixes for suffix in path.suffixes[-2:])
