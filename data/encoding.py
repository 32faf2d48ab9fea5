"""Decodes a user's text file: a data file, a job file or a marked sheet."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.errors import UserError
from .messages import quote

_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WESTERN = ("cp1252", "iso8859-1")
_MIXED = "utf-8 and cp1252"
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_STRAY_AS_CP1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)
}
_CHUNK = 1 << 24


@dataclass
class DecodedText:
    data: bytes
    """UTF-8. As one `str`, a large file with a single emoji would take four times the memory."""
    encoding: str
    """The encoding that the file had."""
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        """Yields each line, with CRLF and CR turned into LF. Unlike in `splitlines`, U+0085 ends none."""
        return io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8")

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line that is not blank, with its number from 1."""
        return ((number, line.rstrip("\n")) for number, line in enumerate(self.lines(), 1) if line.strip())


def decode(
    data: bytes, origin: str, encoding: str | None = None, hint: str = "save it as UTF-8"
) -> DecodedText:
    """Decodes `data`, by default in the encoding that is detected.

    Where that is a guess, a note shows a decoded line and ends with `hint`.
    """
    # UTF-16 without a byte order mark can be valid UTF-8 too, but it is full of zero bytes.
    if not encoding and b"\0" not in data[:4096] and _is_utf8(data):
        return DecodedText(data.removeprefix(codecs.BOM_UTF8), "utf-8")
    used = encoding or _detect(data)
    if used is None:
        raise UserError(f"{origin} is not a text file. Check that it is the right one, and save it as UTF-8.")
    try:
        if used == _MIXED:
            text = data.decode("utf-8", "surrogateescape").translate(_STRAY_AS_CP1252)
        else:
            text = data.decode(used)
        decoded = DecodedText(text.encode().removeprefix(codecs.BOM_UTF8), used)
    except LookupError:
        raise UserError(f"{quote(used)} is not an encoding. Try cp1252, utf-16 or gbk.") from None
    except UnicodeError as error:
        raise UserError(f"{origin} is not valid {used} ({error}). Save it again as UTF-8.") from None
    is_guess = not encoding and used not in _UNICODE
    if is_guess and (stray := _STRAY_BYTE.search(data.decode("utf-8", "surrogateescape"))):
        line = text.count("\n", 0, stray.start()) + 1
        start = max(text.rfind("\n", 0, stray.start()) + 1, stray.start() - 15)
        excerpt = text[start : start + 50].partition("\n")[0].strip()
        decoded.notes.append(
            f"The file is not plain UTF-8 and was read as {used}: line {line} has {quote(excerpt)}. "
            f"If that is wrong, {hint}."
        )
    return decoded


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _CHUNK):
            decoder.decode(data[start : start + _CHUNK], final=start + _CHUNK >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _detect(data: bytes) -> str | None:
    """Returns the likeliest encoding, or None for binary data."""
    import chardet

    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
    invalid = len(data) - len(data.decode("utf-8", "ignore").encode())
    if 0 < invalid <= sum(runs) / 3 and b"\0" not in data[:4096]:
        return _MIXED  # Two files were joined. chardet would name one encoding, and garble the other part.
    # Western text has few non-ASCII letters in a row. They are too little evidence for a free choice:
    # chardet then reads `à la carte` as cp1251, and `Señor` as cp1250.
    is_western = sum(run for run in runs if run > 3) <= sum(runs) / 3
    return chardet.detect(
        data,
        max_bytes=len(data),
        prefer_superset=True,
        compat_names=False,
        include_encodings=_UNICODE + _WESTERN if is_western else None,
    )["encoding"]
