"""Maps a file's labels to the task's, and refuses those whose meaning is not certain."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from ..core.errors import UserError, did_you_mean
from ..tasks.task import BUILT_IN_TASKS
from .answers.several_labels import refuse_several_labels
from .column_hints import FLAGS, NEGATIVE, NEUTRAL, POSITIVE, SYNONYMS, is_number, label_key
from .messages import listed, quote, visible
from .questions import Question
from .spec import DataSpec
from .table import TextTable

LabelMapping = dict[str, str | None]
"""The task's label for each normalised label. `None` drops its rows; one left out counts as missing."""

_MAYBE_MISSING = frozenset({"na", "n/a", "null", "none", "-", "?"})
"""These may also be a class, such as `none` beside `spam` and `abuse`."""
_MISSING = _MAYBE_MISSING | {"", "#n/a", "<na>", "nan"}
_NAME_GAP = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_NUMBERED_NAME = re.compile(r"(?:label )?([0-9]{1,18})")


class LabelMismatch(Question):
    """The file was read, but its labels cannot be mapped to the task's."""


def labels_as_written(table: TextTable, column: int, spec: DataSpec) -> dict[str, str | None]:
    """Maps each cell to its class name or its first spelling, for a file that fits no task."""
    refuse_several_labels(table, column, (), spec)
    keys = _label_keys(table, column, spec, _key_function(table, column, (), spec))
    first = {key: cell.strip() for cell, key in reversed(keys.items())}
    names = _class_names(table, column)
    return {cell: names.get(key, first[key]) for cell, key in keys.items() if key not in _MISSING - {"none"}}


def map_labels(table: TextTable, column: int, labels: Sequence[str], spec: DataSpec) -> dict[str, str | None]:
    """Maps each distinct cell to the task's label, or to None to drop it. Missing labels are left out."""
    refuse_several_labels(table, column, labels, spec)
    key_of = _key_function(table, column, labels, spec)
    keys = _label_keys(table, column, spec, key_of)
    present = sorted(set(keys.values()), key=lambda key: (_number(key) if is_number(key) else 1e99, key))
    classes = _class_names(table, column)
    is_doubtful = spec.labels is None
    if numbers := _numbers_in_names(classes):
        mapping = _mapping_by_numbered_names(table, column, present, numbers, labels, spec, key_of)
        classes = {key: key if key == own else f"{key} ({classes[key]})" for key, own in numbers.items()}
        # Where the names are the stored numbers in another order, `labels` could mean either.
        is_doubtful |= numbers.keys() == set(numbers.values()) and list(numbers) != list(numbers.values())
    elif spec.labels is not None:
        mapping = _mapping_from_job(present, classes, labels, spec, key_of)
    elif classes:
        mapping = _mapping_by_class_names(classes, labels)
    else:
        mapping = _mapping_by_value(present, labels, key_of)
        _refuse_contrary_flag(table, column, mapping, {key: key for key in present}, labels, spec)
    # SNLI and the hub mark a row that has no label with -1.
    numbered = bool(classes) or (len(labels) > 2 and {"0", str(len(labels) - 1)} <= mapping.keys())
    unknown = [key for key in present if key not in {*mapping, *_MISSING} and not (numbered and key == "-1")]
    if unknown:
        raise _mismatch(table, column, keys, present, unknown, mapping, labels, spec)
    used = {key: mapping[key] for key in present if key in mapping}
    _refuse_class_taken_for_missing(table, column, keys, used, labels, spec)
    if is_doubtful and not all(_is_obvious(classes.get(k) or k, w) for k, w in used.items()):
        pairs = listed(f"{visible(classes.get(key) or key)} as {word}" for key, word in used.items() if word)
        table.notes.append(f"Read the labels {pairs}. To change that, set `labels`.")
    table.metadata["label_mapping"] = used
    return {cell: mapping[key] for cell, key in keys.items() if key in mapping}


def _class_names(table: TextTable, column: int) -> dict[str, str | None]:
    return {label_key(value): name for value, name in table.classes.get(column, {}).items()}


def _numbers_in_names(classes: Mapping[str, str | None]) -> dict[str, str]:
    """Gives the number in each class's name, if all names are such as `3` or `LABEL_3`."""
    found = {key: _NUMBERED_NAME.fullmatch(label_key(name or "")) for key, name in classes.items()}
    numbers = {key: label_key(match[1]) for key, match in found.items() if match and is_number(key)}
    return numbers if len(numbers) == len(classes) else {}


