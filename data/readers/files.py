"""Chooses the reader for a file. Its first bytes count for more than its name."""

import re
from pathlib import Path

from ...core.errors import UserError
from ..column_hints import ColumnHints
from ..table import TextTable
from .arrow import read_arrow
from .delimited import read_delimited
from .exported import ExactText, unescape_table
from .json_files import read_json
from .label_files import read_unlabelled_lines
from .patterns import read_by_pattern
from .text_files import read_text
from .workbook import read_workbook

_ARROW_MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_JSON_START = re.compile(rb'\s*(\{\s*"|\[\s*(\{|\[|\]\s*$))')
_NOT_DATA = {
    rb"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file. Save it as a plain xlsx or as CSV",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not the data. Download the raw file",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code if read. Save the data as parquet or CSV",
}


def read_file(path: Path, hints: ColumnHints, default_split: str | None) -> TextTable:
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise UserError(f"{path} is empty.")
    for start, problem in _NOT_DATA.items():
        if re.match(start, head):
            raise UserError(f"{path} {problem}.")
    form = hints.spec.format
    if head.startswith(_ARROW_MAGIC) or form == "parquet" or path.suffix.lower() == ".parquet":
        return read_arrow([path])
    if head.startswith(b"PK\x03\x04") or form == "xlsx":
        return unescape_table(read_workbook(path, hints, default_split))
    text = read_text(path, hints.spec)
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    named_json = suffixes & {".json", ".jsonl", ".ndjson"}
    named_table = named_json or suffixes & {".csv", ".tsv", ".tab"} or hints.spec.delimiter
    if hints.spec.pattern:
        table = read_by_pattern(text, hints, str(path))
    elif hints.spec.label_file and (form == "txt" or (form is None and not named_table)):
        table = read_unlabelled_lines(text)
    elif form in ("json", "jsonl") or (form is None and (named_json or _JSON_START.match(text.data))):
        table = read_json(text, hints, str(path), default_split)
    else:
        table = read_delimited(text, hints, str(path))
        table = table if isinstance(text, ExactText) else unescape_table(table)
    table.metadata["encoding"] = text.encoding
    table.notes[:0] = text.notes
    return table
