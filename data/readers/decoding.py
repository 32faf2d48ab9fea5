"""From a file's bytes, however compressed and encoded, to lines of text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import UserError
from ..messages import entry, shown
from ..spec import DataSpec
from ..table import MAX_FILE_BYTES

_CHUNK = 1 << 24
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_HIGH_BYTES = re.compile(rb"[\x80-\xff]+")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_CODE_FENCE = re.compile(rb"\s*```\w*\r?\n")


@dataclass
class Text:
    data: bytes
    """UTF-8. As one `str`, a large file with a single emoji would take four times the memory."""
    encoding: str
    notes: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        """Lines end at LF, CRLF or CR, each given as LF; unlike `str.splitlines`, not at U+0085."""
        return io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8")

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line.rstrip("\n")) for number, line in enumerate(self.lines(), 1) if line.strip())


def read_text(path: Path, spec: DataSpec) -> Text:
    text = _decoded(_unpacked(path), path, spec)
    text.data = text.data.removeprefix(codecs.BOM_UTF8)
    if (fence := _CODE_FENCE.match(text.data)) and text.data.rstrip().endswith(b"```"):
        text.data = b"\n" * fence[0].count(b"\n") + text.data[fence.end() :].rstrip().removesuffix(b"```")
    return text


def refuse_if_too_large(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB of text, the limit for one file. "
            "Save a sample of its rows, or save it as parquet."
        )


def _unpacked(path: Path) -> bytes:
    refuse_if_too_large(path, path.stat().st_size)
    data = path.read_bytes()
    for magic, module in ((rb"\x1f\x8b", gzip), (rb"BZh[1-9]1AY", bz2), (rb"\xfd7zXZ", lzma)):
        if re.match(magic, data):
            unpacked = io.BytesIO()
            try:
                with module.open(io.BytesIO(data)) as stream:
                    while chunk := stream.read(_CHUNK):
                        refuse_if_too_large(path, unpacked.tell() + len(chunk))
                        unpacked.write(chunk)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
            return unpacked.getvalue()
    return data


def _decoded(data: bytes, path: Path, spec: DataSpec) -> Text:
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if encoding := spec.encoding or marked or _unmarked_utf16(data[:4096]):
        try:
            return Text(data.decode(encoding).encode(), encoding)
        except LookupError:
            raise UserError(f"{shown(encoding)} is not an encoding. Try cp1252, utf-16 or gbk.") from None
        except UnicodeError as error:
            raise UserError(f"{path} is not valid {encoding} ({error}). Save it again as UTF-8.") from None
    if b"\0" in data[:4096] and len(re.findall(rb"[\x01-\x08\x0e-\x1a]", data[:4096])) > 1:
        raise UserError(f"{path} is not a text file. Save the data as CSV, JSON Lines, parquet or xlsx.")
    return Text(data, "utf-8") if _is_utf8(data) else _guessed(data, path, spec)


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _is_utf8(data: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _CHUNK):
            decoder.decode(data[start : start + _CHUNK], final=start + _CHUNK >= len(data))
    except UnicodeDecodeError:
        return False
    return True


def _guessed(data: bytes, path: Path, spec: DataSpec) -> Text:
    """Western text is read as Windows-1252, which holds all of Latin-1's letters; other scripts must ask."""
    escaped = data.decode("utf-8", "surrogateescape")
    strays = [found.start() for found in _STRAY_BYTE.finditer(escaped)]
    line, start = escaped.count("\n", 0, strays[0]) + 1, max(0, strays[0] - 15)
    runs = [len(run) for run in _HIGH_BYTES.findall(data)]
    if len(strays) <= sum(runs) / 3:
        encoding = "utf-8 and cp1252"
        text = _STRAY_BYTE.sub(lambda stray: _western(bytes([ord(stray[0]) - 0xDC00]))[0], escaped)
    elif sum(run for run in runs if run > 3) > sum(runs) / 3:
        from charset_normalizer import from_bytes

        best = from_bytes(data[: 1 << 20]).best()
        raise UserError(
            f"{path} is neither UTF-8 nor Western text (line {line}). Save it as UTF-8, or name its encoding"
            f" in the job, for example:{entry(spec, encoding=best.encoding if best else 'cp1251')}"
        )
    else:
        text, encoding = _western(data)
    note = (
        f"The file is not plain UTF-8 and was read as {encoding}: line {line} has "
        f"{shown(text[start : start + 30].strip())}. If that is wrong, set `encoding`."
    )
    return Text(text.encode(), encoding, [note])


def _western(data: bytes) -> tuple[str, str]:
    try:
        return data.decode("cp1252"), "cp1252"
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"