def _spelling(value: str) -> str:
    return value.strip().casefold()


def _number(key: str) -> float:
    return float(label_key(key))


def _key_function(
    table: TextTable, column: int, labels: Sequence[str], spec: DataSpec
) -> Callable[[str], str]:
    """Returns `label_key`, but keeping the spelling where it would merge labels such as 1.1 and 1.10.

    Labels differ if the task or the job lists both, or if the file spells one fraction in two ways.
    """
    fractions = [
        cell for cell in set(table.columns[column]) if is_number(key := label_key(cell)) and "." in key
    ]
    merged = _shared_keys(labels) | _shared_keys(spec.labels or ()) | _shared_keys(fractions)
    return lambda value: _spelling(value) if (key := label_key(value)) in merged else key


def _shared_keys(values: Iterable[str]) -> set[str]:
    counts = Counter(map(label_key, set(map(_spelling, values))))
    return {key for key, count in counts.items() if count > 1}


def _label_keys(
    table: TextTable, column: int, spec: DataSpec, key_of: Callable[[str], str]
) -> dict[str, str]:
    """Normalises each distinct cell, and refuses a split in which every label is -1."""
    keys = {cell: key_of(cell) for cell in dict.fromkeys(table.columns[column])}
    if set(keys.values()) - _MISSING == {"-1"} and (spec.labels is None or column in table.classes):
        split = f"The split {quote(table.metadata['split'])} of " if "split" in table.metadata else ""
        others = [name for name in table.metadata.get("splits", ()) if name != table.metadata["split"]]
        hint = " Or choose another `split`." if others else ""
        raise Question(
            f"{split}{spec.name} has no labels: every row says -1, as in GLUE's test splits. "
            f"The labelled copy of SST-2's is the known name sst2 (SetFit/sst2 on the hub).{hint}",
            ({"split": name} for name in reversed(others)),
        )
    return keys


def _refuse_class_taken_for_missing(
    table: TextTable,
    column: int,
    keys: Mapping[str, str],
    used: LabelMapping,
    labels: Sequence[str],
    spec: DataSpec,
) -> None:
    """Refuses a value such as `none` while a label of the task has no rows, since it may mean that label."""
    doubtful = [cell for cell, key in keys.items() if key in _MAYBE_MISSING and key not in used]
    unused = [label for label in labels if label not in used.values()]
    if not (doubtful and unused):
        return
    rows = [row for row, cell in enumerate(table.columns[column]) if cell == doubtful[0]]
    raise LabelMismatch(
        f"What does {quote(doubtful[0])} mean in {table.heading(column)} of {spec.name} "
        f"({table.where(rows, 3)})? It may mark a missing label, but no row has {listed(unused)}. "
        "Map it with `labels`, to a label of the task or to null, which drops its rows.",
        [{"labels": used | {keys[doubtful[0]]: unused[0]}}] if len(unused) == 1 else (),
    )


def _refuse_contrary_flag(
    table: TextTable,
    column: int,
    mapping: LabelMapping,
    meant: Mapping[str, str],
    labels: Sequence[str],
    spec: DataSpec,
) -> None:
    """Refuses a yes-or-no column whose heading reverses its sense, such as `is_negative`.

    `meant` has the value that each of the column's labels stands for.
    """
    values = [key for key in meant if key not in _MISSING]
    parts = [part for part in _NAME_GAP.split(table.names[column]) if label_key(part) not in FLAGS]
    named = {match_label(part, labels) for part in parts} - {None}
    if len(labels) != 2 or len(named) != 1 or not all(meant[key] in FLAGS for key in values):
        return
    word = named.pop()
    (other,) = set(labels) - {word}
    if any(label_key(a) in ("not", "non") and match_label(b, labels) for a, b in pairwise(parts)):
        word, other = other, word
    by_heading = {key: word if FLAGS[meant[key]] else other for key in values}
    if any(mapping.get(key) != by_heading[key] for key in values):
        raise LabelMismatch(
            f"In {spec.name}, the heading {table.heading(column)} suggests that yes means {word}, against "
            f"the usual reading of {listed(values)}. Say which with `labels`.",
            [{"labels": by_heading}],
        )


def label_given_in_code(value: object, labels: Sequence[str]) -> str | None:
    """Returns the task's label for a value from Python. Numbers count only for a built-in task."""
    numbers = {str(number): label for number, label in enumerate(labels)} if _is_built_in(labels) else {}
    if len(numbers) == 2:
        numbers["-1"] = labels[0]
    return match_label(str(value), labels) or numbers.get(label_key(str(value)))


