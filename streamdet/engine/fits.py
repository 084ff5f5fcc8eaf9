"""How a scorer's fit reaches an executor."""

import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from streamdet.detection.protocol import FitJob
from streamdet.engine.stream import Stream


class FitTask:
    """The callable that the engine submits. It may run on any thread."""

    def __init__(self, stream: Stream, job: FitJob, finished_streams: deque[Stream]) -> None:
        self.stream = stream
        # A job that its scorer drops while the task is queued frees its copy of the window.
        self._job = weakref.ref(job)
        self._finished_streams = finished_streams

    def __call__(self) -> bool:
        """Return False if the job was dropped."""
        if (job := self._job()) is None:
            return False
        try:
            job.run()
        finally:
            self._finished_streams.append(self.stream)
        return True


class InlineExecutor(Executor):
    """Runs each task in `submit`, and lets its exception propagate."""

    def submit[Result](self, task: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(task(*args, **kwargs))
        return future
