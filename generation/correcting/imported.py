"""Turns the rows of a file of pairs into a bank's rows, keeping what an export says of each."""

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
from ..attempts import Attempt, distance, words
from ..outcomes import Outcome, human_outcome
from .authorship import AUTHORS, Authorship, checksum, public

RowsByName = dict[str, list[PairRow]]
REJECTED_IN_REVIEW = "rejected_in_review"
_TRUE = ("true", "1", "1.0", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar")
"""A spreadsheet saves `true` in its own language."""
_WINDOWS_1252 = {ord(bytes([n]).decode("cp1252", "ignore") or chr(n)): n for n in range(128, 160)}


def human_rows(found: PairSet, data_name: str) -> list[Outcome]:
    """Reads `method: human`: the usable pairs, which are people's unless the file is an export."""
    if found.is_export:
        return [_outcome(row) for row in found.rows if row.edited and not row.is_rejected]
    authorship = Authorship("person", public(data_name))
    return [replace(human_outcome(pair), authorship=authorship) for pair in found.pairs]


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
            kinds["`status` still rejects the changes to" if row.is_rejected else "Found changes to"].append(
                row
            )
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
    """Gives each row the id in its file. A row without one keeps the id that is made from its position."""
    ids = [row.cells.get("id", "").strip() or row.original.id for row in rows]
    if repeated := next((id_ for id_, count in Counter(ids).items() if count > 1), None):
        same = [row for row, id_ in zip(rows, ids, strict=True) if id_ == repeated]
        raise UserError(
            f"In {data_name}, {len(same)} rows have the id {quote(repeated)} ({found.where(same)}). "
            "Keep one, or give each an id of its own."
        )
    return [replace(row, original=replace(row.original, id=id_)) for row, id_ in zip(rows, ids, strict=True)]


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
    return replace(
        outcome,
        last=replace(outcome.last, label=cells.get("predicted_label") or None),
        judge_label=cells.get("judge_label") or None,
        judge_probability=_number(cells, "judge_probability"),
    )


def _authorship(row: PairRow, is_changed: bool) -> Authorship:
    cells = {name: cell.strip() for name, cell in row.cells.items()}
    author = cells.get("author", "").casefold()
    is_added = not author and "" in (cells.get("checksum"), cells.get("tries"))
    if is_added or (is_changed and _had_no_edit(row)):
        return Authorship("person", reviewed=True)
    if author not in AUTHORS and (tries := _number(cells, "tries")) is not None and "author" not in cells:
        author = "model" if tries else "person"  # The first release's exports say no more than this.
    is_corrected = is_changed or cells.get("corrected", "").casefold() in _TRUE
    # Only a rejected row is exported with a reason.
    is_overruled = "reason" in cells and row.is_rejected != bool(cells["reason"])
    return Authorship(
        author=author if author in AUTHORS else "unknown",
        written_by=cells.get("written_by") or None,
        method=cells.get("method") or None,
        chosen_by=cells.get("chosen_by") or None,
        reviewed=is_corrected or is_overruled or cells.get("reviewed", "").casefold() in _TRUE,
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
    return before is None or abs(before - distance(row.original.text, "\n".join(row.edited))) * length > 0.5


def _had_no_edit(row: PairRow) -> bool:
    return "distance" in row.cells and _number(row.cells, "distance") is None


def _repaired(row: PairRow) -> PairRow:
    """Undoes the garbling of UTF-8 that Excel opened as Windows-1252, in a row that fails its checksum."""
    if "checksum" not in row.cells or all(map(str.isascii, (*row.original.fields, *(row.edited or ())))):
        return row

    def restored(texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(text.translate(_WINDOWS_1252).encode("latin-1").decode() for text in texts)

    with suppress(UnicodeError):
        original = replace(row.original, fields=restored(row.original.fields))
        repaired = replace(row, original=original, edited=row.edited and restored(row.edited))
        if _is_changed(row):
            return repaired
    return row


def _number(cells: Mapping[str, str], name: str) -> float | None:
    """Reads a number, which a spreadsheet may have given a decimal comma. None if it is no finite number."""
    with suppress(ValueError):
        if abs(number := float(cells.get(name, "").replace(",", "."))) < 1e15:
            return number
    return None
