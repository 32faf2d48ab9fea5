"""Opens a text file of data: unpacks it, decodes it and drops a code fence around it."""

import bz2
import gzip
import lzma
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from ...core.errors import UserError
from ..spec import DataSpec
from ..table import MAX_FILE_BYTES
from .encoding import DecodedText, Opener, decode
from .exported import is_export_header

Chunk = TypeVar("Chunk")

# fsspec and pyarrow choose by the file's name alone, and a download often loses or keeps `.gz` wrongly.
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_UNPACKING_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)
_CHUNK = 1 << 20
_KEPT_UNMEASURED = 128 << 20
_HEAD_BYTES = 1 << 16
_CODE_FENCE = re.compile(r"\s*```\w*")


def read_text(path: Path, spec: DataSpec, streams: bool = False) -> DecodedText:
    """With `streams`, the caller holds only a batch of rows at a time, so no file is too large."""
    compression = _compression(path)
    opener: Opener = partial(compression.open, path) if compression else lambda: path.open("rb")
    try:
        if not streams:
            _refuse_unless_it_fits(path, opener if compression else None)
        with opener() as file:
            head = file.read(_HEAD_BYTES)
        # A zero byte in an exported text is no sign of another encoding.
        has_zeros = b"\0" in head[:4096] and is_export_header(head.partition(b"\n")[0].decode("latin-1"))
        encoding = spec.encoding or ("utf-8" if has_zeros else None)
        text = decode(head if len(head) < _HEAD_BYTES else opener, str(path), encoding, "set `encoding`")
    except _UNPACKING_ERRORS as error:
        if not compression:
            raise
        raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    return _without_fence(text)


def _without_fence(text: DecodedText) -> DecodedText:
    first, opening = text.first_line()
    if not _CODE_FENCE.fullmatch(opening):
        return text
    last, closing = deque(text.filled_lines(), maxlen=1)[0]
    if not closing.rstrip().endswith("```"):
        return text
    return text.with_line(last, closing.rstrip().removesuffix("```")).with_line(first, "")


def _refuse_unless_it_fits(path: Path, unpack: Opener | None) -> None:
    size = path.stat().st_size
    if unpack:
        size = 0
        with unpack() as file:
            while size <= MAX_FILE_BYTES and (chunk := file.read(_CHUNK)):
                size += len(chunk)
    refuse_if_too_large(path, size)
    refuse_if_no_room(path, size)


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


def _compression(path: Path) -> ModuleType | None:
    with path.open("rb") as file:
        head = file.read(16)
    return next((module for magic, module in _COMPRESSIONS.items() if re.match(magic, head)), None)
