"""Chooses the reader for a file. Its first bytes count for more than its name."""

import re
from pathlib import Path

from ...core.errors import UserError
from ..column_hints import ColumnHints
from ..table import TextTable
from .arrow import read_arrow
from .delimited import read_delimited
from .json_files import read_json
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
        return read_workbook(path, hints, default_split)
    text = read_text(path, hints.spec)
    named_json = {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in path.suffixes[-2:]}
    if form in ("json", "jsonl") or (form is None and (named_json or _JSON_START.match(text.data))):
        table = read_json(text, hints, str(path), default_split)
    else:
        table = read_delimited(text, hints, str(path))
    table.metadata["encoding"] = text.encoding
    table.notes[:0] = text.notes
    return table
