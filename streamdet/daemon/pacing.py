"""Iteration on a background thread that regularly releases the GIL to the worker's loop."""

import time
from collections.abc import Iterable, Iterator

TIME_SLICE_SECONDS = 0.001
PAUSE_SECONDS = 0.0002


def iterate_with_pauses[Item](items: Iterable[Item], items_per_clock_read: int = 16) -> Iterator[Item]:
    # The loop releases the GIL at every receive, and a busy thread would then hold it for a switch interval.
    deadline = time.perf_counter() + TIME_SLICE_SECONDS
    for item_count, item in enumerate(items, start=1):
        yield item
        if item_count % items_per_clock_read == 0 and time.perf_counter() > deadline:
            time.sleep(PAUSE_SECONDS)
            deadline = time.perf_counter() + TIME_SLICE_SECONDS
