import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba.core.registry import CPUDispatcher

from streamdet.daemon.precompile import precompile_kernels
from streamdet.records import LogLines
from streamdet.storage.snapshot import decode_snapshot
from tests.engine.harness import EngineHarness, encode_stream, generate_faulty_rows

START_TIME = 1.8e9


def list_loaded_signatures():
    return {
        f"{item.py_func.__name__}{signature}"
        for item in gc.get_objects()
        if type(item) is CPUDispatcher and item.py_func.__module__.startswith("streamdet")
        for signature in item.signatures
    }


def run_workload():
    for method in ("adaptive", "classic"):
        harness = EngineHarness(detector={"method": method})
        harness.feed_rows(
            "rows", generate_faulty_rows(3000, 1500, 3000), None, START_TIME + 600 * np.arange(3000)
        )
        lines = [
            f"{START_TIME + second} job {'done' if second < 9000 else 'failed'}" for second in range(9500)
        ]
        harness.engine.process(LogLines("log", lines))
        for stream in harness.engine.streams.values():
            assert stream.incidents.opened_count
            harness.engine.apply_command(stream, "accept")
            decode_snapshot(encode_stream(stream))


def test_no_kernel_is_first_needed_after_precompilation():
    """It runs in a new process, since other tests load kernels."""
    result = subprocess.run(
        [sys.executable, "-m", "tests.daemon.test_precompile"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.stdout, result.returncode) == ("[]\n", 0), result.stderr


if __name__ == "__main__":
    precompile_kernels()
    precompiled = list_loaded_signatures()
    run_workload()
    print(sorted(list_loaded_signatures() - precompiled))
