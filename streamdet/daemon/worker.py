"""The event loop. It owns the inputs, the engine and the output; other threads reach it through `tasks`."""

import logging
import math
import time
from collections import deque
from typing import Any

import zmq

from streamdet.config.schema import Settings
from streamdet.daemon.backpressure import Backpressure
from streamdet.daemon.checkpointer import Checkpointer
from streamdet.daemon.delivery.ingest import DurableIngest
from streamdet.daemon.delivery.replay import EntryReplayer
from streamdet.daemon.fit_executor import FitExecutor
from streamdet.daemon.incidents.recorder import IncidentRecorder
from streamdet.daemon.inputs.base import Input, Message
from streamdet.daemon.inputs.draining import drain_inputs
from streamdet.daemon.journal import Journal
from streamdet.daemon.process import notify_systemd, trim_heap
from streamdet.daemon.publisher import Publisher
from streamdet.daemon.task_queue import TaskQueue
from streamdet.dashboard.samples import CONTEXT_ROWS
from streamdet.engine.commands import is_silence_over
from streamdet.engine.engine import Engine
from streamdet.engine.stream import Stream
from streamdet.errors import ServiceError
from streamdet.ingest.mapping import create_field_mapper
from streamdet.logger import LogThrottle, logger
from streamdet.records import RejectedInputError
from streamdet.sharding import Shard
from streamdet.storage.snapshot_store import SnapshotStore

TICK_SECONDS = 0.25
MAX_STREAMS_PER_TICK = 250
MAX_VISITS_PER_ITERATION = 16  # a tick's visits are spread over iterations, so that input is read in between
STALL_TIMEOUT_SECONDS = 60  # without a tick, after which the health check fails
CLOCK_JUMP_SECONDS = 10  # of wall time between two ticks, which indicate a stall or a clock change
MAX_UNSENT_MESSAGES = 10_000  # above this the loop stops reading its inputs
STOP_BACKLOG_SECONDS = 5  # rows that are still deferred after this are saved, and scored after the restart
TRIM_THRESHOLD_BYTES = 8 << 20  # the heap is trimmed once a backlog this large has cleared


