"""Reads a text file of data: unpacks it, decodes it and drops a code fence around it."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from pathlib import Path

from ...core.errors import UserError
from ..encoding import DecodedText, decode
from ..spec import DataSpec
from ..table import MAX_FILE_BYTES

# fsspec and pyarrow choose by the file's name alone, and a download often loses or keeps `.gz` wrongly.
_COMPRESSIONS = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_CHUNK = 1 << 24
_CODE_FENCE = re.compile(rb"\s*```\w*\r?\n")


def read_text(path: Path, spec: DataSpec) -> DecodedText:
    text = decode(_unpack(path), str(path), spec.encoding, "set `encoding`")
    if (fence := _CODE_FENCE.match(text.data)) and text.data.rstrip().endswith(b"```"):
        text.data = b"\n" * fence[0].count(b"\n") + text.data[fence.end() :].rstrip().removesuffix(b"```")
    return text


def refuse_if_too_large(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UserError(
            f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB of text, the limit for one file. "
            "Save a sample of its rows, or save it as parquet."
        )


def _unpack(path: Path) -> bytes:
    """Returns the file's bytes, decompressed if its first bytes say that it is compressed."""
    refuse_if_too_large(path, path.stat().st_size)
    data = path.read_bytes()
    compression = next((module for magic, module in _COMPRESSIONS.items() if re.match(magic, data)), None)
    if compression is None:
        return data
    unpacked = io.BytesIO()
    try:
        with compression.open(io.BytesIO(data)) as stream:
            while chunk := stream.read(_CHUNK):
                refuse_if_too_large(path, unpacked.tell() + len(chunk))
                unpacked.write(chunk)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from None
    return unpacked.getvalue()
