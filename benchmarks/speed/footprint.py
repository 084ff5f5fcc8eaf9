"""The resident memory of a stream with a full window, the peak memory of `replay`, and the first start."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import (
    STREAMDET,
    Daemon,
    generate_multi_mode_rows,
    generate_rows,
    generate_seasonal_rows,
    generate_times,
    scale_count,
    select_cases,
)
from benchmarks.speed.interfaces import write_csv

STREAM_COUNT = 2000
COSTLY_STREAM_COUNT = 500  # for seasons and modes, which take longer to learn
FULL_WINDOW_ROW_COUNT = 4500


def measure_stream_memory(generate_stream_rows, field_count, *, has_times=False):
    """Double a fleet. The first half fills the shared buffers, and gets the detailed score histories."""
    rows = generate_stream_rows(FULL_WINDOW_ROW_COUNT, field_count)
    times = generate_times(FULL_WINDOW_ROW_COUNT) if has_times else None
    stream_count = scale_count(STREAM_COUNT if generate_stream_rows is generate_rows else COSTLY_STREAM_COUNT)
    with Daemon() as daemon:
        daemon.train_streams(stream_count, rows, times, prefix="baseline")
        baseline_bytes = read_memory(daemon)
        daemon.train_streams(stream_count, rows, times)
        resident, counted = (read_memory(daemon) - baseline_bytes) / stream_count / 1000
    return f"{resident:.0f} KB resident, {counted:.0f} KB counted against limits.memory_mb"


def read_memory(daemon):
    """Return the resident and the counted bytes, once the periodic work has visited every stream."""
    time.sleep(1 + daemon.sum_metric("streamdet_streams") / 1000)
    return np.array([daemon.get_resident_bytes(), daemon.sum_metric("streamdet_streams_bytes")])


def measure_replay_memory(row_count):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows.csv")
        write_csv(path, row_count)
        # getrusage would report this process's own peak, which a child inherits.
        with subprocess.Popen([*STREAMDET, "replay", path], stdout=subprocess.DEVNULL) as process:
            while "VmHWM:" in (status := Path(f"/proc/{process.pid}/status").read_text()):
                peak_kib = int(status.partition("VmHWM:")[2].split()[0])
                time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"replay exited with status {process.returncode}")
    return f"{peak_kib / 1024:.0f} MB"


def measure_first_start():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    with tempfile.TemporaryDirectory() as cache_directory:
        start_time = time.perf_counter()
        with Daemon(environment=inherited | {"NUMBA_CACHE_DIR": cache_directory}):
            return f"{time.perf_counter() - start_time:.0f} s"


CASES = {
    "memory per stream, 1 field, no season": partial(measure_stream_memory, generate_rows, 1),
    "memory per stream, 16 fields, no season": partial(measure_stream_memory, generate_rows, 16),
    "memory per stream, 1 field, a daily season": partial(
        measure_stream_memory, generate_seasonal_rows, 1, has_times=True
    ),
    "memory per stream, 16 fields, a daily season": partial(
        measure_stream_memory, generate_seasonal_rows, 16, has_times=True
    ),
    "memory per stream, 16 fields, three modes": partial(measure_stream_memory, generate_multi_mode_rows, 16),
    "peak memory of `replay`, 3 million rows": partial(measure_replay_memory, 3_000_000),
    "first start, with an empty kernel cache": measure_first_start,
}


def run(only=""):
    for name, measure_case in select_cases(CASES, only):
        print(f"measuring {name}", file=sys.stderr)
        yield {"case": name, "result": measure_case()}
