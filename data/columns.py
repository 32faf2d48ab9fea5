"""Which columns hold the text and the label: as the job says, else by name, else by content."""

import re
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NoReturn

from ..core.errors import UserError, did_you_mean
from .column_hints import (
    INDEX_NAMES,
    LABEL_NAMES,
    LABEL_WORD_NAMES,
    TEXT_NAMES,
    ColumnHints,
    few_and_short,
    is_number,
    label_key,
    name_key,
    spread,
)
from .messages import entry, shown, visible
from .table import TextTable

# A word, or two characters of a script that is written without spaces.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}|(?<!\S)[^\w\s]*[^\W\d_]")


def given_column(table: TextTable, name: str, hints: ColumnHints) -> int:
    """The column that a job names, by its heading or its position from 1."""
    found = [i for i, own in enumerate(table.names) if own == name] or named(table, {name_key(name)} - {""})
    if len(found) == 1:
        return found[0]
    if not found and name.isdecimal() and 1 <= int(name[:9]) <= len(table.names):
        return int(name) - 1
    if found:
        raise UserError(
            f"{hints.spec.name} has {len(found)} columns named {shown(name)}. Give the position of "
            f"the one you mean: {' or '.join(str(column + 1) for column in found)}."
        )
    raise UserError(
        f"{hints.spec.name} has no column {shown(name)}; it has {table.headings()}."
        + visible(did_you_mean(name, table.names), 200)
    )


def named(table: TextTable, keys: Collection[str], taken: Collection[int] = ()) -> list[int]:
    """Columns with one of these names. `data.text` of a nested record counts as `text` if none does."""
    free = [(column, name) for column, name in enumerate(table.names) if column not in taken]
    return [column for column, name in free if name_key(name) in keys] or [
        column for column, name in free if "." in name and name_key(name.rpartition(".")[2]) in keys
    ]


def choose_columns(
    table: TextTable, fields: Sequence[str], hints: ColumnHints, taken: Collection[int] = ()
) -> tuple[list[int], int]:
    """A column for each field, and the label's."""
    spec = hints.spec
    if spec.text and len(spec.text) != len(fields):
        raise UserError(f"`text` of {spec.name} must name one column for each field: {', '.join(fields)}.")
    texts = [given_column(table, name, hints) for name in spec.text]
    label = None if spec.label is None else given_column(table, spec.label, hints)
    if label is None:
        label = _label_by_name(table, hints, [*taken, *texts, *named(table, set(map(name_key, fields)))])
    texts = texts or _texts_by_name(table, fields, hints, [*taken, -1 if label is None else label])
    if label is None:
        label = _label_by_content(table, hints, [*taken, *texts])
        table.notes.append(f"Took the labels from {table.heading(label)}. To change that, set `label`.")
    if not texts:
        texts = _texts_by_content(table, fields, hints, [*taken, label])
        table.notes.append(f"Took the text from {table.headings(texts)}. To change that, set `text`.")
    if label in texts:
        raise UserError(f"`text` and `label` of {spec.name} are both {table.heading(label)}. Change one.")
    return texts, label


def _label_by_name(table: TextTable, hints: ColumnHints, taken: Collection[int]) -> int | None:
    found = next(filter(None, (named(table, rank, taken) for rank in LABEL_NAMES)), [])
    if not found:
        return None
    found = [column for column in found if any(table.columns[column])] or found[:1]
    first, *others = found
    if not all(_stand_for_each_other(table, first, other) for other in others):
        fitting = [column for column in found if hints.are_labels(spread(table.columns[column]))]
        if len(fitting) != 1:
            _refuse(table, hints, "label", found)
        first, others = fitting[0], []
        table.notes.append(
            f"Of {table.headings(found)}, only {table.heading(first)} holds the task's labels."
        )
    # Words say what a file's numbers mean, and those need not be in the task's order.
    for words in (*others, *named(table, LABEL_WORD_NAMES, [*taken, first])):
        numbered = _is_numeric(table, first) and first not in table.classes and not _is_numeric(table, words)
        if numbered and _stand_for_each_other(table, first, words):
            meanings = dict(zip(table.columns[first], table.columns[words], strict=True))
            table.classes[first] = {key: meanings[key] for key in sorted(meanings, key=lambda k: (len(k), k))}
    return first


def _stand_for_each_other(table: TextTable, one: int, other: int) -> bool:
    pairs = set(zip(table.columns[one], table.columns[other], strict=True))
    return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _is_numeric(table: TextTable, column: int) -> bool:
    return all(is_number(label_key(cell)) for cell in set(spread(table.columns[column])))


