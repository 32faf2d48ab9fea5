"""Reads JSON Lines, and JSON in the shapes that people and pandas give it."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from ...core.errors import UserError
from ...core.formatting import counted
from ..column_hints import OPTION_NAMES, ColumnHints, name_key
from ..messages import listed, quote
from ..table import JoinedCell, ListCell, TextTable, cell_text, in_batches
from .encoding import DecodedText
from .header import filled_rows, table_from_rows
from .json_paths import is_list_path, value_at, values_in_lists
from .splits import choose_split, is_split

_MAX_KEYS = 1000
_MAX_LIST_PATHS = 100
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class JsonNumber(str):
    """A number as it was written. Its class tells it from a text of the same digits."""

    __slots__ = ()


# A raw line break or tab inside a string is let through.
_decode = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, strict=False).decode


def read_json(
    text: DecodedText, hints: ColumnHints, origin: str, default_split: str | None, streams: bool
) -> Iterator[TextTable]:
    """Reads JSON or JSON Lines. The content decides, since each is often saved under the other's name."""
    try:
        if _is_one_value_a_line(text):
            rows = ((n, _parse(line, origin, n), len(line)) for n, line in text.filled_lines())
            unit, metadata = "line", {"format": "jsonl"}
        else:
            values, split = _document_records(
                _parse("".join(text.lines()), origin, 1), hints, origin, default_split
            )
            rows = ((n, value, 0) for n, value in enumerate(values, 1))
            unit, metadata = "record", split | {"format": "json"}
        first = list(islice(rows, 1))
        # Rows that are arrays have a header, which only the first batch would see.
        streams = streams and not any(isinstance(value, list) for _, value, _ in first)
        for batch in in_batches(chain(first, rows), itemgetter(2)) if streams else [chain(first, rows)]:
            records = ((place, _as_record(value, hints)) for place, value, _ in batch)
            kept = list(records) if streams else []
            table = _table_from_records(kept or records, hints, origin, unit)
            table.records = [record for _, record in kept]
            table.metadata |= metadata
            _replace_half_characters(table)
            yield table
    except RecursionError:
        raise UserError(f"{origin} is nested too deeply. Save it as a list of flat objects.") from None


def _as_record(value: Any, hints: ColumnHints) -> Any:
    """Data that needs no labels may be a plain list of texts."""
    return {"text": value} if not hints.needs_labels and isinstance(value, str | None) else value


def _is_one_value_a_line(text: DecodedText) -> bool:
    lines = text.filled_lines()
    first, second = next(lines, None), next(lines, None)
    if first is None or second is None:
        return False
    try:
        _decode(first[1])
    except json.JSONDecodeError:
        return False
    return True


def _parse(source: str, origin: str, first_line: int) -> Any:
    if not source.strip():
        raise UserError(f"{origin} is empty.")
    try:
        return _decode(source)
    except json.JSONDecodeError as error:
        near = source[max(0, error.pos - 25) : error.pos + 25].strip()
        raise UserError(
            f"Line {first_line + error.lineno - 1} of {origin} is not valid JSON ({error.msg}), near "
            f"{quote(near)}. JSON takes double quotes, and no comments or trailing commas."
        ) from None


def _document_records(
    value: Any, hints: ColumnHints, origin: str, default_split: str | None
) -> tuple[Iterable[Any], dict[str, Any]]:
    """Returns the rows of a whole document, and the metadata of the split that they were taken from."""
    if isinstance(value, list):
        return value, {}
    if not isinstance(value, dict) or not value:
        raise UserError(f"{origin} holds no rows. Save it as a list of objects with a text and a label.")
    nested = {key: item for key, item in value.items() if isinstance(item, list | dict)}
    if nested and all(map(is_split, nested)):
        split = choose_split(list(nested), hints.spec, default_split)
        records, _ = _document_records(nested[split], hints, origin, default_split)
        return records, {"split": split, "splits": list(nested)}
    return (row for record in _records(value, nested, hints, origin) for row in _questions_in(record)), {}


def _questions_in(record: Any) -> Iterable[Any]:
    """Returns a row for each question of an article in SQuAD's layout. Any other record is one row."""
    try:
        return [
            {"title": record.get("title"), "context": paragraph["context"], **question}
            for paragraph in record["paragraphs"]
            for question in paragraph["qas"]
        ] or [record]
    except (KeyError, TypeError):
        return [record]


