import os

import pytest

from streamdet.storage import write_ahead_log
from streamdet.storage.write_ahead_log import Record, WriteAheadLog, has_segments

RECORDS = [Record(position, bytes([position]) * position) for position in range(1, 7)]


def read_log(directory):
    log = WriteAheadLog(directory)
    checkpoint = log.read_checkpoint()
    return list(log.read_records(after_position=checkpoint.position if checkpoint else 0))


@pytest.fixture
def log(tmp_path):
    log = WriteAheadLog(tmp_path)
    yield log
    log.close()


def test_truncated_or_damaged_segment_yields_a_prefix_of_its_records(log, tmp_path):
    log.append_records(RECORDS)
    (path,) = log.directory.iterdir()
    data = path.read_bytes()
    record_counts = set()
    for index in range(len(data)):
        path.write_bytes(data[:index])
        records = read_log(tmp_path)
        assert records == RECORDS[: len(records)]
        record_counts.add(len(records))
        path.write_bytes(data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :])
        assert read_log(tmp_path) == records
    assert record_counts == set(range(len(RECORDS)))


def test_records_appended_after_a_torn_write_are_read(log, tmp_path):
    log.append_records(RECORDS[:3])
    (path,) = log.directory.iterdir()
    os.truncate(path, path.stat().st_size - 1)
    reopened = WriteAheadLog(tmp_path)
    assert list(reopened.read_records(after_position=0)) == RECORDS[:2]
    reopened.append_records(RECORDS[2:])
    reopened.close()
    assert read_log(tmp_path) == RECORDS


def test_checkpoint_deletes_only_the_segments_that_it_covers(log, tmp_path, monkeypatch):
    monkeypatch.setattr(write_ahead_log, "MAX_SEGMENT_BYTES", 1)
    for start in (0, 2, 4):
        log.append_records(RECORDS[start : start + 2])
    log.write_checkpoint(Record(3, b"clients"))
    assert read_log(tmp_path) == RECORDS[3:]
    assert log.read_checkpoint() == Record(3, b"clients")
    segment_sizes = [path.stat().st_size for path in log.directory.glob("*.wal")]
    assert (len(segment_sizes), sum(segment_sizes)) == (2, log.size_bytes)
    log.write_checkpoint(Record(6, b""))
    assert not has_segments(tmp_path) and log.size_bytes == 0


@pytest.mark.parametrize("failing_functions", [["fsync"], ["fsync", "truncate"]])
def test_append_repeated_after_a_failure_stores_each_record_once(
    log, tmp_path, monkeypatch, failing_functions
):
    def raise_error(*_):
        raise OSError("input/output error")

    log.append_records(RECORDS[:2])
    with monkeypatch.context() as patches, pytest.raises(OSError):
        for name in failing_functions:
            patches.setattr(os, name, raise_error)
        log.append_records(RECORDS[2:4])
    log.append_records(RECORDS[2:])
    assert read_log(tmp_path) == RECORDS
