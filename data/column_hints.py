"""Recognises column names and labels by their usual spellings."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..tasks.task import Task
from .spec import DataSpec


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Names come in ranks: any name of an earlier rank wins over all of a later one.
TEXT_NAMES = (
    _word_set("text texts sentence sentences review reviews reviewtext reviewbody tweet tweettext phrase"),
    _word_set("content comment comments commenttext document body message utterance input feedback post"),
    _word_set("original originaltext textoriginal sentimenttext"),
)
LABEL_NAMES = (
    _word_set("label labels goldlabel sentiment sentimentlabel polarity originallabel"),
    _word_set("class classlabel target gold y labeltext labelname"),
    _word_set("category topic intent"),
)
# For multiple-choice and free-form tasks, each name wins over those after it.
QUESTION_NAMES = ("question", "questionstem", "ctx", "goal", "problem", "query", "prompt", "input", "text")
OPTION_NAMES = ("choices", "options", "endings", "candidates", "targetscores")
ANSWER_NAMES = (
    "answerkey",
    "answer",
    "answers",
    "label",
    "correctanswer",
    "correct",
    "target",
    "gold",
    "output",
)
LABEL_WORD_NAMES = _word_set("labeltext labelname")
INDEX_NAMES = _word_set("id idx index row unnamed0 indexlevel0")

FLAGS = {"0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
NEGATIVE = _word_set("negative neg bad terrible no false -")
NEUTRAL = _word_set("neutral neu maybe")
POSITIVE = _word_set("positive pos good great yes true +")
SYNONYMS = (
    NEGATIVE,
    NEUTRAL,
    POSITIVE,
    _word_set("entailment entails entailed"),
    _word_set("contradiction contradicts contradictory"),
)

_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(?:[.,][0-9]{1,20})?(?:e[+-]?[0-9]{1,2})?")
_WORD_GAP = re.compile(r"(?<=\w)[-_](?=\w)|\s+")
_LONGEST_LABEL = 200
_USUAL_OPTIONS = range(5)
_DATE_WORDS = re.compile(
    r"(?i:\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|jan(?:uary)?|feb(?:ruary)?"
    r"|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?|oct(?:ober)?|[ap]m|at|of)\b"
    r"|(?<=[0-9])(?:st|nd|rd|th|t|z|[ap]m)(?![a-z]))|\b(?:UTC|[A-Z]{1,3}T)\b"
)
_DATE_DIGITS = re.compile(r"[\s,.]*[0-9]+(?:[\s,./:+-]+[0-9]+)+[\s,.]*")


def name_key(name: str) -> str:
    """Normalises a column name, so that `Review Text`, `review_text` and ` reviewText` are equal."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:_LONGEST_LABEL]).casefold())


def label_key(value: str) -> str:
    """Normalises a label.

    `Positive`, `positive.` and `__label__positive` become equal, and so do `1`, `+1` and `1.0`.
    """
    if len(value) > _LONGEST_LABEL:
        return value.strip().casefold()
    key = unicodedata.normalize("NFKC", value).casefold().replace("\u2212", "-")
    key = key.strip(" \t\r\n\0\"'\u200b\ufeff").removeprefix("__label__")
    key = key.removesuffix(".") or key
    if _NUMBER.fullmatch(key):
        number = float(key.replace(",", "."))
        return str(int(number) if number.is_integer() else number)
    return _WORD_GAP.sub(" ", key)


def is_number(key: str) -> bool:
    return bool(_NUMBER.fullmatch(key))


def are_dates(cells: Sequence[str]) -> bool:
    """Whether at least 80% of these filled cells are dates or times, in digits or in English."""
    dates = sum(
        len(cell) <= 60 and bool(_DATE_DIGITS.fullmatch(_DATE_WORDS.sub(" ", cell))) for cell in cells
    )
    return bool(cells) and dates >= 0.8 * len(cells)


def sample_cells(cells: Sequence[str], size: int = 1000) -> list[str]:
    """Returns the filled cells of an evenly spaced sample, since files are often sorted by label."""
    return [cell for cell in cells[:: max(1, len(cells) // size)] if cell.strip()]


def is_categorical(cells: Sequence[str]) -> bool:
    """Whether the cells hold a few short values that repeat, as labels do."""
    distinct = set(cells)
    return 0 < len(distinct) <= max(2, len(cells) // 2) and all(len(cell) <= 40 for cell in distinct)


class ColumnHints:
    """The column names and labels to look for in a file: the job's own, and the usual ones."""

    def __init__(self, spec: DataSpec, tasks: Iterable[Task], to_label: bool = False) -> None:
        """With `to_label`, the rows are to be labelled: the file needs no labels, and empty rows stay."""
        self.spec = spec
        self.to_label = to_label
        self.needs_labels = not (to_label or spec.label_file)
        self._tasks = tuple(tasks)
        self.keeps_lists = any(task.kind.holds_lists for task in self._tasks)
        self.choices = spec.choices or tuple(name for task in self._tasks for name in task.choices)

    def for_entry(self, spec: DataSpec) -> "ColumnHints":
        """Returns the hints for another entry of the same tasks."""
        return ColumnHints(spec, self._tasks, self.to_label)

    @cached_property
    def _label_words(self) -> frozenset[str]:
        given = [
            *(self.spec.labels or ()),
            *(label for task in self._tasks for label in task.kind.labels(_USUAL_OPTIONS)),
        ]
        return frozenset(map(label_key, given)).union(*SYNONYMS) - {""}

    @cached_property
    def _column_names(self) -> frozenset[str]:
        fields = [name for task in self._tasks for name in task.fields]
        given = {name_key(name) for name in (*self.spec.text, self.spec.label or "", *fields, *self.choices)}
        if self.keeps_lists:
            given |= {*QUESTION_NAMES, *OPTION_NAMES, *ANSWER_NAMES}
        usual = frozenset({"sentence1", "sentence2"}).union(*TEXT_NAMES, *LABEL_NAMES)
        return usual | {name for name in given if name and not name.isdigit()}

    def is_label(self, cell: str) -> bool:
        key = label_key(cell)
        return key in self._label_words or key in ("-1", "0", "1", "2")

    def are_labels(self, cells: Sequence[str]) -> bool:
        """Whether at least 80% of these filled cells are known labels."""
        return bool(cells) and sum(map(self.is_label, cells)) >= 0.8 * len(cells)

    def is_column_name(self, cell: str) -> bool:
        return name_key(cell) in self._column_names

    def names_in(self, row: Sequence[str]) -> int:
        """Counts the known column names in a row. Returns 0 if the row cannot be a header."""
        filled = [cell for cell in row if cell.strip()]
        count = len({name_key(cell) for cell in filled} & self._column_names)
        if len(filled) < 2 or (count == 1 and any(map(self.is_label, filled))):
            return 0
        return count
