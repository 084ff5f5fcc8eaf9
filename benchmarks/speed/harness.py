"""Shared parts of the speed benchmarks: input rows, timing, and a real daemon process."""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import zmq

from benchmarks.generated import generate_gaussian
from streamdet import Sender
from streamdet.timestamps.durations import SECONDS_PER_DAY
from tests.daemons import fetch_text
from tests.monitoring import find_unused_port

STREAMDET = [sys.executable, "-m", "streamdet"]
START_TIME = 1_767_225_600
ROW_INTERVAL_SECONDS = 900
SCALE_VARIABLE = "BENCHMARK_SCALE"  # set by --scale; an environment variable reaches child processes too


def scale_count(count):
    """Return an amount of input, multiplied by `--scale`."""
    return max(round(count * float(os.environ.get(SCALE_VARIABLE, "1"))), 1)


def select_cases(cases, name_filter):
    """Return the (name, case) pairs whose name contains `name_filter`."""
    return [(name, case) for name, case in cases.items() if name_filter.lower() in name.lower()]


def generate_rows(row_count, field_count=16, seed=0):
    return generate_gaussian(np.random.default_rng(seed), row_count, field_count)


def generate_times(row_count):
    return START_TIME + ROW_INTERVAL_SECONDS * np.arange(row_count, dtype=np.float64)


def generate_seasonal_rows(row_count, field_count=16, times=None):
    """Return rows with a daily cycle at `times`, which are by default those of `generate_times`."""
    times = generate_times(row_count) if times is None else times
    phases = 2 * np.pi * times[:, None] / SECONDS_PER_DAY + np.linspace(0, 1, field_count)
    return generate_rows(row_count, field_count) + 5 * np.sin(phases)


def generate_multi_mode_rows(row_count, field_count=16):
    """Return rows that switch at random among three distant operating modes, about every 75 rows."""
    random = np.random.default_rng(1)
    mode_indices = random.integers(3, size=row_count)[np.cumsum(random.random(row_count) < 0.02)]
    return generate_rows(row_count, field_count) + random.normal(0, 5, (3, field_count))[mode_indices]


def measure_time(function, *arguments, **options):
    """Return the call's wall time in seconds, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start_time, result


def format_latencies(latencies):
    median, percentile_99, maximum = 1000 * np.quantile(latencies, [0.5, 0.99, 1])
    return f"median {median:.2f} ms, 99th percentile {percentile_99:.2f} ms, maximum {maximum:,.0f} ms"


def _get_process_clock(process_id):
    clock_id = ctypes.c_int()
    if error_number := ctypes.CDLL(None).clock_getcpuclockid(process_id, ctypes.byref(clock_id)):
        raise OSError(error_number, os.strerror(error_number))
    return clock_id.value


def run_command(*arguments):
    """Run `streamdet` with `arguments`, and return its wall time in seconds."""
    return measure_time(subprocess.run, [*STREAMDET, *arguments], check=True, capture_output=True)[0]


class Daemon:
    """`streamdet run` on default settings, except for its ports, its state directory and `overrides`."""

    def __init__(self, *overrides, environment=None):
        self._stack = contextlib.ExitStack()
        self._overrides = overrides
        self._environment = environment
        self.input = f"tcp://127.0.0.1:{find_unused_port()}"
        self.output = f"tcp://127.0.0.1:{find_unused_port()}"
        self.http = f"127.0.0.1:{find_unused_port()}"

    def __enter__(self):
        self._state_directory = self._stack.enter_context(tempfile.TemporaryDirectory())
        self._context = zmq.Context()
        self._stack.callback(self._context.destroy, linger=0)
        self._stack.callback(self.stop)
        self.start()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *overrides):
        """Start the process, and wait until it is ready."""
        settings = [
            f"input.endpoint={self.input}",
            f"output.endpoint={self.output}",
            f"http.listen={self.http}",
            f"state.dir={self._state_directory}",
            "log.level=error",
            *self._overrides,
            *overrides,
        ]
        command = [*STREAMDET, "run", *(f"--set={setting}" for setting in settings)]
        self.process = subprocess.Popen(command, env=self._environment)
        while self.process.poll() is None:
            with contextlib.suppress(OSError):
                self.fetch_path("/-/ready")
                return
            time.sleep(0.02)
        raise RuntimeError(f"the daemon exited with status {self.process.returncode} before it was ready")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def fetch_path(self, path):
        return fetch_text(f"http://{self.http}{path}")

    def sum_metric(self, name):
        return sum(map(float, re.findall(rf"(?m)^{name}(?:{{.*}})? (\S+)$", self.fetch_path("/metrics"))))

    def get_row_count(self):
        return self.sum_metric("streamdet_rows_total")

    def wait_for_verdicts(self, row_count, poll_seconds=0.02):
        while self.get_row_count() < row_count:
            time.sleep(poll_seconds)

    def train_streams(self, stream_count, rows, times=None, *, fields=None, prefix="s", rotates=True):
        """Send `rows` to each of the streams PREFIX0, PREFIX1, ..., and await the verdicts.

        With `rotates`, each stream's rows are rotated by its number.
        """
        expected_count = self.get_row_count() + stream_count * len(rows)
        with Sender(self.input, timeout=None) as sender:
            for stream_index in range(stream_count):
                stream_rows = np.roll(rows, stream_index, axis=0) if rotates else rows
                sender.send(f"{prefix}{stream_index}", stream_rows, times, fields=fields)
        self.wait_for_verdicts(expected_count, poll_seconds=max(0.5, stream_count / 10_000))

    def connect(self, socket_type):
        """Return a PUSH socket connected to the input, or another type connected to the output."""
        socket = self._context.socket(socket_type)
        socket.connect(self.input if socket_type == zmq.PUSH else self.output)
        return socket

    def get_cpu_seconds(self):
        """Return the CPU time of all threads, including those that have exited."""
        return time.clock_gettime(_get_process_clock(self.process.pid))

    def get_resident_bytes(self):
        return self.sum_metric("process_resident_memory_bytes")
