"""A daemon with very many streams: its memory, a scrape, and a restart in which every stream is saved.

Training that many streams would take a quarter of an hour, so the state directory is filled with copies of a
few trained ones. Each case yields (description, result) pairs.
"""

import contextlib
import itertools
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zmq
from tqdm import tqdm

from benchmarks.speed.harness import (
    Daemon,
    format_latencies,
    generate_rows,
    measure_time,
    scale_count,
    select_cases,
)
from benchmarks.speed.service import (
    ROWS_PER_SECOND,
    encode_row,
    measure_idle_cpu,
    measure_latencies,
    measure_restart,
)
from streamdet.config.schema import Settings
from streamdet.engine.engine import Engine
from streamdet.records import Block
from streamdet.storage.snapshot import capture_snapshot, encode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore

# Of the streams that are copied. They differ so that some are saved while a fit awaits its activation.
TRAINED_ROW_COUNTS = range(3700, 5300, 50)
ROW_INTERVAL_SECONDS = 0.1  # The rows span too little time for a seasonal history.
DELETING_THREAD_COUNT = 16


def report_progress(text):
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr)


def capture_trained_streams(field_count):
    engine = Engine(Settings())
    for row_count in TRAINED_ROW_COUNTS:
        times = time.time() + ROW_INTERVAL_SECONDS * np.arange(-row_count, 0)
        engine.process(Block(str(row_count), None, generate_rows(row_count, field_count), times))
    return [capture_snapshot(stream) for stream in engine.streams.values()]


@contextlib.contextmanager
def create_state_directory(stream_count, field_count):
    """Yield a directory with the snapshots of the streams s0, s1, ..., whose windows are full."""
    names = [f"s{index}" for index in range(stream_count)]
    captures = itertools.cycle(capture_trained_streams(field_count))
    with tempfile.TemporaryDirectory() as directory:
        with contextlib.closing(SnapshotStore(Path(directory))) as store:
            for name, capture in zip(tqdm(names, "writing snapshots", leave=False), captures, strict=False):
                capture.snapshot.name = name
                store.stage(name, encode_snapshot(capture))
            store.commit(names)
        yield directory
        report_progress("deleting the snapshots")
        with ThreadPoolExecutor(DELETING_THREAD_COUNT) as executor:
            executor.map(Path.unlink, Path(directory).glob("streams*/*"))


def send_row_to_each_stream(daemon, stream_count, field_count):
    """Give every stream a score history, and a change that the next stop must save."""
    expected_count = daemon.get_row_count() + stream_count
    producer = daemon.connect(zmq.PUSH)
    for index, row in enumerate(generate_rows(stream_count, field_count)):
        producer.send(encode_row(index, stream_count, row, time=time.time()))
    daemon.wait_for_verdicts(expected_count, poll_seconds=1)


@contextlib.contextmanager
def run_fleet(stream_count, field_count):
    with create_state_directory(stream_count, field_count) as directory:
        report_progress("starting the daemon")
        with Daemon(f"state.dir={directory}") as daemon:
            send_row_to_each_stream(daemon, stream_count, field_count)
            yield daemon


def measure_fleet(daemon, stream_count, field_count):
    """Yield the memory, a scrape and a restart."""
    counted_gb = daemon.sum_metric("streamdet_streams_bytes") / 1e9
    limit_gb = (Settings().limits.memory_mb << 20) / 1e9
    yield (
        f"{stream_count:,} streams of {field_count} field{'s' * (field_count > 1)}, with full windows",
        f"{daemon.get_resident_bytes() / 1e9:.2f} GB resident, {counted_gb:.2f} of {limit_gb:.1f} GB counted",
    )
    yield "… a scrape", f"{measure_time(daemon.fetch_path, '/metrics')[0]:.2f} s"
    report_progress("restarting the daemon")
    yield "… a stop that saves every stream, then a start", measure_restart(daemon)
    if (restored_count := daemon.sum_metric("streamdet_streams")) != stream_count:
        raise RuntimeError(f"expected {stream_count} streams after the restart, found {restored_count:.0f}")


def measure_latency_while_scraped(daemon, stream_count):
    is_finished = threading.Event()

    def scrape_every_second():
        while not is_finished.wait(1):
            daemon.fetch_path("/metrics")

    rows = generate_rows(scale_count(10 * ROWS_PER_SECOND), seed=1)
    rows[::997, 0] += 100  # Each opens an incident.
    scraper = threading.Thread(target=scrape_every_second)
    scraper.start()
    try:
        return format_latencies(measure_latencies(daemon, stream_count, rows))
    finally:
        is_finished.set()
        scraper.join()


def measure_ten_thousand_streams():
    stream_count = scale_count(10_000)
    with run_fleet(stream_count, field_count=16) as daemon:
        yield from measure_fleet(daemon, stream_count, field_count=16)
        yield "… idle after that start", measure_idle_cpu(daemon)
        yield "… send to flag, while scraped", measure_latency_while_scraped(daemon, stream_count)


def measure_hundred_thousand_streams():
    stream_count = scale_count(100_000)
    with run_fleet(stream_count, field_count=1) as daemon:
        yield from measure_fleet(daemon, stream_count, field_count=1)


CASES = {"ten thousand": measure_ten_thousand_streams, "hundred thousand": measure_hundred_thousand_streams}


def run(only=""):
    for _, measure_case in select_cases(CASES, only):
        for description, result in measure_case():
            yield {"case": description, "result": result}
