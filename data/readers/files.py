"""Chooses the reader for a file. Its first bytes count for more than its name."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from ...core.errors import UserError
from ..column_hints import ColumnHints
from ..spec import DataSpec
from ..table import TextTable
from .arrow import read_arrow
from .delimited import read_delimited
from .encoding import DecodedText
from .exported import unescape_table
from .json_files import read_json
from .lines import read_by_pattern, read_one_column
from .text_files import read_text, refusing_without_memory
from .workbook import read_workbook

_ARROW_MAGIC = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{|\[|\]\s*$))')
_NOT_DATA = {
    rb"\xd0\xcf\x11\xe0": "is an old or password-protected Excel file. Save it as a plain xlsx or as CSV",
    rb"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`",
    rb"(?i)\s*<(!doctype html|html)": "is a web page, not the data. Download the raw file",
    rb"\x80[\x02-\x05]": "is a pickle, which could run code if read. Save the data as parquet or CSV",
}


def read_file(path: Path, hints: ColumnHints, default_split: str | None) -> TextTable:
    with refusing_without_memory(path):
        return next(read_tables(path, hints, default_split, streams=False))


def read_tables(
    path: Path, hints: ColumnHints, default_split: str | None, streams: bool
) -> Iterator[TextTable]:
    """Yields a file as one table. With `streams`, CSV, JSON and plain lines come in batches.

    The layout is decided before the first, so the rows are the same either way.
    """
    binary = _binary_format(path, hints.spec)
    if binary == "arrow":
        yield read_arrow([path])
    elif binary == "xlsx":
        yield unescape_table(read_workbook(path, hints, default_split))
    else:
        text = read_text(path, hints.spec, streams)
        try:
            for table in _text_tables(path, text, hints, default_split, streams):
                table.metadata["encoding"] = text.encoding
                table.notes[:0] = text.notes
                yield table
        except UserError as error:  # A wrongly guessed encoding may be the cause.
            error.args = ("\n".join([str(error), *text.notes]),)
            raise


def _text_tables(
    path: Path, text: DecodedText, hints: ColumnHints, default_split: str | None, streams: bool
) -> Iterator[TextTable]:
    spec = hints.spec
    suffixes = {spec.format} if spec.format else {suffix[1:].lower() for suffix in path.suffixes[-2:]}
    is_named_table = bool(suffixes & {"csv", "tsv", "tab"})
    is_named_json = bool(suffixes & {"json", "jsonl", "ndjson"})
    if spec.pattern:
        return iter([read_by_pattern(text, hints, str(path))])
    if spec.label_file and not (is_named_table or is_named_json or spec.delimiter):
        return read_one_column(text, hints, False, streams)
    start = "".join(line[:100] for _, line in islice(text.filled_lines(), 3))
    if is_named_json or (not spec.format and _JSON_START.match(start)):
        return read_json(text, hints, str(path), default_split, streams)
    return read_delimited(text, hints, str(path), is_named_table, streams)


def _binary_format(path: Path, spec: DataSpec) -> Literal["arrow", "xlsx"] | None:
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
