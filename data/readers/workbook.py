"""Reads Excel workbooks."""

import re
import warnings
import zipfile
from decimal import Decimal
from pathlib import Path
from typing import Any

from ...core.errors import UserError, did_you_mean
from ..column_hints import ColumnHints, sample_cells
from ..messages import listed, quote
from ..questions import Question
from ..table import TextTable, cell_text
from .header import HEADER_WITHIN, Row, column_of, common_width, filled_rows, table_from_rows
from .splits import choose_split, is_split
from .text_files import refuse_if_too_large

_ESCAPED_CONTROL = re.compile("_x00([01][0-9A-F]|5F)_")
_PERCENT = re.compile(r"[#,]*0(?:\.(0+))?%")


class _ErrorCell(str):
    """What a failed formula shows, such as `#N/A`. Its class tells it from a text that looks alike."""

    __slots__ = ()


def read_workbook(path: Path, hints: ColumnHints, default_split: str | None) -> TextTable:
    sheets = _read_sheets(path)
    filled = [name for name, rows in sheets.items() if rows]
    if not filled:
        raise UserError(f"{path} is empty.")
    spec = hints.spec
    metadata = {}
    if spec.sheet is not None:
        if spec.sheet not in sheets:
            raise UserError(
                f"{path} has no sheet {quote(spec.sheet)}; it has {listed(map(quote, sheets))}."
                + did_you_mean(spec.sheet, sheets)
            )
        name = spec.sheet
    elif len(tables := [name for name in filled if _is_labelled(sheets[name], hints)] or filled) == 1:
        name = tables[0]
    elif all(map(is_split, tables)):
        name = choose_split(tables, spec, default_split)
        metadata = {"split": name, "splits": tables}
    else:
        raise Question(
            f"{path} has several sheets with data: {listed(map(quote, tables))}. Choose one with `sheet`.",
            ({"sheet": name} for name in tables),
        )
    table = table_from_rows(sheets[name], hints, str(path), "row")
    if not hints.to_label:  # Rows to label are copied as they are.
        table.columns = [["" if isinstance(c, _ErrorCell) else c for c in cells] for cells in table.columns]
    table.metadata |= {"format": "xlsx", "sheet": name, **metadata}
    if len(filled) > 1 and spec.sheet is None and not metadata:
        table.notes.append(
            f"Read the sheet {quote(name)}, the only one with labels. To change it, set `sheet`."
        )
    return table


def _is_labelled(rows: list[Row], hints: ColumnHints) -> bool:
    return any(hints.names_in(cells) for _, cells in rows[:HEADER_WITHIN]) or any(
        hints.are_labels(sample_cells(column_of(rows[1:], column))) for column in range(common_width(rows)[0])
    )


def _read_sheets(path: Path) -> dict[str, list[Row]]:
    try:
        with zipfile.ZipFile(path) as archive:
            refuse_if_too_large(path, sum(member.file_size for member in archive.infolist()))
            if "xl/workbook.xml" not in archive.namelist():
                raise UserError(f"{path} is an archive but no xlsx workbook. Unpack it, or save it as CSV.")
        written = _cells(path, results=False)
        if any(cell[:1] == "=" for rows in written.values() for row in rows for cell in row):
            # A text such as "=) nice" is stored as a formula that has no result, and stays as written.
            for name, rows in _cells(path, results=True).items():
                for row, results in zip(written[name], rows, strict=True):
                    row[:] = [result or cell for cell, result in zip(row, results, strict=True)]
    except UserError:
        raise
    except Exception as error:  # openpyxl lets each of its parsers' errors through
        raise UserError(f"{path} is damaged or cut short ({error}). Save it again, or as CSV.") from None
    return {name: filled_rows(enumerate(rows, 1)) for name, rows in written.items()}


def _cells(path: Path, results: bool) -> dict[str, list[list[str]]]:
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=results).worksheets:
            sheet.reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
            sheets[sheet.title] = [list(map(_text, row)) for row in sheet.iter_rows()]
        return sheets


def _text(cell: Any) -> str:
    """Returns a cell's text. A number keeps its percent sign or leading zeros, and is never rounded."""
    text = cell_text(cell.value)
    if cell.data_type == "e":
        return _ErrorCell(text)
    if text and cell.data_type == "n":
        if percent := _PERCENT.fullmatch(cell.number_format):
            whole, _, decimals = f"{Decimal(f'{cell.value * 100:.15g}'):f}".partition(".")
            return f"{whole}.{decimals.ljust(len(percent[1] or ''), '0')}".rstrip(".") + "%"
        if text.isdigit() and not cell.number_format.strip("0"):
            return text.zfill(len(cell.number_format))
    if "_x00" in text:
        text = _ESCAPED_CONTROL.sub(lambda code: chr(int(code[0][2:6], 16)), text).replace("\r\n", "\n")
    return text