def _records(value: dict[str, Any], nested: dict[str, Any], hints: ColumnHints, origin: str) -> Iterable[Any]:
    """Returns the rows of a JSON object, which may hold them wrapped, by column, by label or by id."""
    lists = {key: item for key, item in nested.items() if isinstance(item, list)}
    columns = lists.get("columns")
    data = lists.get("data")
    if columns and data and all(isinstance(row, list) for row in data):
        return (dict(zip(map(cell_text, columns), row, strict=False)) for row in data)
    wrapped = [key for key, item in lists.items() if item and isinstance(item[0], dict | list)]
    if len(wrapped) == 1:
        return lists[wrapped[0]]
    if wrapped:
        raise UserError(f"{origin} holds several lists of rows ({listed(map(quote, wrapped))}). Keep one.")
    if len(nested) < len(value):
        return [value]
    if len(lists) == len(value):
        if hints.are_labels(list(lists)):
            return ({"text": text, "label": label} for label, texts in lists.items() for text in texts)
        if len({len(cells) for cells in lists.values()}) > 1:
            sizes = listed(f"{quote(key)} has {len(cells)}" for key, cells in lists.items())
            raise UserError(f"The columns of {origin} differ in length ({sizes}). Give each text a label.")
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    if lists:
        return [value]
    inner = list(next(iter(nested.values())))
    if hints.names_in(list(nested)) or all(key.isdigit() for key in inner):
        return ({name: cells.get(row) for name, cells in nested.items()} for row in inner)
    return nested.values()


def _table_from_records(
    records: Iterable[tuple[int, Any]], hints: ColumnHints, origin: str, unit: str
) -> TextTable:
    columns: dict[str, list[str]] = {}
    in_lists: dict[str, list[str]] = {}
    spec = hints.spec
    named = (*spec.text, *spec.counterfactual, spec.label, spec.counterfactual_label, spec.pair_id)
    named += hints.choices
    cell = _cell_with_lists if hints.keeps_lists else _cell
    kept_whole = {*map(name_key, hints.choices), *OPTION_NAMES} if hints.keeps_lists else ()
    paths = [name for name in named if name and is_list_path(name)]
    places = []
    arrays = []
    for place, record in records:
        if isinstance(record, list) and not places:
            arrays.append((place, [cell(item) for item in record]))
            continue
        if not isinstance(record, dict) or arrays:
            raise UserError(f"{origin}: {unit} {place} is not an object such as {{text: ..., label: ...}}.")
        _append_row(
            columns, {name: cell(value) for name, value in _flatten(record, "", kept_whole)}, len(places)
        )
        if len(columns) > _MAX_KEYS:
            raise UserError(f"{origin} has more than {_MAX_KEYS:,} keys. Keep the text and the label.")
        inner = {path: value for path in paths if (value := value_at(record, path)) is not None}
        for path, value in values_in_lists(record):
            if path in in_lists or len(in_lists) + len(inner) < _MAX_LIST_PATHS:
                inner[path] = value
        _append_row(in_lists, {path: cell(value) for path, value in inner.items()}, len(places))
        places.append(place)
    if arrays:
        return table_from_rows(filled_rows(arrays), hints, origin, unit)
    columns |= {path: cells for path, cells in in_lists.items() if path not in columns}
    return TextTable(list(columns), list(columns.values()), places, unit)


def _append_row(columns: dict[str, list[str]], cells: dict[str, str], rows_before: int) -> None:
    for name in cells:
        if name not in columns:
            columns[name] = [""] * rows_before
    for name, column in columns.items():
        column.append(cells.get(name, ""))


def _flatten(record: dict[str, Any], prefix: str, options: Container[str]) -> Iterator[tuple[str, Any]]:
    """Options with their scores, as in `{"owl": 1, "cod": 0}`, stay one cell: their texts are no columns."""
    for key, value in record.items():
        if isinstance(value, dict) and not (
            name_key(key) in options and all(isinstance(item, JsonNumber | bool) for item in value.values())
        ):
            yield from _flatten(value, f"{prefix}{key}.", options)
        else:
            yield prefix + key, value


def _cell(value: Any) -> str:
    """Converts a value to text. A list is joined, since annotation tools wrap a single label in one."""
    if not isinstance(value, list):
        return cell_text(value)
    return JoinedCell(" ".join(map(_cell, value))) if len(value) > 1 else "".join(map(_cell, value))


def _cell_with_lists(value: Any) -> str:
    return ListCell.of(value) if isinstance(value, list | dict) else cell_text(value)


def _replace_half_characters(table: TextTable) -> None:
    """Replaces lone surrogates, as from an emoji cut in two. No tokenizer or parquet file takes them."""
    rows = set()
    table.names = [_HALF_CHARACTER.sub("\ufffd", name) for name in table.names]
    for cells in table.columns:
        for row, cell in enumerate(cells):
            if not cell.isascii() and _HALF_CHARACTER.search(cell):
                cells[row] = type(cell)(_HALF_CHARACTER.sub("\ufffd", cell))
                rows.add(row)
    if rows:
        where = table.where(sorted(rows))
        table.notes.append(f"Replaced half a character by U+FFFD in {counted(len(rows), 'row')}: {where}.")
