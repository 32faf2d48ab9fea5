"""Recognises the files that `export` writes, and undoes what it did to make a CSV safe in a spreadsheet."""

import csv
import io
import re
from collections.abc import Collection, Iterator

from ...core.storage.spreadsheet import csv_rows, unescape
from ..column_hints import name_key
from ..encoding import DecodedText
from ..table import TextTable

_TELLING_COLUMNS = {"tokensgenerated", "writtenby", "checksum"}
_OWN = (
    "source id status reason rationale reply distance words tries tokens_generated predicted_label "
    "judge_label judge_probability author written_by method chosen_by reviewed corrected checksum "
    "flipped consistent perplexity original_perplexity"
)
_FIRST_LINE = re.compile(rb"[^\r\n\0]{0,10000}")


class ExactText(DecodedText):
    """A CSV file whose rows end in LF, so that a CR can only be part of a text."""

    def lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8", newline="")


def is_export(names: Collection[str]) -> bool:
    """Whether these are the columns of an exported bank, of which a user may have removed most."""
    keys = set(map(name_key, names))
    if "counterfactuallabel" in keys:
        return bool(keys & _TELLING_COLUMNS)
    # People's own file may well say who wrote each edit.
    return "counterfactual" in keys and bool(keys & _TELLING_COLUMNS - {"writtenby"})


def bank_columns(table: TextTable, texts: Collection[int]) -> dict[str, int]:
    """Finds a bank's own columns, by their usual names. Beside a field `source`, its own is `bank_source`."""
    free = {name_key(name): column for column, name in enumerate(table.names) if column not in texts}
    found = {name: free.get(name_key(f"bank_{name}"), free.get(name_key(name))) for name in _OWN.split()}
    return {name: column for name, column in found.items() if column is not None}


def export_delimiter(data: bytes) -> str | None:
    """Returns the delimiter of an exported CSV, which a spreadsheet may have changed, or else None."""
    header = b"".join(_FIRST_LINE.findall(data[:10000])[:1]).decode("latin-1").replace('"', "")
    return next((delimiter for delimiter in ",;\t" if is_export(header.split(delimiter))), None)


def unescape_table(table: TextTable) -> TextTable:
    """Does the same as `unescape_export` for a CSV that was saved as a workbook, or under a title."""
    if is_export(table.names):
        table.columns = [list(map(unescape, cells)) for cells in table.columns]
    return table


def unescape_export(text: DecodedText) -> DecodedText:
    """Gives an exported CSV its texts as they were. Any other file is returned as it is."""
    delimiter = export_delimiter(text.data)
    if delimiter is None:
        return text
    lines = io.TextIOWrapper(io.BytesIO(text.data), encoding="utf-8", newline="")
    content = io.BytesIO()
    sink = io.TextIOWrapper(content, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(sink, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    try:
        writer.writerows(map(unescape, row) for row in csv_rows(lines, delimiter))
    except csv.Error:
        return text  # The CSV reader says where it is broken.
    return ExactText(content.getvalue(), text.encoding, text.notes)
