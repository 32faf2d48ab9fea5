"""The names and values by which columns and labels are recognised."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..core.task import Task
from .spec import DataSpec


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Names come in ranks: any name of an earlier rank wins over all of a later one.
TEXT_NAMES = (
    _words("text texts sentence sentences review reviews reviewtext reviewbody tweet tweettext phrase"),
    _words("content comment comments commenttext document body message utterance input feedback post"),
    _words("original originaltext textoriginal sentimenttext"),
)
LABEL_NAMES = (
    _words("label labels goldlabel sentiment sentimentlabel polarity originallabel"),
    _words("class classlabel target gold y labeltext labelname"),
    _words("category topic intent"),
)
LABEL_WORD_NAMES = _words("labeltext labelname")
INDEX_NAMES = _words("id idx index row unnamed0 indexlevel0")

NEGATIVE = _words("negative neg bad terrible no false -")
NEUTRAL = _words("neutral neu maybe")
POSITIVE = _words("positive pos good great yes true +")
SYNONYMS = (
    NEGATIVE,
    NEUTRAL,
    POSITIVE,
    _words("entailment entails entailed"),
    _words("contradiction contradicts contradictory"),
)

_NUMBER = re.compile(r"[+-]?[0-9]{1,15}(?:[.,][0-9]{1,20})?(?:e[+-]?[0-9]{1,2})?")
_WORD_GAP = re.compile(r"(?<=\w)[-_](?=\w)|\s+")
_LONGEST_LABEL = 200


def name_key(name: str) -> str:
    """Equal for `Review Text`, `review_text` and ` reviewText`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name[:_LONGEST_LABEL]).casefold())


def label_key(value: str) -> str:
    """Equal for `Positive`, `positive.` and `__label__positive`; and for `1`, `+1` and `1.0`."""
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


def spread(cells: Sequence[str], size: int = 1000) -> list[str]:
    """The filled cells of an even sample, since files are often sorted by label."""
    return [cell for cell in cells[:: max(1, len(cells) // size)] if cell.strip()]


def few_and_short(cells: Sequence[str]) -> bool:
    """Whether filled cells repeat as labels do."""
    distinct = set(cells)
    return 0 < len(distinct) <= max(2, len(cells) // 2) and all(len(cell) <= 40 for cell in distinct)


class ColumnHints:
    """What the job says of a file, with what files usually hold."""

    def __init__(self, spec: DataSpec, tasks: Iterable[Task]) -> None:
        self.spec, self._tasks = spec, tuple(tasks)

    @cached_property
    def _label_words(self) -> frozenset[str]:
        given = [*(self.spec.labels or ()), *(label for task in self._tasks for label in task.labels)]
        return frozenset(map(label_key, given)).union(*SYNONYMS) - {""}

    @cached_property
    def _column_names(self) -> frozenset[str]:
        fields = [name for task in self._tasks for name in task.fields]
        given = {name_key(name) for name in (*self.spec.text, self.spec.label or "", *fields)}
        usual = frozenset({"sentence1", "sentence2"}).union(*TEXT_NAMES, *LABEL_NAMES)
        return usual | {name for name in given if name and not name.isdigit()}

    def is_label(self, cell: str) -> bool:
        key = label_key(cell)
        return key in self._label_words or key in ("-1", "0", "1", "2")

    def are_labels(self, cells: Sequence[str]) -> bool:
        """Whether nearly all of these filled cells are labels that can be recognised one by one."""
        return bool(cells) and sum(map(self.is_label, cells)) >= 0.8 * len(cells)

    def names_in(self, row: Sequence[str]) -> int:
        """How many usual column names a row holds; 0 if it cannot be a header."""
        filled = [cell for cell in row if cell.strip()]
        count = len({name_key(cell) for cell in filled} & self._column_names)
        if len(filled) < 2 or (count == 1 and any(map(self.is_label, filled))):
            return 0
        return count
