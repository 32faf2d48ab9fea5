"""Reads each row's options, and finds the one that its label names."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...core.errors import UserError
from ...core.formatting import counted
from ...core.records import option_index, option_letter
from ...core.text import without_typography
from ...tasks.task import Task
from ..column_hints import label_key
from ..messages import listed, quote
from ..questions import Question
from ..spec import DataSpec
from ..table import TextTable
from .columns import AnswerColumns
from .nested import as_text, by_name, cell_values, scores_in

_LETTER = re.compile(r"\(?([a-z]{1,2})[).:]?")
_LEADING_LETTER = re.compile(r"^\(?([A-Za-z])(?:\s?\)|[.:](?=\s))\s*(?=\S)")
_THOUSANDS_COMMA = re.compile(r"(?<=[0-9])(?<!\b0),(?=[0-9]{3}\b)")
_NO_LABEL = ("", "-1", "nan", "null", "na", "n/a", "none")


class Options(NamedTuple):
    texts: list[str]
    keys: Sequence[str] = ()
    """What the file itself calls each, if anything."""


Reading = Callable[[str, Options], int | None]
"""One way to read a label: it gives the option's position, or None."""


def read_choices(
    table: TextTable, columns: AnswerColumns, _: Task, spec: DataSpec
) -> list[dict[str, Any] | str]:
    """Returns each row's `label` and `options`, or the reason to skip it."""
    table.metadata["option_columns"] = [table.key(column) for column in columns.options]
    if columns.label == columns.options:
        table.metadata["labels_read_as"] = "the options' scores"
        return [_by_scores(scores_in(value)) for value in cell_values(table, columns.options)]
    rows = _options_by_row(table, columns, spec)
    labels = [as_text(cell).strip() for cell in table.columns[columns.label[0]]]
    classes = table.classes.get(columns.label[0], {})
    are_places = bool(classes) and spec.labels is None and not spec.labels_are
    if classes and (names := _answers_in_class_names(labels, classes, rows, spec)):
        labels, are_places = names, False
    if all(map(_are_lettered, rows)):
        labels = [
            _without_letter(label) if label in row.texts else label
            for label, row in zip(labels, rows, strict=True)
        ]
        rows = [row._replace(texts=list(map(_without_letter, row.texts))) for row in rows]
    dropped: set[int] = set()
    if isinstance(spec.labels, Mapping):
        mapping = {label_key(key): value for key, value in spec.labels.items()}
        mapped = [mapping.get(label_key(label), label) for label in labels]
        dropped = {row for row, label in enumerate(mapped) if label is None}
        labels = [label or "" for label in mapped]
    usable = {row for row, options in enumerate(rows) if sum(map(bool, options.texts)) > 1}
    asked = {row: (labels[row], rows[row]) for row in sorted(usable) if labels[row]}
    answers = _find_answers(table, asked, _readings(are_places, spec), spec)

    def outcome(row: int) -> dict[str, Any] | str:
        if row in dropped:
            return "dropped label"
        if row not in usable:
            return "fewer than two options"
        if row not in answers:
            return "missing label"
        texts = rows[row].texts
        if not texts[answers[row]]:
            return "the right option is empty"
        place = sum(map(bool, texts[: answers[row]]))
        return {"label": option_letter(place), "options": tuple(filter(None, texts))}

    return list(map(outcome, range(len(rows))))


def _by_scores(scores: Mapping[str, bool]) -> dict[str, Any] | str:
    options = tuple(filter(None, scores))
    right = [place for place, text in enumerate(options) if scores[text]]
    if len(options) < 2:
        return "fewer than two options that are scored 0 or 1"
    if len(right) != 1:
        return "several right options" if right else "missing label"
    return {"label": option_letter(right[0]), "options": options}


def _are_lettered(options: Options) -> bool:
    """Whether each text begins with its own letter, as in `(A)nail`. Prompts give them letters anew."""
    found = ((place, _LEADING_LETTER.match(text)) for place, text in enumerate(options.texts) if text)
    return all(letter and letter[1].upper() == option_letter(place) for place, letter in found)


def _without_letter(text: str) -> str:
    return _LEADING_LETTER.sub("", text)


def _options_by_row(table: TextTable, columns: AnswerColumns, spec: DataSpec) -> list[Options]:
    if columns.one_for_each_option:
        names = [table.names[column] for column in columns.options]
        keys = () if any(name.isdecimal() for name in names) else names  # pandas numbers every column.
        cells = zip(*(table.columns[column] for column in columns.options), strict=True)
        return [Options([as_text(cell).strip() for cell in row], keys) for row in cells]
    values = cell_values(table, columns.options)
    if plain := [row for row, value in enumerate(values) if isinstance(value, str) and value.strip()]:
        raise Question(
            f"{table.headings(columns.options)} of {spec.name} holds no list of options in "
            f'{table.where(plain)}, but {quote(values[plain[0]])}. Write a list as ["one", "two"], or name '
            "a column for each option with `choices`.",
            table=table,
        )
    return list(map(_options_in, values))


def _options_in(value: Any) -> Options:
    """Reads a list of texts, a list of {text, label}, {text: [...], label: [...]}, or {A: ..., B: ...}."""
    keys: Any = []
    if isinstance(value, dict):
        parts = by_name(value)
        keys, value = (
            (parts.get("label"), parts["text"]) if "text" in parts else (list(value), [*value.values()])
        )
    if not isinstance(value, list):
        return Options([])
    if value and all(isinstance(item, dict) for item in value):
        keys = [by_name(item).get("label", by_name(item).get("key")) for item in value]
    texts = [as_text(item).strip() for item in value]
    return Options(
        texts, list(map(as_text, keys)) if isinstance(keys, list) and len(keys) == len(texts) else ()
    )