def match_label(value: str, labels: Sequence[str]) -> str | None:
    """Returns the task's label that a value spells, or is a synonym of."""
    key = label_key(value)
    synonyms = next((group for group in SYNONYMS if key in group), ())
    found = (
        [label for label in labels if _spelling(label) == _spelling(value)]
        or [label for label in labels if label_key(label) == key]
        or [label for label in labels if label_key(label) in synonyms]
    )
    return found[0] if len(found) == 1 else None


def _is_obvious(value: str, word: str | None) -> bool:
    """Whether mapping `value` to `word` needs no note to the user."""
    return word is None or label_key(word).startswith(label_key(value))


def _is_built_in(labels: Sequence[str]) -> bool:
    return any(tuple(labels) == task["labels"] for task in BUILT_IN_TASKS.values())


def _match_key(key: str, labels: Sequence[str], key_of: Callable[[str], str]) -> str | None:
    """Like `match_label`, but never gives a label that `key_of` keeps apart from the key."""
    word = match_label(key, labels)
    kept_apart = word and label_key(word) == label_key(key) and key_of(word) != key_of(key)
    return None if kept_apart else word


def _mapping_by_value(
    present: Sequence[str], labels: Sequence[str], key_of: Callable[[str], str]
) -> LabelMapping:
    words: LabelMapping = {key: word for key in present if (word := _match_key(key, labels, key_of))}
    if "+" not in present and "-" not in labels:
        words.pop("-", None)
    if any(is_number(label_key(label)) for label in labels):
        return words
    return words | _mapping_by_number({key for key in present if is_number(key)}, labels)


def _mapping_by_number(numbers: Collection[str], labels: Sequence[str]) -> LabelMapping:
    """Maps -1, 0 and 1 by their sign, and 0, 1, ... by the task's order. Empty where in doubt."""
    signs = {"-1": NEGATIVE, "0": NEUTRAL, "1": POSITIVE}
    signed = {n: label for n, group in signs.items() for label in labels if label_key(label) in group}
    if "-1" in numbers and len(signed) == len(labels) and ("0" in signed or "0" not in numbers):
        return {**signed}
    if len(labels) == 2 and "-1" in numbers:
        return {"-1": labels[0], "1": labels[1]} if "0" not in numbers else {}
    counted_from_one = "0" not in numbers and set(numbers) != {"1"}
    # With the task's labels listed as yes, no, is 0 the first of them or "no"?
    if counted_from_one or (signed.get("1") == labels[0] and "-1" in signed):
        return {}
    return {str(number): label for number, label in enumerate(labels)}


def _mapping_by_class_names(classes: Mapping[str, str | None], labels: Sequence[str]) -> LabelMapping:
    """Maps by the data set's class names.

    A task with labels of its own takes the classes in order, unless a name contradicts that.
    """
    kept = {key: match_label(name, labels) for key, name in classes.items() if name is not None}
    dropped: LabelMapping = {key: None for key in classes if key not in kept}
    if all(kept.values()):
        return kept | dropped
    if len(kept) != len(labels) or _is_built_in(labels):
        return {key: word for key, word in kept.items() if word} | dropped
    in_order: LabelMapping = dict(zip(kept, labels, strict=True))
    return in_order | dropped if all(kept[key] in (None, in_order[key]) for key in kept) else {}


def _mapping_by_numbered_names(
    table: TextTable,
    column: int,
    present: Sequence[str],
    numbers: Mapping[str, str],
    labels: Sequence[str],
    spec: DataSpec,
    key_of: Callable[[str], str],
) -> LabelMapping:
    """Maps classes that are named by numbers, which need not be those that the rows store.

    `class_encode_column` stores the stars 1 to 5 as 0 to 4, and sorts the names as texts: 0, 1, 10, 2.
    """
    asked = set(map(key_of, labels if spec.labels is None else spec.labels))
    as_names, as_stored = (len(asked.intersection(own)) for own in (numbers.values(), numbers))
    if spec.labels is not None:
        meant = {key: numbers.get(key, key) if as_names > as_stored else key for key in present}
        given = _mapping_from_job(list(meant.values()), {}, labels, spec, key_of)
        return {key: given[value] for key, value in meant.items() if value in given}
    if not as_names or as_names < as_stored:  # Then the names only put the classes in order.
        by_name = sorted(numbers, key=lambda key: _number(numbers[key]))
        numbers = dict(zip(by_name, sorted(numbers, key=_number), strict=True))
    meant = {key: numbers.get(key, key) for key in present if key in numbers or key != "-1"}
    found = _mapping_by_value(list(meant.values()), labels, key_of)
    mapping = {key: found[value] for key, value in meant.items() if value in found}
    _refuse_contrary_flag(table, column, mapping, meant, labels, spec)
    return mapping


