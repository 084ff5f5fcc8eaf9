"""Decompression, selected by a file's magic bytes."""

import lzma
import zipfile
import zlib
from collections.abc import Callable
from typing import IO

lazy import pyarrow

from streamdet.errors import UnreadableFileError

SUFFIXES = (".gz", ".bz2", ".zst", ".lz4", ".xz", ".zip")
ZIP_MAGIC = b"PK\3\4"
DECOMPRESSION_ERRORS = (EOFError, NotImplementedError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_ARROW_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}


def open_decompressed(file: IO[bytes], magic: bytes) -> Callable[[int], bytes] | None:
    """Return a read function for the decompressed content, or None if `file` is not compressed."""
    for prefix, codec in _ARROW_CODECS.items():
        if magic.startswith(prefix):
            read: Callable[[int], bytes] = pyarrow.CompressedInputStream(file, codec).read
            return read
    if magic.startswith(b"\xfd7zX"):
        return lzma.LZMAFile(file).read
    if magic.startswith(ZIP_MAGIC):
        archive = zipfile.ZipFile(file)
        members = [
            info for info in archive.infolist() if not info.is_dir() and "__MACOSX" not in info.filename
        ]
        if len(members) != 1 or members[0].flag_bits & 1:
            raise UnreadableFileError(
                "a ZIP archive must contain one file and have no password; extract it first"
            )
        return archive.open(members[0]).read
    return None
