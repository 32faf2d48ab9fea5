"""Turns the rows of a file of pairs into a bank's rows, keeping what an export says of each."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...core.errors import UserError
from ...core.formatting import counted
from ...core.records import Pair
from ...data.column_hints import name_key
from ...data.messages import listed, quote
from ...data.pairs import PairRow, PairSet
from ...storage import legacy
from ..attempts import Attempt, distance, is_unchanged, words
from ..outcomes import Outcome, human_outcome
from .authorship import AUTHORS, Authorship, checksum, public

RowsByName = dict[str, list[PairRow]]
REJECTED_IN_REVIEW = "rejected_in_review"
_TRUE = re.compile(
    r"true|1|1\.0|yes|y|x|wahr|vrai|verdadero|vero|verdadeiro|waar|sant|sand|sann|tosi|pra[vw]da|igaz|doğru|истина",
    re.IGNORECASE,
)
"""A spreadsheet saves `true` in its own language."""
_WINDOWS_1252 = {ord(bytes([n]).decode("cp1252", "ignore") or chr(n)): n for n in range(128, 160)}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def human_rows(found: PairSet, data_name: str) -> list[Outcome]:
    """Reads `method: human`: the usable pairs, which are people's unless the file is an export."""
    if found.is_export:
        return [_outcome(row) for row in found.rows if row.edited and not row.is_rejected]
    people = Authorship("person", public(data_name))
    # What is left of an export may still say that no person wrote a row.
    others = {
        row.original.id: Authorship(author)
        for row in found.rows
        if (author := name_key(row.cells.get("author", ""))) in ("model", "program")
    }
    return [
        replace(human_outcome(pair), authorship=others.get(pair.original.id, people)) for pair in found.pairs
    ]


def imported_rows(found: PairSet, data_name: str, sources: Sequence[str]) -> dict[str, list[Outcome]]:
    """Reads `method: imported`: every row under its own id, by source."""
    by_source, others = _split_by_source(found, sources)
    if lacking := [source for source, rows in by_source.items() if not rows]:
        named = listed(map(quote, found.metadata.get("sources", ()))) or "no names"
        raise UserError(
            f"{data_name} has no rows from {lacking[0]}; its column `source` has {named}. "
            "Give the bank the `source` that it belongs to."
        )
    if unplaced := others.get(""):
        raise UserError(f"In {data_name}, `source` is empty ({found.where(unplaced)}). Fill it in.")
    return {
        source: [_outcome(row) for row in _with_own_ids(rows, found, data_name)]
        for source, rows in by_source.items()
    }


def left_out_notes(found: PairSet, sources: Sequence[str]) -> list[str]:
    """Names the rows that `imported_rows` leaves out, since their `source` may be a slip of the hand."""
    _, others = _split_by_source(found, sources)
    return [
        f"Left out {counted(len(rows), 'row')} from {quote(name)}, which is not a source of this bank: "
        f"{found.where(rows)}."
        for name, rows in others.items()
    ]


def import_notes(found: PairSet) -> list[str]:
    """Tells the user what became of the changes to an export."""
    if not found.is_export:
        return []
    kinds = defaultdict[str, list[PairRow]](list)
    for row in found.rows:
        if (repaired := _repaired(row)) != row:
            kinds["Restored the characters that a spreadsheet garbled in"].append(row)
        if _is_changed(repaired):
            what = "`status` still rejects the changes to" if row.is_rejected else "Found changes to"
            kinds[what].append(row)
        if row.edited and not row.is_rejected:
            if is_unchanged(repaired.original.text, "\n".join(repaired.edited or ())):
                kinds["Rejected an edit that is the same as its original in"].append(row)
            elif row.target == row.original.label:
                kinds["Rejected an edit that has its original's label in"].append(row)
    notes = [f"{what} {counted(len(rows), 'row')}: {found.where(rows)}." for what, rows in kinds.items()]
    if not any("checksum" in row.cells for row in found.rows):
        notes.append("It has no `checksum` column, so a correction shows only if it changed the distance.")
    return notes


def _split_by_source(found: PairSet, sources: Sequence[str]) -> tuple[RowsByName, RowsByName]:
    """Returns the rows of each source, and the other rows by the source that they name.

    With one source, a file that names no more than one belongs to it, whatever its name.
    """
    if len(sources) == 1 and len(set(map(name_key, found.metadata.get("sources", ())))) <= 1:
        return {sources[0]: found.rows}, {}
    by_source: RowsByName = {source: [] for source in sources}
    by_key = {name_key(source): source for source in sources}
    others: RowsByName = {}
    for row in found.rows:
        name = row.cells.get("source", "").strip()
        if source := name if name in by_source else by_key.get(name_key(name)):
            by_source[source].append(row)
        else:
            others.setdefault(name, []).append(row)
    return by_source, others


