"""Finds the header among the rows of a text file or sheet, and makes a table of them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, dropwhile, islice

from ...core.errors import UserError
from ...core.formatting import counted
from ..column_hints import FLAGS, TEXT_NAMES, ColumnHints, is_number, label_key, name_key
from ..messages import listed, quote
from ..questions import Question
from ..table import TextTable, in_batches

Row = tuple[int, Sequence[str]]
"""A row's line number, and its cells."""
HEADER_WITHIN = 30
LOOK_AHEAD = 1000


def is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def filled_rows(rows: Iterable[Row]) -> list[Row]:
    return list(filter(is_filled, rows))


def common_width(rows: Iterable[Row]) -> tuple[int, float]:
    """Returns the commonest number of cells above one, and the share of rows that have it, titles aside."""
    widths = [len(cells) for _, cells in rows]
    counts = Counter(reversed([width for width in widths if width > 1]))
    if not counts:
        return 1, 0.0
    width, count = counts.most_common(1)[0]
    return width, count / (len(widths) - min(widths.index(width), len(widths) // 2))


def column_of(rows: Sequence[Row], column: int) -> list[str]:
    return [cells[column] if column < len(cells) else "" for _, cells in rows]


def row_batches(rows: Iterable[Row], streams: bool) -> Iterable[list[Row]]:
    return in_batches(rows, lambda row: sum(map(len, row[1]))) if streams else [list(rows)]


def table_from_rows(rows: Iterable[Row], hints: ColumnHints, origin: str, unit: str) -> TextTable:
    return next(tables_from_rows(rows, hints, origin, unit))


def tables_from_rows(
    rows: Iterable[Row],
    hints: ColumnHints,
    origin: str,
    unit: str,
    delimiter: str | None = None,
    streams: bool = False,
) -> Iterator[TextTable]:
    """Finds the header among the first rows, and yields one table, or with `streams` one for each batch.

    Titles and repeated headers are left out. Pass `delimiter` if a row can be too long because a text holds
    the delimiter unquoted.
    """
    rows = dropwhile(lambda row: not is_filled(row), rows)
    head = list(islice(rows, LOOK_AHEAD))
    filled = filled_rows(head)
    if not filled:
        raise UserError(f"{origin} is empty.")
    start, has_header = _find_start(filled, hints, origin, unit)
    line, first = filled[start]
    notes = []
    if start:
        title = quote(" ".join(filled[0][1]).strip())
        notes.append(f"Ignored {counted(start, unit)} above the table, from {title}.")
    header = list(first) if has_header else []
    if has_header and hints.spec.header is None and not hints.names_in(header):
        notes.append(f"Took {unit} {line} for the header. If it is data, set `header: 0`.")
    if not has_header and hints.spec.header is None and unit != "record":
        notes.append(f"Found no header, so {unit} {line} is data. If it is the header, set `header: {line}`.")
    sample = [row for row in filled[start:] if row[1] != header]
    names = [name.strip() for name in header]
    if header and sample and all(len(cells) == len(header) + 1 and cells[0].isdigit() for _, cells in sample):
        names.insert(0, "")  # R writes row numbers, and no heading for them.
    width = len(names) or common_width(sample)[0]
    if delimiter is None:
        width = max(width, *(len(cells) for _, cells in sample), 0)
    names += [""] * (width - len(names))
    spills = _columns_after_text(names, sample, hints) if delimiter else {}
    for body in row_batches(chain(head[head.index(filled[start]) + has_header :], rows), streams):
        if repeats := [place for place, cells in body if cells == header]:
            notes.append(f"Ignored the header where it repeats: {unit} {listed(repeats)}.")
            body = [row for row in body if row[1] != header]
        if delimiter is not None:
            _refuse_cut_texts(body, spills, delimiter, hints, origin)
            notes += _join_extra_cells(body, width, delimiter, hints, origin)
        columns = [column_of(body, column) for column in range(width)]
        metadata = {"header": line if has_header else None}
        yield TextTable([*names], columns, [place for place, _ in body], unit, metadata, notes)
        notes = []


def _find_start(rows: Sequence[Row], hints: ColumnHints, origin: str, unit: str) -> tuple[int, bool]:
    """Returns the index of the table's first row, and whether that row is a header."""
    if (line := hints.spec.header) is not None:
        places = [place for place, _ in rows]
        if line and line not in places:
            raise UserError(f"`header` is {line}, but {unit} {line} of {origin} is empty or past its start.")
        return (places.index(line), True) if line else (0, False)
    scores = [hints.names_in(cells) for _, cells in rows[:HEADER_WITHIN]]
    best = scores.index(max(scores))
    # One usual name may be a class that happens to be called `review`: then there is data above or beside it.
    if scores[best] > 1 or (scores[best] and not any(_is_data(rows, i, hints) for i in range(best + 1))):
        return best, True
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in rows[:HEADER_WITHIN]]
    if max(filled) == 1 and hints.is_column_name("".join(rows[0][1])):  # A single column of texts.
        return 0, True
    start = next((i for i, count in enumerate(filled) if count > 1 or _is_data(rows, i, hints)), 0)
    cells = list(rows[start][1])
    numbered = [str(column) for column in range(len(cells))]
    if cells in (numbered, ["", *numbered[:-1]]):  # pandas, for columns that were given no names
        return start, True
    is_header = not _is_data(rows, start, hints) or _is_named_after_label(rows[start:], hints)
    if is_header and not any(map(_is_sentence, cells)):
        return start, True
    # With no header, a full row above is no title but an example that lacks its label.
    return next(i for i, (_, above) in enumerate(rows) if i == start or len(above) == len(cells)), False


def _is_sentence(cell: str) -> bool:
    """Whether a cell is a statement. Questions do not count, since surveys have them as headings."""
    return len(cell) > 200 or (len(cell.split()) > 3 and cell.rstrip().endswith((".", "!")))


def _is_data(rows: Sequence[Row], index: int, hints: ColumnHints) -> bool:
    """Whether a row cannot be a header: it holds a label, a number, or a value that its column repeats."""
    return any(
        hints.is_label(cell) or is_number(label_key(cell)) or column_of(rows, column).count(cell) > 1
        for column, cell in enumerate(rows[index][1])
        if cell.strip()
    )


def _is_named_after_label(rows: Sequence[Row], hints: ColumnHints) -> bool:
    """Whether the first row is a header although it holds a label, as `text,spam` does.

    It is if the label stands above flags such as 0 and 1, or beside a heading for texts that never recurs.
    """
    cells = rows[0][1]
    if any(is_number(key) or key in FLAGS for key in map(label_key, cells)):
        return False
    for column, cell in enumerate(cells):
        below = set(map(label_key, column_of(rows[1:], column))) - {""}
        if hints.is_label(cell):
            if label_key(cell) not in below and len(below & FLAGS.keys()) > 1:
                return True
        elif any(name_key(cell) in rank for rank in TEXT_NAMES) and label_key(cell) not in below:
            return True
    return False


def _columns_after_text(names: Sequence[str], sample: Sequence[Row], hints: ColumnHints) -> dict[int, bool]:
    """Finds where an unquoted delimiter would put the end of a text, and says if all in there is suspect.

    That is the next column, if it has no heading or most rows end before it.
    """
    given = set(map(name_key, hints.spec.text)) or frozenset[str]().union(*TEXT_NAMES)
    width = common_width(sample)[0]
    return {
        column: not names[column] and sum(map(bool, column_of(sample, column))) < len(sample) / 2
        for column in range(1, len(names))
        if name_key(names[column - 1]) in given - {""} and (not names[column] or column >= width)
    }


def _refuse_cut_texts(
    body: Sequence[Row], spills: Mapping[int, bool], delimiter: str, hints: ColumnHints, origin: str
) -> None:
    for column, is_suspect in spills.items():
        for (line, _), cell in zip(body, column_of(body, column), strict=True):
            if cell.strip() and (is_suspect or cell[0] == " ") and not hints.is_label(cell):
                raise UserError(
                    f"In line {line} of {origin}, {quote(cell)} may be the end of the text or a cell of its "
                    f"own. Put a text that holds {quote(delimiter)} in quotes. If it is a cell, give column "
                    f"{column + 1} a heading, and the cell no space at its start."
                )


def _join_extra_cells(
    body: list[Row], width: int, delimiter: str, hints: ColumnHints, origin: str
) -> list[str]:
    """Repairs rows with too many cells in place, and returns a note if there were any.

    With two columns and a label at one end, all the rest is the text. Any other long row is refused.
    """
    joined_lines = []
    for index, (line, cells) in enumerate(body):
        if len(cells) <= width or not any(cell.strip() for cell in cells[width:]):
            continue
        first = hints.is_label(cells[0])
        last = hints.is_label(cells[-1])
        if width != 2 or first == last:
            others = "" if hints.spec.delimiter else ",;\t|".replace(delimiter[0], "")
            other = " If the delimiter is another, set `delimiter`." if others else ""
            raise Question(
                f"Line {line} of {origin} has {len(cells)} cells, but the table has {width} columns: "
                f"{quote(delimiter.join(cells))}. Put a text that holds {quote(delimiter)} in quotes.{other}",
                ({"delimiter": mark} for mark in others),
            )
        joined = [cells[0], delimiter.join(cells[1:])] if first else [delimiter.join(cells[:-1]), cells[-1]]
        body[index] = (line, joined)
        joined_lines.append(line)
    if not joined_lines:
        return []
    return [f"Kept an unquoted {quote(delimiter)} as part of the text: line {listed(joined_lines)}."]
