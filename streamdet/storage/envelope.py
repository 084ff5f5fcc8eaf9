"""The frame around every snapshot, which is the same in all formats.

It is `streamdet`, a NUL, the CRC-32 of all that follows it, the format number (both 32 bits, little-endian),
and the body. Any release can therefore tell a damaged snapshot from a newer one.
"""

import struct

from isal.isal_zlib import crc32  # the same checksum as zlib.crc32, several times as fast

MAGIC = b"streamdet\0"
_WORD = struct.Struct("<I")


class DamagedSnapshotError(Exception):
    pass


class NewerSnapshotError(Exception):
    pass


def wrap_body(format_number: int, *body_parts: bytes) -> bytes:
    format_word = _WORD.pack(format_number)
    checksum = crc32(format_word)
    for part in body_parts:
        checksum = crc32(part, checksum)
    return b"".join((MAGIC, _WORD.pack(checksum), format_word, *body_parts))


def get_format_number(data: bytes) -> int:
    """`data` has a valid header."""
    return int(_WORD.unpack_from(data, len(MAGIC) + _WORD.size)[0])


def unwrap_body(data: bytes, max_format_number: int) -> tuple[int, memoryview]:
    """Return the format number and the body."""
    if not data.startswith(MAGIC) or len(data) < len(MAGIC) + 2 * _WORD.size:
        raise DamagedSnapshotError("it has no snapshot header")
    content = memoryview(data)[len(MAGIC) + _WORD.size :]
    if _WORD.unpack_from(data, len(MAGIC))[0] != crc32(content):
        raise DamagedSnapshotError("its checksum is wrong")
    format_number = get_format_number(data)
    if format_number > max_format_number:
        raise NewerSnapshotError(
            f"it has format {format_number}, and this release reads up to {max_format_number}"
        )
    return format_number, content[_WORD.size :]
