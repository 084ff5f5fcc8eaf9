import errno
from contextlib import closing

from streamdet.storage.snapshot import capture_snapshot, encode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore
from tests.daemons import wait_until
from tests.detection.streams import StreamHarness, generate_normal_rows


def test_deferred_deletion_loads_the_new_snapshot_and_then_frees_the_old_ones(tmp_path):
    harness = StreamHarness()
    with closing(SnapshotStore(tmp_path)) as store:
        for _ in range(3):
            harness.process(generate_normal_rows(10))
            store.stage("stream", encode_snapshot(capture_snapshot(harness.stream)))
            store.commit(["stream"], defers_deletion=True)
        assert len(list(tmp_path.glob("*/*"))) == 2
        assert [stream.scorer.row_count for stream in store.load()] == [30]
    wait_until(lambda: [path.name for path in tmp_path.iterdir()] == ["streams"])


def test_deferred_deletion_needs_no_space_for_a_second_copy_of_all_snapshots(tmp_path, monkeypatch):
    names = list("abcdef")
    write_file = SnapshotStore._write_file

    def write_to_small_disk(store, file_name, data):
        if len(list(tmp_path.glob("*/*"))) >= len(names) + 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_file(store, file_name, data)

    monkeypatch.setattr(SnapshotStore, "_write_file", write_to_small_disk)
    with closing(SnapshotStore(tmp_path)) as store:
        for data in (b"old", b"new"):
            for name in names:
                store.stage(name, data)
                store.commit([name], defers_deletion=True)
        assert {store.read(name) for name in names} == {b"new"}
