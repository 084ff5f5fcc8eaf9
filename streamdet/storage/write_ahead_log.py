"""The files of the write-ahead log, in the state directory's `journal` subdirectory.

A segment is a sequence of records, each with a header of its position, its length and a CRC-32. Positions
increase across segments. The file `checkpoint` holds one record, whose position all snapshots have reached;
the segments up to that position are deleted. This module does not interpret the records.
"""

import os
import shutil
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedWriter
from pathlib import Path
from typing import BinaryIO, NamedTuple

from isal.isal_zlib import crc32

from streamdet.atomic_write import write_atomically
from streamdet.logger import logger

DIRECTORY_NAME = "journal"
SEGMENT_SUFFIX = ".wal"
MAX_SEGMENT_BYTES = 16 << 20
_HEADER = struct.Struct("<QQI")


class Record(NamedTuple):
    position: int
    data: bytes


@dataclass
class _Segment:
    path: Path
    size_bytes: int
    last_position: int


def has_segments(state_directory: Path) -> bool:
    """Return whether the log may hold rows that are in no snapshot."""
    return any((state_directory / DIRECTORY_NAME).glob(f"*{SEGMENT_SUFFIX}"))


def _pack_header(record: Record) -> bytes:
    checksum = crc32(record.data, crc32(record.position.to_bytes(8, "little")))
    return _HEADER.pack(record.position, len(record.data), checksum)


def _read_records(file: BinaryIO) -> Iterator[Record]:
    """Stop at a record that is incomplete, as after a crash during a write, or damaged."""
    file_size = os.fstat(file.fileno()).st_size
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        position, length, _ = _HEADER.unpack(header)
        if length > file_size - file.tell():
            return
        record = Record(position, file.read(length))
        if _pack_header(record) != header:
            logger.error("%s has a damaged record; the rest of that file is skipped", file.name)
            return
        yield record


class WriteAheadLog:
    """Not thread-safe, except for reading size_bytes. Exhaust `read_records` before the first append."""

    def __init__(self, state_directory: Path) -> None:
        self.directory = state_directory / DIRECTORY_NAME
        self.size_bytes = 0
        self._checkpoint_path = self.directory / "checkpoint"
        self._segments: list[_Segment] = []
        self._file: BufferedWriter | None = None  # of the last segment, if it is open for appending

    def read_checkpoint(self) -> Record | None:
        with suppress(FileNotFoundError), self._checkpoint_path.open("rb") as file:
            return next(_read_records(file), None)
        return None

    def read_records(self, after_position: int) -> Iterator[Record]:
        """Yield each record once, although a failed append may have left it in two segments."""
        for path in sorted(self.directory.glob(f"*{SEGMENT_SUFFIX}")):
            with path.open("rb") as file:
                os.fsync(file.fileno())  # a killed process may have left it only in the page cache
                for record in _read_records(file):
                    if record.position > after_position:
                        after_position = record.position
                        yield record
            self._segments.append(_Segment(path, path.stat().st_size, after_position))
            self.size_bytes += self._segments[-1].size_bytes
        if self._segments:
            _sync_directory(self.directory)

    def append_records(self, records: Iterable[Record]) -> None:
        """Return when the records are durable. After an OSError, the call can be repeated."""
        if self._file and self._segments[-1].size_bytes >= MAX_SEGMENT_BYTES:
            self.close()
        file = self._file or self._create_segment()
        segment = self._segments[-1]
        last_position = segment.last_position
        try:
            for record in records:
                file.write(_pack_header(record))
                file.write(record.data)
                last_position = record.position
            file.flush()
            os.fsync(file.fileno())
            if not segment.size_bytes:
                _sync_directory(self.directory)
        except OSError:
            self._abandon_segment()
            raise
        self.size_bytes += file.tell() - segment.size_bytes
        segment.size_bytes = file.tell()
        segment.last_position = last_position

    def write_checkpoint(self, checkpoint: Record) -> None:
        """Store checkpoint, and delete the segments that have no later record."""
        self.close()
        write_atomically(self._checkpoint_path, _pack_header(checkpoint) + checkpoint.data)
        _sync_directory(self.directory)
        while self._segments and self._segments[0].last_position <= checkpoint.position:
            self._segments[0].path.unlink(missing_ok=True)
            self.size_bytes -= self._segments.pop(0).size_bytes

    def get_free_bytes(self) -> int:
        return shutil.disk_usage(self.directory.parent).free

    def close(self) -> None:
        """Close the current segment. The next append creates a new one."""
        file = self._file
        self._file = None
        if file:
            file.close()

    def _create_segment(self) -> BufferedWriter:
        if not self.directory.exists():
            self.directory.mkdir(mode=0o700)
            _sync_directory(self.directory.parent)
        number = int(self._segments[-1].path.stem) + 1 if self._segments else 1
        path = self.directory / f"{number:016}{SEGMENT_SUFFIX}"
        self._file = path.open("wb")
        self._segments.append(_Segment(path, size_bytes=0, last_position=0))
        return self._file

    def _abandon_segment(self) -> None:
        """After a failed fsync, the file's later content cannot be trusted, so it is never appended to."""
        segment = self._segments[-1]
        with suppress(OSError):
            self.close()
        with suppress(OSError):
            os.truncate(segment.path, segment.size_bytes)
            if not segment.size_bytes:
                segment.path.unlink()
                self._segments.pop()


def _sync_directory(directory: Path) -> None:
    """Make the creation and renaming of its files durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
