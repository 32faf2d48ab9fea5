"""A checksum of a whole parquet file, kept in its footer, which needs no decoding to check."""

import zlib

_MARK = b"contrast-icl-crc32:"
_BLANK = b"00000000"
PLACEHOLDER = _MARK + _BLANK


def with_checksum(content: bytes) -> bytes:
    """Fills in the last `PLACEHOLDER` in `content`."""
    head, _, tail = content.rpartition(PLACEHOLDER)
    return b"%s%s%08x%s" % (head, _MARK, zlib.crc32(content), tail)


def has_valid_checksum(content: bytes) -> bool:
    """Whether `content` holds a checksum and matches it."""
    head, mark, tail = content.rpartition(_MARK)
    checksum = tail[: len(_BLANK)]
    rest = tail[len(_BLANK) :]
    return checksum == b"%08x" % zlib.crc32(mark + _BLANK + rest, zlib.crc32(head))
