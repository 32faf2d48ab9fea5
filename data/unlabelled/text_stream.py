"""Opens a text file so that its form is detected from its start, and its lines are read one at a time."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...core.errors import UserError
from ..encoding import DecodedText
from ..readers.text_files import UNPACKING_ERRORS, open_unpacked, read_text
from ..spec import DataSpec

_WHOLE_BYTES = 16 << 20
"""A file up to this size is read whole, exactly as a job reads it."""
_HEAD_CHARACTERS = 1 << 20
_LINES_IN_A_CELL = 10_000


@dataclass(frozen=True)
class TextStream:
    head: DecodedText
    """The whole text, or the first lines of a large one."""
    lines: Callable[[], Iterator[str]]

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line.rstrip("\n")) for number, line in enumerate(self.lines(), 1) if line.strip())


def open_text(path: Path, spec: DataSpec) -> TextStream:
    """Streams a large file whose encoding is UTF-8 or is given. Detecting any other takes the whole file."""
    encoding = spec.encoding or "utf-8"
    if not _is_large_and_valid(path, encoding):
        text = read_text(path, spec)
        return TextStream(text, text.lines)

    def lines() -> Iterator[str]:
        with io.TextIOWrapper(open_unpacked(path), encoding=encoding) as file:
            yield file.readline().removeprefix("\ufeff")
            yield from file

    return TextStream(DecodedText(_first_rows(lines()).encode(), encoding), lines)


def _is_large_and_valid(path: Path, encoding: str) -> bool:
    size = 0
    try:
        decoder = codecs.getincrementaldecoder(encoding)()
        with open_unpacked(path) as file:
            while chunk := file.read(1 << 20):
                # UTF-16 without a byte order mark can be valid UTF-8, but it is full of zeros.
                if "\0" in decoder.decode(chunk)[:4096] and not size:
                    return False
                size += len(chunk)
        decoder.decode(b"", final=True)
    except (LookupError, UnicodeError):
        return False
    except UNPACKING_ERRORS as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    return size > _WHOLE_BYTES


def _first_rows(lines: Iterator[str]) -> str:
    """Joins the first lines, and goes on to the end of a quoted cell that they would cut in two."""
    head = io.StringIO()
    for line in lines:
        head.write(line)
        if head.tell() > _HEAD_CHARACTERS:
            break
    if head.getvalue().count('"') % 2:
        for line in islice(lines, _LINES_IN_A_CELL):
            head.write(line)
            if line.count('"') % 2:
                break
    return head.getvalue()
