"""Runs the engine's fits on background threads, so that no stream waits behind the fit of a far larger one.

Streams are grouped into size classes, each with its own queue and threads. A stream has at most one live fit,
so the first-in, first-out order within a class is round-robin.
"""

import math
import os
import threading
from concurrent.futures import Executor, Future
from functools import partial
from queue import Queue, ShutDown

from streamdet.daemon.task_queue import TaskQueue
from streamdet.engine.fits import FitTask
from streamdet.logger import logger

MAX_THREADS_PER_CLASS = 4
SMALLEST_CLASS_BYTES = 1 << 20
CLASS_RATIO = 4  # between the sizes of one class and the next


class FitExecutor(Executor):
    """Only the worker's loop calls its methods."""

    def __init__(self, tasks: TaskQueue) -> None:
        self.completed_count = 0
        self.failure_count = 0
        self.pending_count = 0  # queued or running
        self._tasks = tasks
        self._queues: dict[int, Queue[tuple[FitTask, Future[bool]]]] = {}  # by size class

    def submit(self, task: FitTask) -> Future[bool]:  # type: ignore[override]
        stream = task.stream
        size = stream.scorer.estimate_bytes(len(stream.fields), stream.settings)
        size_class = max(math.ceil(math.log(size / SMALLEST_CLASS_BYTES, CLASS_RATIO)), 0)
        if size_class not in self._queues:
            self._start_threads(size_class)
        future: Future[bool] = Future()
        self.pending_count += 1
        self._queues[size_class].put((task, future))
        return future

    def close(self) -> None:
        """Abandon all fits. A snapshot holds the input of an unfinished fit, which runs after a restart."""
        for queue in self._queues.values():
            queue.shutdown(immediate=True)

    def _start_threads(self, size_class: int) -> None:
        queue = self._queues[size_class] = Queue()
        spare_core_count = max((os.process_cpu_count() or 2) - 1, 1)
        # Not a ThreadPoolExecutor: the interpreter would wait at exit for a running fit, which may be long.
        for _ in range(min(spare_core_count, MAX_THREADS_PER_CLASS)):
            threading.Thread(
                target=self._run_fits, args=(queue,), name=f"fit-{size_class}", daemon=True
            ).start()

    def _run_fits(self, queue: Queue[tuple[FitTask, Future[bool]]]) -> None:
        while True:
            try:
                task, future = queue.get()
            except ShutDown:
                return
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
            # Posting wakes the loop, whose next flush resumes the stream.
            self._tasks.post(partial(self._count_result, task.stream.name, future))

    def _count_result(self, stream_name: str, future: Future[bool]) -> None:
        self.pending_count -= 1
        if error := future.exception():
            self.failure_count += 1
            logger.error("a fit of stream %r failed; the previous model is kept", stream_name, exc_info=error)
        else:
            self.completed_count += future.result()