class Worker:
    def __init__(
        self, settings: Settings, shard: Shard, store: SnapshotStore, publisher: Publisher, tasks: TaskQueue
    ) -> None:
        self.tasks = tasks
        self.publisher = publisher
        self.inputs: list[Input] = []
        self.fit_executor = FitExecutor(tasks)
        self.engine = Engine(
            settings,
            self.fit_executor,
            shard,
            clock=time.monotonic,
            context_rows=CONTEXT_ROWS,
            isolate_failures=True,
        )
        self.incidents = IncidentRecorder(store.path, self.engine, publisher, tasks)
        self.journal = Journal(store.path, tasks)
        self._backpressure = Backpressure(self.engine)
        self.durable_ingest = DurableIngest(self.engine, self.journal, self._backpressure)
        self.checkpointer = Checkpointer(
            store, self.engine, self.journal, tasks, before_write=self.incidents.wait_for_commits
        )

        self.is_ready = False
        self.is_last_reload_successful = True
        self.idle_seconds = 0.0
        self.expired_stream_count = 0
        self.last_rejections: dict[str, str] = {}  # the latest message for each reason

        self._is_stopping = False
        self._last_tick_time = time.monotonic() - TICK_SECONDS
        self._last_tick_wall_time = 0.0
        self._peak_backlog_bytes = 0
        self._unvisited_streams: deque[Stream] = deque()
        self._due_visit_count = 0
        self._rejection_log = LogThrottle(max_lines_per_minute=3)
        self._event_log = LogThrottle(max_lines_per_minute=100)

    @property
    def settings(self) -> Settings:
        return self.engine.registry.settings

    def is_healthy(self) -> bool:
        return not self.is_ready or time.monotonic() - self._last_tick_time < STALL_TIMEOUT_SECONDS

    def start(self, restored_streams: list[Stream]) -> None:
        self.incidents.restore_streams(restored_streams)
        for stream in restored_streams:
            self.engine.add_stream(stream)
        self.flush_engine()
        self._replay_journal(max((stream.counters.log_position for stream in restored_streams), default=0))
        self._resume_aggregators(time.time())
        self._last_tick_time = time.monotonic() - TICK_SECONDS
        self.is_ready = True

    def run_once(self) -> None:
        """Run one iteration of the loop. It returns within TICK_SECONDS if there is no work."""
        next_tick_time = self._last_tick_time + TICK_SECONDS
        timeout_seconds = 0 if self._due_visit_count else next_tick_time - time.monotonic()
        self._poll_once(self.inputs, timeout_seconds)
        if time.monotonic() >= next_tick_time:
            self._visit_streams(self._due_visit_count)
            self._run_tick()
        self._visit_streams(min(self._due_visit_count, MAX_VISITS_PER_ITERATION))

    def apply_settings(self, settings: Settings) -> None:
        self.publisher.settings = settings.output
        self.engine.apply_settings(settings)
        self.flush_engine()
        if self.journal.size_bytes:  # a replay would apply the new settings to its entries
            self.checkpointer.request_round()

    def remove_inputs(self, inputs: list[Input]) -> None:
        """Close the inputs, so that producers keep their next messages, and score those already received."""
        engine = self.engine
        # Whatever is not acknowledged here stays with its producer.
        self.journal.commit_and_wait()
        self.durable_ingest.send_acknowledgements()
        plain_inputs = [source for source in inputs if not source.is_durable]
        messages = drain_inputs(plain_inputs, self.settings.limits.message_mb << 20, engine.reject_input)
        self._close_inputs(inputs)
        deadline = time.monotonic() + STOP_BACKLOG_SECONDS
        while messages or (self._is_stopping and engine.backlog_rows and time.monotonic() < deadline):
            if messages and (not engine.is_backlog_full or time.monotonic() > deadline):
                source, frames = messages.popleft()
                self._decode_messages(source, [frames])
            else:
                self._poll_once([], timeout_seconds=TICK_SECONDS)
            if not messages:
                self.flush_engine()
            if self._is_stopping and len(self.publisher.unsent_messages) > MAX_UNSENT_MESSAGES:
                self.publisher.send_or_drop_queued()

    def stop(self) -> None:
        """Score the messages already received, and save. Raise ServiceError if saving fails."""
        self.is_ready = False
        self._is_stopping = True
        self.remove_inputs(self.inputs)
        self.incidents.stop()
        is_saved = self.checkpointer.save_all_and_stop()
        self.publisher.send_or_drop_queued()
        if dropped_count := self.publisher.dropped_count:
            logger.warning("%d output messages were dropped, because no reader received them", dropped_count)
        if not is_saved:
            path = self.checkpointer.store.path
            raise ServiceError(f"stopped, but some streams could not be saved in {path}")

    def close(self) -> None:
        self.fit_executor.close()
        self.journal.close()
        self._close_inputs(self.inputs)

    def flush_engine(self) -> None:
        """Score the pending rows, and publish and record the engine's output."""
        output = self.engine.flush(on_verdicts=self.publisher.publish_verdicts)
        for rejection in output.rejections:
            self._log_rejection(rejection)
        self.durable_ingest.report_late_rejections(output.rejections)
        self.incidents.add_output(output)
        for stream, error in self.engine.remove_failed_streams():
            message = f"stream {stream.name!r} failed, so its snapshot is set aside and it will warm up again"
            self._event_log.log(logging.ERROR, "failed streams", f"{message}: {error!r}", stream=stream.name)
            logger.debug("the failure's traceback", exc_info=error)
            self.incidents.scores.remove_stream(stream.name)
            self.checkpointer.set_aside_snapshot(stream)

    def _replay_journal(self, snapshot_position: int) -> None:
        replayer = EntryReplayer(self.engine)
        message_count = 0
        for position, entry in self.journal.recover_entries(snapshot_position):
            replayer.replay_entry(position, entry)
            if entry.receipt:
                for source in self.inputs:
                    source.restore_receipt(entry.receipt)
            message_count += len(entry.messages)
            self._poll_once([], timeout_seconds=0)
            while self.engine.is_backlog_full:
                self._poll_once([], timeout_seconds=TICK_SECONDS)
        if self.journal.size_bytes:
            logger.info("replayed %d messages from the journal", message_count)
            self.checkpointer.request_round()

    def _resume_aggregators(self, wall_time: float) -> None:
        self.engine.resume_aggregators(wall_time)
        self.durable_ingest.outage_end_time = wall_time
        self._last_tick_wall_time = wall_time

    def _is_journal_full(self) -> bool:
        return self.journal.is_full(self.settings.state.max_journal_mb << 20)

    def _log_rejection(self, rejection: RejectedInputError) -> None:
        reason = rejection.reason
        self.last_rejections[reason] = str(rejection)
        self._rejection_log.log(logging.WARNING, reason, f"refused ({reason}): {rejection}", reason=reason)

    def _close_inputs(self, inputs: list[Input]) -> None:
        self.inputs = [source for source in self.inputs if source not in inputs]
        for source in inputs:
            source.close()

    def is_overloaded(self) -> bool:
        return self._is_output_full() or self.engine.is_backlog_full

    def _is_output_full(self) -> bool:
        return len(self.publisher.unsent_messages) > MAX_UNSENT_MESSAGES

    def _decode_messages(self, source: Input, messages: list[Message]) -> None:
        if source.is_durable:
            self.durable_ingest.process_input_messages(source, messages)
            return
        self.engine.now = time.time()
        mapper = create_field_mapper(self.settings.mapping)
        source.decoder.decode(messages, self.engine, mapper, self.engine.now, self.engine.get_stream_fields)

    def _poll_once(self, inputs: list[Input], timeout_seconds: float) -> None:
        """Wait up to timeout_seconds for messages or tasks, and process a bounded amount of them."""
        is_output_full = self._is_output_full()
        accepts_durable = not is_output_full and not self._is_journal_full()
        readable_inputs = [
            source
            for source in inputs
            if (accepts_durable if source.is_durable else not is_output_full)
            and self._backpressure.admits(source)
        ]
        if self.engine.has_runnable_streams or (
            accepts_durable and self.durable_ingest.has_queued_messages(inputs)
        ):
            timeout_seconds = 0
        wakeup_fd = self.tasks.wakeup_reader.fileno()
        poll_items: list[tuple[Any, int]] = [(source.poll_target, zmq.POLLIN) for source in readable_inputs]
        poll_items += self.durable_ingest.get_poll_items(inputs)
        poll_items.append((wakeup_fd, zmq.POLLIN))
        if self.publisher.unsent_messages:
            poll_items.append((self.publisher.socket, zmq.POLLOUT))
        start_time = time.perf_counter()
        ready: dict[Any, int] = dict(zmq.zmq_poll(poll_items, max(math.ceil(1000 * timeout_seconds), 0)))
        if readable_inputs:  # waiting under backpressure is not idle time
            self.idle_seconds += time.perf_counter() - start_time

        max_message_bytes = self.settings.limits.message_mb << 20
        for source in readable_inputs:
            if source.poll_target in ready:
                messages = source.receive_messages(max_message_bytes, self.engine.reject_input)
                with self._backpressure.attribute_growth(source):
                    self._decode_messages(source, messages)
        self.durable_ingest.serve_clients(inputs, ready, can_process=accepts_durable)
        if wakeup_fd in ready:
            self.flush_engine()  # a task may capture a snapshot, which must include every row read so far
            self.tasks.run_tasks()
        self.flush_engine()
        self.publisher.send_queued()
        self.durable_ingest.send_acknowledgements()
        if inputs:
            self.checkpointer.save_new_streams()

    def _run_tick(self) -> None:
        """Do the periodic work, which does not depend on the arrival of messages."""
        self._last_tick_time = time.monotonic()
        notify_systemd("WATCHDOG=1")
        for source in self.inputs:
            source.check_connection()
        wall_time = time.time()
        has_clock_jumped = abs(wall_time - self._last_tick_wall_time) > CLOCK_JUMP_SECONDS
        if has_clock_jumped or self.is_overloaded() or self._is_journal_full():
            self._resume_aggregators(wall_time)
        self._last_tick_wall_time = wall_time
        self._trim_heap_after_burst()
        self._unvisited_streams = self._unvisited_streams or deque(self.engine.streams.values())
        self._due_visit_count = min(len(self._unvisited_streams), MAX_STREAMS_PER_TICK)
        self.incidents.run_tick(self._last_tick_time)
        self.journal.request_commit()
        self.checkpointer.start_round_if_due()
        self._rejection_log.report_omitted()
        self._event_log.report_omitted()

    def _trim_heap_after_burst(self) -> None:
        self._peak_backlog_bytes = max(self._peak_backlog_bytes, self.engine.backlog_bytes)
        if self._peak_backlog_bytes > TRIM_THRESHOLD_BYTES and not self.engine.backlog_bytes:
            self._peak_backlog_bytes = 0
            trim_heap()

    def _visit_streams(self, stream_count: int) -> None:
        """Advance the clocks of the next streams, in round-robin order, to the time of the last tick."""
        if not stream_count:
            return
        self._due_visit_count -= stream_count
        wall_time = self._last_tick_wall_time
        for _ in range(stream_count):
            stream = self._unvisited_streams.popleft()
            if is_silence_over(stream, wall_time):  # a replay of the journal would not end it
                self.checkpointer.save_soon([stream])
            if self.engine.advance_time(stream, self._last_tick_time, wall_time):
                self._expire_stream(stream)
        self.flush_engine()

    def _expire_stream(self, stream: Stream) -> None:
        self._event_log.log(logging.INFO, "expired streams", f"{stream.name!r} expired", stream=stream.name)
        self.flush_engine()
        self.incidents.remove_stream(stream.name)
        self.checkpointer.delete_snapshot(stream)
        self.expired_stream_count += 1
