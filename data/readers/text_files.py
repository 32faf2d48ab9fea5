"""Reads a text file of data: unpacks it, decodes it and drops a code fence around it."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, TypeVar

from ...core.errors import UserError
from ..encoding import DecodedText, decode
from ..spec import DataSpec
from ..table import MAX_FILE_BYTES
from .exported import export_delimiter, unescape_export

Chunk = TypeVar("Chunk")

# fsspec and pyarrow choose by the file's name alone, and a download often loses or keeps `.gz` wrongly.
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_CHUNK = 1 << 20
_KEPT_UNMEASURED = 128 << 20
_CODE_FENCE = re.compile(rb"\s*```\w*\r?\n")


def read_text(path: Path, spec: DataSpec) -> DecodedText:
    with refusing_without_memory(path):
        data = _unpack(path)
        # A zero byte in an exported text is no sign of another encoding.
        known = "utf-8" if b"\0" in data[:4096] and export_delimiter(data) else None
        text = unescape_export(decode(data, str(path), spec.encoding or known, "set `encoding`"))
    if (fence := _CODE_FENCE.match(text.data)) and text.data.rstrip().endswith(b"```"):
        text.data = b"\n" * fence[0].count(b"\n") + text.data[fence.end() :].rstrip().removesuffix(b"```")
    return text


def refuse_if_too_large(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB of text, the limit for one file. "
            "Save a sample of its rows, or only the columns that you need."
        )


@contextmanager
def refusing_without_memory(path: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise UserError(
            f"{path} unpacks to more than fits in memory. Save a sample of its rows, or allow more memory."
        ) from None


def refuse_if_no_room(path: Path, size: int) -> None:
    """Refuses a file at once if the process may not have `size` more bytes. Asking touches none of them."""
    with refusing_without_memory(path):
        bytes(size)


def chunks_within_limit(
    path: Path, unpack: Callable[[], Iterator[Chunk]], size_of: Callable[[Chunk], int]
) -> Iterator[Chunk]:
    """Returns the chunks of a file, or refuses it for its size.

    A large file is measured to its end and then unpacked again, so that refusing one takes little memory.
    """
    chunks = []
    size = 0
    for chunk in unpack():
        size += size_of(chunk)
        refuse_if_too_large(path, size)
        if size <= _KEPT_UNMEASURED:
            chunks.append(chunk)
        else:
            chunks.clear()
    if size <= _KEPT_UNMEASURED:
        return iter(chunks)
    refuse_if_no_room(path, size)
    return unpack()


def open_unpacked(path: Path) -> BinaryIO:
    """Opens a file, to be decompressed as it is read if its first bytes say that it is compressed."""
    compression = _compression(path)
    return compression.open(path) if compression else path.open("rb")


def _compression(path: Path) -> ModuleType | None:
    with path.open("rb") as file:
        head = file.read(16)
    return next((module for magic, module in _COMPRESSIONS.items() if re.match(magic, head)), None)


def _unpack(path: Path) -> bytes:
    """Returns the file's bytes, decompressed if its first bytes say that it is compressed."""
    refuse_if_too_large(path, path.stat().st_size)
    if _compression(path) is None:
        return path.read_bytes()

    def chunks() -> Iterator[bytes]:
        with open_unpacked(path) as stream:
            while chunk := stream.read(_CHUNK):
                yield chunk

    unpacked = io.BytesIO()
    try:
        unpacked.writelines(chunks_within_limit(path, chunks, len))
    except UNPACKING_ERRORS as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    return unpacked.getvalue()
