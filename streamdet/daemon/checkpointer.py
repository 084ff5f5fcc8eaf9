"""Saves the streams that changed, in the background and at a bounded rate."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched, islice

from streamdet.daemon.journal import Checkpoint, Journal
from streamdet.daemon.task_queue import TaskQueue
from streamdet.engine.engine import Engine
from streamdet.engine.stream import Stream
from streamdet.logger import LogThrottle
from streamdet.storage.snapshot import StreamCapture, capture_snapshot, encode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore
from streamdet.timestamps.durations import parse_duration

# The limits of one iteration of the loop.
MAX_CAPTURED_STREAMS = 8
MAX_VISITED_STREAMS = 800
SHUTDOWN_CAPTURED_STREAMS = 20  # A step is faster when it runs for several streams in a row.
SHUTDOWN_BATCH_STREAMS = 500  # made durable together
MIN_DEFERRED_DELETIONS = 100  # in one batch of a stop
# A round starts early once the journal exceeds both this and the streams' size, to keep a recovery short.
MIN_JOURNAL_BYTES_FOR_ROUND = 64 << 20

CapturedSnapshot = tuple[Stream, StreamCapture]


class Checkpointer:
    """A round visits each stream once. The loop captures snapshots, and one thread writes them in order.

    A round with no failure makes the journal's entries from before its start redundant, and deletes them.
    Only the worker's loop calls its public methods.
    """

    def __init__(
        self,
        store: SnapshotStore,
        engine: Engine,
        journal: Journal,
        tasks: TaskQueue,
        before_write: Callable[[], object],
    ) -> None:
        """`before_write` runs on a writer thread between the capture of snapshots and their write."""
        self._before_write = before_write
        self.store = store
        self.failure_count = 0
        self.last_success_time = time.time()  # of a whole round
        self._engine = engine
        self._journal = journal
        self._tasks = tasks
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="checkpoint")
        self._is_stopping = threading.Event()
        self._log_throttle = LogThrottle(max_lines_per_minute=1)
        self._unvisited_streams: deque[Stream] = deque()
        self._is_round_running = False
        self._round_start_time = time.monotonic()
        self._failure_count_before_round = 0
        self._is_round_requested = False
        self._round_checkpoint: Checkpoint | None = None
        self._priority_streams: deque[Stream] = deque()  # to be saved without waiting for a round
        self._is_priority_save_running = False
        self._known_stream_count = 0

    def request_round(self) -> None:
        self._is_round_requested = True

    def start_round_if_due(self) -> None:
        if self._is_round_running or not self._is_round_due():
            return
        self._is_round_requested = False
        self._round_checkpoint = self._journal.capture_checkpoint()
        self._unvisited_streams = deque(self._engine.streams.values())
        self._is_round_running = True
        self._round_start_time = time.monotonic()
        self._failure_count_before_round = self.failure_count
        self._continue_round()

    def save_streams(self, streams: Iterable[Stream]) -> Future[bool]:
        """Save streams now, with no rate limit. The future's result is whether all were written."""
        return self._submit_snapshots(list(self._capture_snapshots(streams)))

    def save_soon(self, streams: Iterable[Stream]) -> None:
        """Save streams a few at a time, without waiting for a round."""
        self._priority_streams += streams
        if self._priority_streams and not self._is_priority_save_running:
            self._is_priority_save_running = True
            self._tasks.post(self._continue_priority_save)

    def save_new_streams(self) -> None:
        """Save new streams that have a `seq`. Without a snapshot, a crash would leave no gap to count."""
        streams = self._engine.streams
        if (new_count := len(streams) - self._known_stream_count) > 0:
            self._known_stream_count = len(streams)
            new_streams = islice(reversed(streams.values()), new_count)
            self.save_soon(stream for stream in new_streams if stream.counters.next_seq is not None)

    def delete_snapshot(self, stream: Stream) -> None:
        self._known_stream_count -= 1
        self._writer.submit(self.store.delete, stream.name)

    def set_aside_snapshot(self, stream: Stream) -> None:
        self._known_stream_count -= 1
        self._writer.submit(self.store.mark_damaged, stream.name)

    def save_all_and_stop(self) -> bool:
        """Save every changed stream, with no rate limit. Return whether all were written."""
        self._is_stopping.set()
        self._writer.shutdown()  # first, because a write that fails marks its stream as unsaved again
        journal_commit = self._journal.start_commit()

        previous_failure_count = self.failure_count
        # The committer waits for the disk while this thread encodes the next batch.
        with ThreadPoolExecutor(max_workers=1) as committer:
            commit: Future[None] | None = None
            for batch in batched(self._engine.streams.values(), SHUTDOWN_BATCH_STREAMS, strict=False):
                staged_sizes: dict[Stream, int] = {}
                for streams in batched(batch, SHUTDOWN_CAPTURED_STREAMS, strict=False):
                    staged_sizes |= self._stage_snapshots(list(self._capture_snapshots(streams)))
                if commit:  # Each staged file takes space beside its predecessor.
                    commit.result()
                commit = committer.submit(self._commit_snapshots, list(staged_sizes), journal_commit)
            if commit:
                commit.result()
        is_saved = self.failure_count == previous_failure_count
        if is_saved and (checkpoint := self._journal.capture_checkpoint()):
            self._journal.write_checkpoint(checkpoint).result()
        return is_saved

    def _get_journal_limit(self) -> float:
        return self._journal.get_size_limit(self._engine.registry.settings.state.max_journal_mb << 20)

    def _is_round_due(self) -> bool:
        registry = self._engine.registry
        due_time = self._round_start_time + parse_duration(registry.settings.state.save_every)
        due_size = min(max(MIN_JOURNAL_BYTES_FOR_ROUND, registry.bytes), self._get_journal_limit() / 2)
        return self._is_round_requested or time.monotonic() >= due_time or self._journal.size_bytes > due_size

    def _capture_snapshots(self, streams: Iterable[Stream]) -> Iterator[CapturedSnapshot]:
        """Capture the streams that changed and have not expired, and mark them as saved."""
        for stream in streams:
            if stream.has_unsaved_changes and self._engine.streams.get(stream.name) is stream:
                stream.counters.log_position = self._journal.position
                stream.mark_saved()
                yield stream, capture_snapshot(stream)

    def _continue_round(self) -> None:
        if self._is_stopping.is_set():
            return
        if not self._unvisited_streams:
            self._is_round_running = False
            if self.failure_count == self._failure_count_before_round:
                self.last_success_time = time.time()
                if self._round_checkpoint:
                    written = self._journal.write_checkpoint(self._round_checkpoint)
                    self._is_round_running = True  # until the journal's size no longer calls for a round
                    self._round_checkpoint = None
                    written.add_done_callback(lambda _: self._tasks.post(self._continue_round))
            return
        # The rate limit must not let the journal fill, which would stop its producers.
        is_rate_limited = self._journal.size_bytes <= 0.75 * self._get_journal_limit()
        self._save_next_streams(
            self._unvisited_streams, self._continue_round, is_rate_limited=is_rate_limited
        )

    def _continue_priority_save(self) -> None:
        self._is_priority_save_running = bool(self._priority_streams) and not self._is_stopping.is_set()
        if self._is_priority_save_running:
            self._save_next_streams(
                self._priority_streams, self._continue_priority_save, is_rate_limited=True
            )

    def _save_next_streams(
        self, streams: deque[Stream], on_written: Callable[[], None], *, is_rate_limited: bool
    ) -> None:
        """Remove and save as many of streams as one iteration of the loop may capture."""
        snapshots: list[CapturedSnapshot] = []
        for _ in range(min(len(streams), MAX_VISITED_STREAMS)):
            snapshots += self._capture_snapshots([streams.popleft()])
            if len(snapshots) == MAX_CAPTURED_STREAMS:
                break
        future = self._submit_snapshots(snapshots, is_rate_limited=is_rate_limited)
        future.add_done_callback(lambda _: self._tasks.post(on_written))

    def _submit_snapshots(
        self, snapshots: list[CapturedSnapshot], *, is_rate_limited: bool = False
    ) -> Future[bool]:
        journal_commit = self._journal.start_commit()
        return self._writer.submit(
            self._write_snapshots, snapshots, journal_commit, is_rate_limited=is_rate_limited
        )

    def _write_snapshots(
        self,
        snapshots: list[CapturedSnapshot],
        journal_commit: Future[None],
        *,
        is_rate_limited: bool = False,
    ) -> bool:
        """Run on a writer thread. Return whether all snapshots were written."""
        previous_failure_count = self.failure_count
        staged_sizes = self._stage_snapshots(snapshots)
        self._commit_snapshots(list(staged_sizes), journal_commit)
        if is_rate_limited:
            bytes_per_second = self._engine.registry.settings.state.max_write_mb_per_second << 20
            self._is_stopping.wait(sum(staged_sizes.values()) / bytes_per_second)
        return self.failure_count == previous_failure_count

    def _stage_snapshots(self, snapshots: list[CapturedSnapshot]) -> dict[Stream, int]:
        """Return the size of each snapshot that was written."""
        encoded: dict[Stream, bytes] = {}
        for stream, snapshot in snapshots:
            with self._report_failure([stream]):
                encoded[stream] = encode_snapshot(snapshot)
        staged_sizes = {}
        for stream, data in encoded.items():
            with self._report_failure([stream]):
                self.store.stage(stream.name, data)
                staged_sizes[stream] = len(data)
        return staged_sizes

    def _commit_snapshots(self, streams: list[Stream], journal_commit: Future[None]) -> None:
        self._before_write()
        if streams:
            with self._report_failure(streams):
                # If a snapshot had messages that the journal then lost, their client would resend them.
                journal_commit.result()
                is_large_stop = self._is_stopping.is_set() and len(streams) >= MIN_DEFERRED_DELETIONS
                self.store.commit([stream.name for stream in streams], defers_deletion=is_large_stop)

    @contextmanager
    def _report_failure(self, streams: list[Stream]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no failure to save may stop scoring; the next round retries
            for stream in streams:
                stream.mark_unsaved()
            self.failure_count += len(streams)
            message = f"cannot save {streams[0].name!r} in {self.store.path}: {error}"
            self._log_throttle.log(logging.ERROR, "failed saves", message)
