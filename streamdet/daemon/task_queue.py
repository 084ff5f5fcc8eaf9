"""Passes calls from other threads to the worker's loop, which owns the streams."""

import socket
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress


class TaskQueue:
    """The loop polls wakeup_reader. Posted tasks and signals write to wakeup_writer."""

    def __init__(self) -> None:
        self.wakeup_reader, self.wakeup_writer = socket.socketpair()
        self.wakeup_reader.setblocking(False)
        self.wakeup_writer.setblocking(False)
        self._tasks: deque[Callable[[], object]] = deque()

    def post(self, task: Callable[[], object]) -> None:
        """Schedule task on the loop. Any thread may call this."""
        self._tasks.append(task)
        with suppress(OSError):  # if the socket is full, a wakeup is pending; if closed, the loop has ended
            self.wakeup_writer.send(b"\0")

    def call_and_wait[Result](self, task: Callable[[], Result]) -> Result:
        """Run task on the loop, and return its result or raise its exception."""
        future: Future[Result] = Future()

        def run_task() -> None:
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)

        self.post(run_task)
        return future.result()

    def run_tasks(self) -> None:
        """Run the tasks that were posted before this call."""
        with suppress(BlockingIOError):
            self.wakeup_reader.recv(1 << 16)
        for _ in range(len(self._tasks)):
            self._tasks.popleft()()

    def close(self) -> None:
        self.wakeup_reader.close()
        self.wakeup_writer.close()
