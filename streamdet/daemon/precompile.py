"""Loads the kernels from the cache before the first real row needs them, and compiles any that it lacks.

numba compiles on one thread, so each large group of kernels is compiled in a process of its own, which
runs this module and leaves its result in the cache.
"""

import gc
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import numpy as np
from numba.core import event

from streamdet.aggregation import IntervalAggregator
from streamdet.config.detector import DetectorSettings
from streamdet.daemon.inputs import receiving
from streamdet.dashboard import series
from streamdet.dashboard.plots import round_significant
from streamdet.detection.precompile import precompile_fits, precompile_scoring, precompile_seasons
from streamdet.logs import LogAggregator
from streamdet.numerics.cache import is_cache_writable

COMPILING_MESSAGE = "compiling kernels, which takes about half a minute on the first start only"

type Report = Callable[[str], object]


def _precompile_inputs_and_plots() -> None:
    receiving.precompile_kernels()
    series.precompile_kernels()
    round_significant(np.zeros(1))


def _precompile_aggregation() -> None:
    rows = np.zeros((10, 3))
    for is_writeable in (True, False):  # numba specialises on this flag, and a message's buffer is read-only
        rows.flags.writeable = is_writeable
        aggregator = IntervalAggregator("precompile", DetectorSettings(interval="1s"))
        list(aggregator.add_rows(("a", "b", "c"), rows, None, 0.0))
    log = LogAggregator("precompile")
    list(log.add_lines(["2026-01-01T00:00:00Z started", "2026-01-01T00:01:00Z stopped"]))
    log.counter.accept_rates()


# The kernels of a group share their inner kernels, which each process would otherwise compile again.
LARGE_GROUPS = {"scoring": precompile_scoring, "fits": precompile_fits}
KERNEL_GROUPS = {
    "inputs and plots": _precompile_inputs_and_plots,
    "logs and intervals": _precompile_aggregation,
    "seasons": precompile_seasons,
    **LARGE_GROUPS,
}


class _CompilationListener(event.Listener):  # type: ignore[misc]
    """Calls `callback` before the first kernel that is not in the cache is compiled."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback
        self._was_called = False

    def on_start(self, _: object) -> None:
        if not self._was_called:
            self._was_called = True
            self._callback()

    def on_end(self, _: object) -> None:
        pass


class _NotCachedError(Exception):
    pass


@contextmanager
def report_compilation(report: Report) -> Iterator[None]:
    """Call `report` with COMPILING_MESSAGE at the first kernel that is not in the cache."""
    with event.install_listener("numba:compile", _CompilationListener(lambda: report(COMPILING_MESSAGE))):
        yield


def _load_group(name: str) -> bool:
    """Return False as soon as one of the group's kernels is not in the cache."""

    def abort_compilation() -> None:
        raise _NotCachedError

    try:
        with event.install_listener("numba:compile", _CompilationListener(abort_compilation)):
            KERNEL_GROUPS[name]()
    except _NotCachedError:
        return False
    return True


def _compile_in_subprocess(name: str) -> None:
    """A failure is ignored: the caller then compiles the group itself, and gets the error."""
    command = [sys.executable, "-P", "-m", __name__, name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.wait()


def _compile_groups(names: list[str]) -> Iterator[str]:
    """Yield each name when the caller is to compile its group, or to load what a subprocess has compiled."""
    parallel_names = [name for name in names if name in LARGE_GROUPS and is_cache_writable()]
    with ThreadPoolExecutor(max_workers=os.process_cpu_count()) as executor:
        names_by_future = {executor.submit(_compile_in_subprocess, name): name for name in parallel_names}
        yield from (name for name in names if name not in parallel_names)
        yield from (names_by_future[future] for future in as_completed(names_by_future))


def precompile_kernels(report: Report = lambda _: None) -> None:
    """`report` is called with COMPILING_MESSAGE and then with the progress, unless all kernels are cached."""
    if not (names := [name for name in KERNEL_GROUPS if not _load_group(name)]):
        return
    report(COMPILING_MESSAGE)
    start_time = time.monotonic()
    for count, name in enumerate(_compile_groups(names), start=1):
        KERNEL_GROUPS[name]()
        report(f"compiled {count} of {len(names)} after {time.monotonic() - start_time:.0f} s: {name}")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    gc.disable()  # Collections would repeatedly traverse the compiler's objects, and free little.
    KERNEL_GROUPS[sys.argv[1]]()
    os._exit(0)  # The cache is written, so they need not be freed.
