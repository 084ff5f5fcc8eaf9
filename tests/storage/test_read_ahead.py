import os

import pytest

from streamdet.errors import ServiceError
from streamdet.storage.read_ahead import BATCH_FILES, read_files


def write_files(directory, count):
    for index in range(count):
        (directory / str(index)).write_bytes(b"x" * index)
    return [str(directory / str(index)) for index in range(count)]


@pytest.mark.parametrize("count", [0, 1, BATCH_FILES, 2 * BATCH_FILES + 3])
def test_files_are_read_in_order(tmp_path, count):
    assert list(read_files(write_files(tmp_path, count))) == [b"x" * index for index in range(count)]


def test_unreadable_file_is_named_and_no_file_stays_open(tmp_path):
    paths = write_files(tmp_path, BATCH_FILES + 3)
    open_count = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with pytest.raises(ServiceError, match=f"cannot read {tmp_path}: Is a directory"):
        list(read_files([*paths, str(tmp_path)]))
    assert len(os.listdir("/dev/fd")) <= open_count  # noqa: PTH208