def _texts_by_name(
    table: TextTable, fields: Sequence[str], hints: ColumnHints, taken: Collection[int]
) -> list[int]:
    if len(fields) > 1:
        found = []
        for index, field in enumerate(fields):
            ends = (str(index + 1), chr(ord("a") + index))
            numbered = {stem + end for stem in ("sentence", "text") for end in ends}
            found.append(named(table, {name_key(field)}, taken) or named(table, numbered, taken))
        return [columns[0] for columns in found] if all(len(columns) == 1 for columns in found) else []
    own = () if name_key(fields[0]) == "text" else ({name_key(fields[0])},)
    for rank in (*own, *TEXT_NAMES):
        if found := named(table, rank, taken):
            # A `review` of 1 to 5 stars, or a copy of the same column, is no rival.
            rivals = [column for column in found if _words(table, column)] or found[:1]
            if any(table.columns[column] != table.columns[rivals[0]] for column in rivals):
                _refuse(table, hints, "text", rivals)
            return rivals[:1]
    return []


def _label_by_content(table: TextTable, hints: ColumnHints, taken: Collection[int]) -> int:
    free = {i: cells for i, all_ in enumerate(table.columns) if i not in taken and (cells := spread(all_))}
    found = [
        column
        for column, cells in free.items()
        if column in table.classes
        or hints.are_labels(cells)
        or (few_and_short(cells) and len(set(cells)) > 1 and (len(cells) > 3 or _words(table, column) < 2))
    ]
    if not found:  # too few rows for labels to repeat
        found = [i for i in free if len(table) < 20 and _words(table, i) <= 1 and not _is_index(table, i)]
    found = [column for column in found if name_key(table.names[column]) not in INDEX_NAMES]
    found = [column for column in found if not _is_index(table, column)] or found
    in_words = [i for i in found if hints.are_labels(free[i]) and not _is_numeric(table, i)]
    if len(found) == 2 == len(free) and not taken:
        in_words = in_words or [i for i in found if _is_numeric(table, i)]
    found = [i for i in found if i in table.classes] or found
    if len(in_words) == 1 and _is_telling(free[in_words[0]], len(free)):
        found = in_words
    if len(found) > 1:
        _refuse(table, hints, "label", found)
    if not found:
        is_glue = table.names == ["index", "sentence"]
        hint = " The labelled copy of GLUE's SST-2 test split is the known name sst2." * is_glue
        raise UserError(
            f"Found no labels in {hints.spec.name}; it has {table.headings()}.{hint} Add a column of labels, "
            f"or name it in the job:{entry(hints.spec, label='COLUMN')}"
        )
    return found[0]


def _is_telling(cells: Sequence[str], columns: int) -> bool:
    """Beside other candidates, a column of yes and no may be any flag."""
    return columns == 2 or not set(map(label_key, cells)) <= {"yes", "no", "true", "false"}


def _is_index(table: TextTable, column: int) -> bool:
    cells = table.columns[column][:1000]
    counts_up = any(cells == [str(start + row) for row in range(len(cells))] for start in (0, 1))
    return name_key(table.names[column]) in INDEX_NAMES or (counts_up and len(table.names) > 2)


def _texts_by_content(
    table: TextTable, fields: Sequence[str], hints: ColumnHints, taken: Collection[int]
) -> list[int]:
    words = {column: _words(table, column) for column in range(len(table.names)) if column not in taken}
    found = [column for column in words if words[column] and not _is_index(table, column)]
    if len(table.names) == len(fields) + 1 and not any(table.names):
        found = list(words)
    if len(found) > len(fields):
        longest = max(words.values())
        prose = [i for i in found if words[i] > 2.5 or words[i] > longest / 3 or 1 < words[i] > longest / 5]
        found = prose if len(prose) >= len(fields) else found
    if len(found) == len(fields):
        return found
    if len(found) > len(fields):
        _refuse(table, hints, "text", found, len(fields))
    wanted = "COLUMN" if len(fields) == 1 else [field.upper() for field in fields]
    raise UserError(
        f"Found no column for {' and '.join(fields)} in {hints.spec.name}; it has {table.headings()}. "
        f"Check the job's task, or name the columns in the job:{entry(hints.spec, text=wanted)}"
    )


def _words(table: TextTable, column: int) -> float:
    """The mean number of words in a column's filled cells."""
    return fmean([len(_WORD.findall(cell[:400])) for cell in spread(table.columns[column], 200)] or [0])


def _refuse(
    table: TextTable, hints: ColumnHints, key: str, rivals: Sequence[int], count: int = 1
) -> NoReturn:
    keys = [table.key(column) for column in rivals[:count]]
    raise UserError(
        f"{hints.spec.name} has several columns that could hold the {key}: {table.headings(rivals)}. "
        f"Choose in the job, for example:{entry(hints.spec, **{key: keys if count > 1 else keys[0]})}"
    )