def _mapping_from_job(
    present: Sequence[str],
    classes: Mapping[str, str | None],
    labels: Sequence[str],
    spec: DataSpec,
    key_of: Callable[[str], str],
) -> LabelMapping:
    """Maps as the job's `labels` says. Labels that it leaves out are matched by their spelling."""
    given = spec.labels or ()
    if not isinstance(given, dict):
        if len(given) != len(labels) or len(set(map(key_of, given))) < len(given):
            raise UserError(
                f"`labels` of {spec.name} must list {len(labels)} different labels of the file, in the "
                f"task's order ({', '.join(labels)}), or map each to one of those or to null."
            )
        # Words for a numbered file can only be the names of 0, 1, ...
        names_numbers = all(match_label(value, labels) and not is_number(label_key(value)) for value in given)
        if names_numbers and not classes and all(is_number(key) for key in set(present) - _MISSING):
            given = {str(number): value for number, value in enumerate(given)}
        else:
            given = dict(zip(given, labels, strict=True))
    mapping: LabelMapping = {}
    for value, wanted in given.items():
        word = None if wanted is None else match_label(wanted, labels)
        if wanted is not None and word is None:
            raise UserError(
                f"`labels` of {spec.name} maps {quote(value)} to {quote(wanted)}, which is not a label of "
                f"the task ({', '.join(labels)}).{did_you_mean(wanted, labels)} To drop it, write null."
            )
        mapping[key_of(value)] = word
    for key in set(present) - mapping.keys():
        name = classes.get(key, key)
        if name is None or key_of(name) in mapping:
            mapping[key] = mapping.get(key_of(name or ""))
        elif key not in _MISSING and (word := _match_key(name, labels, key_of)):
            mapping[key] = word
    return mapping


def _mismatch(
    table: TextTable,
    column: int,
    keys: Mapping[str, str],
    present: Sequence[str],
    unknown: Sequence[str],
    mapping: LabelMapping,
    labels: Sequence[str],
    spec: DataSpec,
) -> LabelMismatch:
    """Says which label is unknown, and suggests what the labels mean."""
    cells = table.columns[column]
    classes = table.classes.get(column, {})
    values = [key for key in present if key not in _MISSING - {"none"}]  # Advice must not drop that class.
    row = next(row for row, cell in enumerate(cells) if keys[cell] == unknown[-1])
    named = listed(visible(f"{key} ({classes[key]})" if classes.get(key) else key) for key in values)
    problem = (
        f"{spec.name} has the labels {named} in {table.heading(column)}, but the task has "
        f"{', '.join(labels)}: what {quote(cells[row])} ({table.where([row])}) stands for is not known."
    )
    if len(values) > max(20, 2 * len(labels)):
        return LabelMismatch(f"{problem} If the labels are in another column, set `label`.", table=table)
    are_numbers = all(map(is_number, values))
    if are_numbers and len(values) == len(labels):
        return LabelMismatch(f"{problem} List them in the task's order with `labels`.", [{"labels": values}])
    example = {key: mapping.get(key) for key in values}
    is_scale = are_numbers and len({_number(b) - _number(a) for a, b in pairwise(values)}) == 1
    if is_scale and len(labels) == 2 < len(values):
        low = values[: len(values) // 2]
        high = values[(len(values) + 1) // 2 :]
        example = dict.fromkeys(values) | dict.fromkeys(low, labels[0]) | dict.fromkeys(high, labels[1])
    elif not are_numbers:
        # Words are paired by what they share, as `noise` with `noise complaint`. Their order says nothing.
        unused = {label: set(label_key(label).split()) for label in labels if label not in example.values()}
        for key in unknown:
            alike = [label for label, words in unused.items() if words & set(key.split())]
            if len(alike) == 1:
                example[key] = alike[0]
    written = {keys[cell]: cell.strip() for cell in reversed(list(keys))}
    own = [visible(classes.get(key) or written[key]) for key in values]
    as_task = "" if are_numbers else f", as in `task: {{labels: {json.dumps(own, ensure_ascii=False)}, ...}}`"
    return LabelMismatch(
        f"{problem} Give the task these labels{as_task}, or map each with `labels` (null drops its rows).",
        [{"labels": example}],
    )
