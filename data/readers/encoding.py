"""Decodes a user's text file: a data file, a job file or a marked sheet."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import BinaryIO

from ...core.errors import UserError
from ..messages import quote

Opener = Callable[[], BinaryIO]
_CHUNK = 1 << 16


@dataclass(frozen=True)
class DecodedText:
    """A text that is read afresh for each look at it, so that it need not fit in memory."""

    open: Opener
    encoding: str
    notes: list[str] = field(default_factory=list)
    keeps_line_ends: bool = False
    replaced: dict[int, str] = field(default_factory=dict)
    """By number, what to read in place of a line."""

    def lines(self) -> Iterator[str]:
        """Yields each line, with CRLF and CR turned into LF. Unlike in `splitlines`, U+0085 ends none."""
        with io.TextIOWrapper(
            self.open(), self.encoding, newline="" if self.keeps_line_ends else None
        ) as file:
            for number, line in enumerate(file, 1):
                yield self.replaced.get(number, line if number > 1 else line.removeprefix("\ufeff"))

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line that is not blank, with its number from 1."""
        return ((number, line.rstrip("\n")) for number, line in enumerate(self.lines(), 1) if line.strip())

    def first_line(self) -> tuple[int, str]:
        return next(self.filled_lines(), (0, ""))

    def holds(self, part: str) -> bool:
        return any(part in line for line in self.lines())

    def with_line(self, number: int, line: str) -> "DecodedText":
        return replace(self, replaced=self.replaced | {number: line + "\n"})


def decode(
    source: bytes | Opener, origin: str, encoding: str | None = None, hint: str = "save it as UTF-8"
) -> DecodedText:
    """Decodes as `encoding`, or else as UTF-8, or else as chardet says.

    A guess gets a note, which shows a decoded line and ends with `hint`.
    """
    opener = partial(io.BytesIO, source) if isinstance(source, bytes) else source
    try:
        invalid = _invalid_part(opener, encoding or "utf-8", allows_zeros=bool(encoding))
    except LookupError:
        raise UserError(f"{quote(encoding or '')} is not an encoding. Try cp1252, utf-16 or gbk.") from None
    if invalid is None:
        return DecodedText(opener, encoding or "utf-8")
    if encoding:
        raise UserError(f"{origin} is not valid {encoding}. Save it again as UTF-8.")
    import chardet

    guess = chardet.detect(invalid)["encoding"]
    if guess is None:
        raise UserError(f"{origin} is not a text file. Check that it is the right one, and save it as UTF-8.")
    text = DecodedText(opener, codecs.lookup(guess).name)
    if _invalid_part(opener, guess, allows_zeros=True):
        raise UserError(f"{origin} is neither UTF-8 nor {guess}. To read it, {hint}.")
    if not text.encoding.startswith("utf"):
        number, line = next((one for one in text.filled_lines() if not one[1].isascii()), text.first_line())
        start = max(next((at for at, letter in enumerate(line) if not letter.isascii()), 0) - 15, 0)
        text.notes.append(
            f"The file is not plain UTF-8 and was read as {text.encoding}: line {number} has "
            f"{quote(line[start : start + 50].strip())}. If that is wrong, {hint}."
        )
    return text


def _invalid_part(opener: Opener, encoding: str, allows_zeros: bool) -> bytes | None:
    """Returns the bytes from a little before the first that is not in this encoding."""
    io.TextIOWrapper(io.BytesIO(), encoding)  # Refuses a codec that is not for text, such as `hex`.
    decoder = codecs.getincrementaldecoder(encoding)()
    with opener() as file:
        chunk = file.read(_CHUNK)
        # UTF-16 without a byte order mark can be valid UTF-8 too, but it is full of zero bytes.
        if not allows_zeros and b"\0" in chunk[:4096]:
            return chunk
        while chunk:
            following = file.read(_CHUNK)
            try:
                decoder.decode(chunk, final=not following)
            except UnicodeError as error:
                before = max(getattr(error, "start", 0) - 200, 0)
                return chunk[chunk.rfind(b"\n", 0, before) + 1 :] + following
            chunk = following
    return None
