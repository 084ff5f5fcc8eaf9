import threading
from collections import deque
from contextlib import closing
from unittest.mock import Mock

import pytest

from streamdet.daemon.fit_executor import MAX_THREADS_PER_CLASS, FitExecutor
from streamdet.daemon.task_queue import TaskQueue
from streamdet.engine.fits import FitTask
from tests.daemons import wait_until
from tests.engine.harness import EngineHarness, generate_normal_rows


@pytest.fixture
def tasks():
    with closing(TaskQueue()) as tasks:
        yield tasks


def create_task(field_count, job):
    return FitTask(EngineHarness().feed_rows("s", generate_normal_rows(1, field_count)), job, deque())


def test_small_fit_overtakes_large_ones_and_close_waits_for_none(tasks):
    release = threading.Event()
    long_job = Mock(run=release.wait)
    short_job = Mock()
    with closing(FitExecutor(tasks)) as executor:
        long_fits = [executor.submit(create_task(500, long_job)) for _ in range(MAX_THREADS_PER_CLASS + 1)]
        assert executor.submit(create_task(3, short_job)).result(timeout=30)
    assert not any(fit.done() for fit in long_fits)
    release.set()


def test_failed_fit_is_counted_and_the_next_one_runs(tasks):
    jobs = [Mock(run=Mock(side_effect=MemoryError)), Mock()]
    with closing(FitExecutor(tasks)) as executor:
        for job in jobs:
            executor.submit(create_task(3, job))
        wait_until(lambda: tasks.run_tasks() or executor.pending_count == 0)
    assert (executor.failure_count, executor.completed_count) == (1, 1)
