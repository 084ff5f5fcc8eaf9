"""Reads many small files in order, while the operating system fetches the next ones from the disk."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import batched, chain

from streamdet.errors import ServiceError

BATCH_FILES = 20


def _advise_page_cache(file: io.FileIO, *, will_read: bool) -> None:
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_WILLNEED if will_read else os.POSIX_FADV_DONTNEED)


def _read_file(file: io.FileIO) -> bytes:
    try:
        return file.readall()
    except OSError as error:
        raise ServiceError(f"cannot read {file.name}: {error.strerror}") from None


def read_files(paths: Iterable[str]) -> Iterator[bytes]:
    """Yield each file's content, and drop it from the page cache. Raises ServiceError."""
    open_files: list[io.FileIO] = []
    try:
        for next_paths in chain(batched(paths, BATCH_FILES, strict=False), [()]):
            files = open_files.copy()
            for path in next_paths:
                try:
                    open_files.append(io.FileIO(path))
                except OSError as error:
                    raise ServiceError(f"cannot read {path}: {error.strerror}") from None
                _advise_page_cache(open_files[-1], will_read=True)
            contents = [_read_file(file) for file in files]
            for file in files:
                _advise_page_cache(file, will_read=False)
                file.close()
            del open_files[: len(files)]
            yield from contents
    finally:
        for file in open_files:
            file.close()