def _answers_in_class_names(
    labels: Sequence[str], classes: Mapping[str, str | None], rows: Sequence[Options], spec: DataSpec
) -> list[str] | None:
    """Returns each row's class name, if the names tell the options better than the classes' numbers do.

    `class_encode_column` numbers whichever answers occur, so beside `A` and `C`, 1 stands for the third.
    """
    names = {key: (name or "").strip() for key, name in classes.items()}
    given = set(map(label_key, spec.labels or ()))
    if spec.labels is not None and not all(label_key(name) in given for name in names.values()):
        return None
    named = [names.get(label, label) for label in labels]
    asked = [one for one in zip(named, rows, strict=True) if label_key(one[0]) not in _NO_LABEL]

    def fits(read: Reading) -> bool:
        return all(read(name, options) in range(len(options.texts)) for name, options in asked)

    def is_stored(read: Reading) -> bool:
        return all(str(read(name, Options([]))) == key for key, name in names.items())

    if spec.labels_are != "numbers" and fits(_by_text):
        return named
    places = (_by_letter, _by_number, partial(_by_number, first=1))
    return named if any(map(fits, places)) and not any(map(is_stored, places)) else None


def _readings(are_places: bool, spec: DataSpec) -> dict[str, Reading]:
    """Returns the ways in which the labels may name options, the likeliest first."""
    if isinstance(given := spec.labels, tuple):
        return {"the places that `labels` gives them": lambda label, _: _position(label, given)}
    if are_places:
        return {"numbers from 0": _by_number}
    readings: dict[str, Reading] = {
        "the options' names": lambda label, options: _position(label, options.keys),
        "the options' texts": _by_text,
        "letters": _by_letter,
        "numbers from 0": _by_number,
        "numbers from 1": lambda label, options: _by_number(label, options, first=1),
    }
    return {name: reading for name, reading in readings.items() if (spec.labels_are or "") in name}


def _position(label: str, names: Sequence[str]) -> int | None:
    key = label_key(label)
    return next((place for place, name in enumerate(names) if name and label_key(name) == key), None)


def _by_text(label: str, options: Options) -> int | None:
    if label in options.texts:
        return options.texts.index(label)
    return _position(_plain(label), list(map(_plain, options.texts)))


def _plain(text: str) -> str:
    """Removes what an editor or a spreadsheet adds. `label_key` would take 2,000 for 2."""
    return _THOUSANDS_COMMA.sub("", without_typography(text))


def _by_letter(label: str, _: Options) -> int | None:
    found = _LETTER.fullmatch(label.lower())
    return option_index(found[1].upper()) if found else None


def _by_number(label: str, _: Options, first: int = 0) -> int | None:
    key = label_key(_plain(label))
    return int(key) - first if len(key) < 9 and key.isdecimal() else None


def _find_answers(
    table: TextTable,
    asked: Mapping[int, tuple[str, Options]],
    readings: Mapping[str, Reading],
    spec: DataSpec,
) -> dict[int, int]:
    """Returns the right option of each row that has a label, by the one reading that fits most rows.

    Deciding row by row would take the label 2 for a text wherever an option happens to be 2.
    """
    found = {
        name: {
            row: place
            for row, (label, options) in asked.items()
            if (place := reading(label, options)) is not None and 0 <= place < len(options.texts)
        }
        for name, reading in readings.items()
    }
    best = max(found, key=lambda name: len(found[name]))
    answers = found[best]
    # People mix letters and texts. A number beside them could count from 0 or from 1.
    for name in ("the options' texts", "letters"):
        answers = found.get(name, {}) | answers
    unknown = [row for row in asked if row not in answers and label_key(asked[row][0]) not in _NO_LABEL]
    if unknown:
        label, options = asked[unknown[0]]
        raise UserError(
            f"In {counted(len(unknown), 'row')} of {spec.name} the label names no option "
            f"({table.where(unknown)}): {quote(label)} beside {listed(map(quote, options.texts))}. A label "
            "is its option's text, letter or number from 0. List any others in the options' order, as in "
            "`labels: [1, 2, 3, 4]`, or name another column with `label`."
        )
    table.metadata["labels_read_as"] = best
    rivals = [name for name, other in found.items() if len(other) == len(answers) and other != answers]
    if rivals and "the options' texts" in (best, *rivals):
        row = next(row for row in answers if answers[row] != found[rivals[0]].get(row))
        label, options = asked[row]
        place = "numbers" if label_key(label).isdecimal() else "letters"
        raise Question(
            f"Do the labels of {spec.name} give the right option's text, or its place? Both fit, as for "
            f"{quote(label)} beside {listed(map(quote, options.texts))} ({table.where([row])}). "
            f"Set `labels_are: texts` or `labels_are: {place}`."
        )
    if rivals and best != "the options' names":
        raise Question(
            f"The labels of {spec.name} fit as {best} and as {rivals[0]}. List them in the options' order, "
            "as in `labels: [0, 1, 2, 3]` or `labels: [1, 2, 3, 4]`."
        )
    if best == "numbers from 1":
        table.notes.append("Read the labels as numbers from 1, since they do not fit as numbers from 0.")
    return answers