def _with_own_ids(rows: Sequence[PairRow], found: PairSet, data_name: str) -> list[PairRow]:
    """Gives each row the id in its file. A row without one gets an id that is made from its position."""
    given = [row.cells.get("id", "").strip() for row in rows]
    taken = set(given)
    ids = [id_ or _unused_id(row.original.id, taken) for row, id_ in zip(rows, given, strict=True)]
    if repeated := next((id_ for id_, count in Counter(ids).items() if count > 1), None):
        same = [row for row, id_ in zip(rows, ids, strict=True) if id_ == repeated]
        raise UserError(
            f"In {data_name}, {len(same)} rows have the id {quote(repeated)} ({found.where(same)}). "
            "Keep one, or give each an id of its own."
        )
    return [replace(row, original=replace(row.original, id=id_)) for row, id_ in zip(rows, ids, strict=True)]


def _unused_id(id_: str, taken: set[str]) -> str:
    """A row that was added in an earlier round, at the same position, may have this id already."""
    while id_ in taken:
        id_ += "-new"
    return id_


def _outcome(row: PairRow) -> Outcome:
    row = _repaired(row)
    cells = row.cells
    original = row.original
    if row.edited:
        outcome = human_outcome(Pair(original, original.edited(row.edited, row.target)))
    else:
        outcome = Outcome(original, len(words(original.text)), row.target, None, "empty", Attempt())
    is_changed = _is_changed(row)
    reason = (cells.get("reason", "").strip() or REJECTED_IN_REVIEW) if row.is_rejected else outcome.reason
    outcome = replace(
        outcome,
        reason=reason,
        last=replace(outcome.last, rationale=cells.get("rationale") or None, reply=cells.get("reply", "")),
        tries=int(_number(cells, "tries") or 0),
        tokens=int(_number(cells, "tokens_generated") or 0),
        authorship=_authorship(row, is_changed),
    )
    if is_changed:  # The writer's and the judge's labels were for another text.
        return outcome
    probability = _number(cells, "judge_probability")
    return replace(
        outcome,
        last=replace(outcome.last, label=cells.get("predicted_label") or None),
        judge_label=cells.get("judge_label") or None,
        # A spreadsheet that takes the point for a thousands separator turns 0.998 into 998.
        judge_probability=probability if 0 <= (probability or 0) <= 1 else None,
    )


def _authorship(row: PairRow, is_changed: bool) -> Authorship:
    cells = {name: cell.strip() for name, cell in row.cells.items()}
    author = name_key(cells.get("author", ""))
    is_added = not author and "" in (cells.get("checksum"), cells.get("tries"))
    if is_added or (is_changed and _had_no_edit(row)):
        return Authorship("person", reviewed=True)
    if author not in AUTHORS and (tries := _number(cells, "tries")) is not None and "author" not in cells:
        author = legacy.author_in_export(tries)
    is_corrected = is_changed or bool(_TRUE.fullmatch(cells.get("corrected", "")))
    # Only a rejected row is exported with a reason.
    is_overruled = "reason" in cells and row.is_rejected != bool(cells["reason"])
    return Authorship(
        author=author if author in AUTHORS else "unknown",
        written_by=cells.get("written_by") or None,
        method=cells.get("method") or None,
        chosen_by=cells.get("chosen_by") or None,
        reviewed=is_corrected or is_overruled or bool(_TRUE.fullmatch(cells.get("reviewed", ""))),
        corrected=is_corrected,
    )


def _is_changed(row: PairRow) -> bool:
    """Whether a row differs from the exported one. Without a checksum, its distance has to tell."""
    if exported := row.cells.get("checksum", "").strip():
        return exported.lower() != checksum(row.original, row.edited, row.target)
    length = len(words(row.original.text))
    if "distance" not in row.cells or _number(row.cells, "words") != length or not row.edited:
        return False
    before = _number(row.cells, "distance")
    if before is None:
        return _had_no_edit(row)
    return abs(before - distance(row.original.text, "\n".join(row.edited))) * length > 0.5


def _had_no_edit(row: PairRow) -> bool:
    """Only a row with no edit is exported with no distance. One that a spreadsheet mangled had an edit."""
    return "distance" in row.cells and not row.cells["distance"].strip()


def _repaired(row: PairRow) -> PairRow:
    """Undoes the garbling of UTF-8 that Excel opened as Windows-1252, in a row that fails its checksum."""
    if "checksum" not in row.cells or all(map(str.isascii, (*row.original.fields, *(row.edited or ())))):
        return row
    with suppress(UnicodeError):
        original = replace(row.original, fields=tuple(map(_restored, row.original.fields)))
        # Beside a garbled original, the edit may also hold sound characters that someone typed since.
        restore = _restored if original == row.original else _restored_in_part
        repaired = replace(row, original=original, edited=row.edited and tuple(map(restore, row.edited)))
        if _is_changed(row):
            return repaired
    return row


def _restored(text: str) -> str:
    """Raises `UnicodeError` unless all of the text is UTF-8 that was read as Windows-1252."""
    return text.translate(_WINDOWS_1252).encode("latin-1").decode()


def _restored_in_part(text: str) -> str:
    def restored_if_garbled(run: re.Match[str]) -> str:
        with suppress(UnicodeError):
            return _restored(run[0])
        return run[0]

    return _NOT_ASCII.sub(restored_if_garbled, text)


def _number(cells: Mapping[str, str], name: str) -> float | None:
    """Reads a number, which a spreadsheet may have given a decimal comma. None if it is no finite number."""
    with suppress(ValueError):
        if abs(number := float(cells.get(name, "").replace(",", "."))) < 1e15:
            return number
    return None
