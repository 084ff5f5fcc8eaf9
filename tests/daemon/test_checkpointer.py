import resource
import signal
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from streamdet.daemon import checkpointer
from streamdet.daemon.journal import Journal
from streamdet.daemon.task_queue import TaskQueue
from streamdet.records import LogLines
from streamdet.storage.envelope import wrap_body
from streamdet.storage.format_2 import FORMAT_NUMBER
from streamdet.storage.snapshot import capture_snapshot, decode_snapshot, encode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore
from tests.daemons import wait_until
from tests.engine.harness import EngineHarness, generate_normal_rows


def get_snapshot_path(daemon, stream):
    (path,) = daemon.state.glob(f"streams/{stream}_*")
    return path


def wait_for_next_save(daemon):
    for _ in range(2):  # a round may already be in progress
        now = time.time()
        wait_until(lambda now=now: daemon.get_metric("last_save_timestamp_seconds") > now)


def test_only_changed_streams_are_saved_and_damage_affects_only_one_stream(daemon):
    daemon.configure(state={"save_every": "100ms"})
    daemon.start().feed_rows("busy", generate_normal_rows(600))
    daemon.feed_rows("idle", generate_normal_rows(600))
    wait_for_next_save(daemon)
    modification_time = get_snapshot_path(daemon, "idle").stat().st_mtime_ns
    daemon.feed_rows("busy", generate_normal_rows(100))
    wait_for_next_save(daemon)
    assert get_snapshot_path(daemon, "idle").stat().st_mtime_ns == modification_time
    daemon.stop(signal.SIGKILL)

    truncated = get_snapshot_path(daemon, "idle").read_bytes()[:5000]
    get_snapshot_path(daemon, "idle").write_bytes(truncated)
    daemon.start()
    assert [
        (status["stream"], status["state"], status["rows"])
        for status in daemon.send_control_request("status", "*")
    ] == [("busy", "scoring", 700)]
    assert daemon.get_metric("damaged_snapshots") == 1 and "damaged snapshot was set aside" in daemon.log
    assert (get_snapshot_path(daemon, "idle").suffix, get_snapshot_path(daemon, "idle").read_bytes()) == (
        ".damaged",
        truncated,
    )


def test_snapshot_of_a_newer_format_aborts_the_start_and_changes_no_file(daemon):
    files = {
        "a.snapshot": b"damaged",
        "b.snapshot": wrap_body(FORMAT_NUMBER + 1, b""),
    }
    (daemon.state / "streams").mkdir(parents=True)
    for name, data in files.items():
        (daemon.state / "streams" / name).write_bytes(data)
    assert daemon.launch().process.wait(60) == 2
    assert "is from a newer streamdet" in daemon.log
    assert {path.name: path.read_bytes() for path in daemon.state.glob("streams/*")} == files


def test_failed_writes_are_reported_and_retried(daemon):
    def limit_file_size(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def get_saved_row_count():
        return decode_snapshot(next(daemon.state.glob("streams/*.snapshot")).read_bytes()).scorer.row_count

    daemon.configure(state={"save_every": "100ms"})
    daemon.start().feed_rows("s", generate_normal_rows(600))
    wait_for_next_save(daemon)
    limit_file_size(8000)
    daemon.feed_rows("s", generate_normal_rows(100))
    wait_until(lambda: daemon.get_metric("save_failures_total") > 1)
    assert (get_saved_row_count(), daemon.log.count("cannot save 's'")) == (600, 1)
    limit_file_size(resource.RLIM_INFINITY)
    wait_until(lambda: get_saved_row_count() == 700)
    limit_file_size(8000)
    daemon.feed_rows("s", generate_normal_rows(100))
    assert (daemon.stop(), get_saved_row_count()) == (1, 700)
    assert "could not be saved" in daemon.log


def test_state_saved_by_replay_is_scored_immediately_and_status_reports_differences(
    daemon, run_command, tmp_path
):
    table = np.c_[1.7e9 + 60 * np.arange(900), generate_normal_rows(900)]
    np.savetxt(tmp_path / "past.csv", table, "%.4f", ",", header="time,a,b,c", comments="")
    replay = ("replay", tmp_path / "past.csv", "--stream", "s", "--save-state", daemon.state)
    assert run_command(*replay).exit_code == 0
    assert run_command(*replay).exit_code == 2  # status would overwrite the stream

    daemon.start().feed_rows("s", generate_normal_rows(1), fields=["a", "b", "c"], time=1.7e9 + 60 * 900)
    assert (daemon.get_status("s")["state"], daemon.get_status("s")["notes"]) == ("scoring", [])
    assert run_command(*replay).exit_code == 1  # the daemon holds the directory
    daemon.feed_rows("s", generate_normal_rows(100), fields=["a", "b", "d"], time=1.8e9, rate=1)
    notes = "\n".join(daemon.get_status("s")["notes"])
    assert "history lacks: d" in notes and "history: c" in notes and "history's came every 60s" in notes


def test_stream_that_fails_after_loading_is_set_aside_and_others_go_on(daemon):
    harness = EngineHarness()
    harness.engine.process(LogLines("log", ["2026-01-01T00:00:00Z started"]))
    capture = capture_snapshot(harness.engine.streams["log"])
    capture.snapshot.aggregator.bucket_start = float("inf")
    with closing(SnapshotStore(daemon.state)) as store:
        store.stage("log", encode_snapshot(capture))
        store.commit(["log"])
    daemon.start()
    daemon.send({"format": "log", "stream": "log"}, b"2026-01-01T00:01:00Z stopped")
    wait_until(lambda: daemon.get_metric("damaged_snapshots") == 1)
    daemon.feed_rows("other", generate_normal_rows(500))
    assert len(list(daemon.state.glob("streams/log_*.damaged"))) == 1
    assert daemon.stop() == 0


@contextmanager
def create_checkpointer(directory, stream_count, before_write):
    harness = EngineHarness()
    for index in range(stream_count):
        harness.feed_rows(f"s{index}", generate_normal_rows(1))
    harness.flush()
    with (
        closing(TaskQueue()) as tasks,
        closing(SnapshotStore(directory)) as store,
        closing(Journal(directory, tasks)) as journal,
    ):
        yield checkpointer.Checkpointer(store, harness.engine, journal, tasks, before_write)


def test_stop_stages_few_snapshots_ahead_of_a_slow_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer, "SHUTDOWN_BATCH_STREAMS", 2)
    staged_counts = []

    def wait_and_count():
        time.sleep(0.02)
        staged_counts.append(len(list(tmp_path.glob("streams/*.partial"))))

    with create_checkpointer(tmp_path, 20, wait_and_count) as saver:
        assert saver.save_all_and_stop()
    assert max(staged_counts) <= 4
    assert len(list(tmp_path.glob("streams/*.snapshot"))) == 20


def test_stop_raises_the_error_of_a_commit(tmp_path):
    with create_checkpointer(tmp_path, 1, lambda: 1 / 0) as saver, pytest.raises(ZeroDivisionError):
        saver.save_all_and_stop()
