"""The messages that are in no snapshot yet, and each client's progress. Writes are committed in groups."""

import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct

from streamdet.daemon.task_queue import TaskQueue
from streamdet.errors import ServiceError
from streamdet.logger import LogThrottle
from streamdet.storage.write_ahead_log import Record, WriteAheadLog
from streamdet.transport.delivery import Progress

COMMIT_THRESHOLD_BYTES = 2 << 20  # a commit starts at this size; otherwise the worker's tick starts it
MAX_UNWRITTEN_BYTES = 64 << 20
ENTRY_OVERHEAD_BYTES = 500
# Forgetting a client matters only if it has not yet received the acknowledgement of a durable message.
MAX_CLIENTS = 100_000
# A receipt outlives its entry, because a broker redelivers a message until an acknowledgement reaches it.
# This holds those of the 10,000 messages that a broker may have in flight, for several inputs.
MAX_RECEIPT_BYTES = 1 << 20


class JournalEntry(Struct):
    """All that is needed to decode the messages again with the same result."""

    decoder_settings: bytes  # JSON of the input's settings
    messages: list[list[bytes]]
    arrival_time: float
    outage_end_time: float = 0.0  # the producer's messages may have been lost until this time
    client_id: str | None = None
    progress: Progress | None = None  # of that client, including these messages
    receipt: bytes = b""  # see `Input.get_receipt`
    parsed_lines: list[bytes] = []  # each a `ParsedLines`, in place of the messages that held log lines


@dataclass(slots=True)
class ClientState:
    applied: Progress = field(default_factory=Progress)  # passed to the engine
    durable: Progress = field(default_factory=Progress)
    start_time: float = 0.0  # of its first message; 0 if that was before the daemon started
    send_reply: Callable[[Progress], None] | None = None  # over its latest connection


class Checkpoint(Struct):
    """What remains of the entries up to `position` once they are deleted."""

    position: int
    clients: dict[str, Progress]
    receipts: list[bytes]  # oldest first


class Journal:
    """Only the worker's loop calls its methods. One thread does all the writing."""

    def __init__(self, state_directory: Path, tasks: TaskQueue) -> None:
        self.position = 0  # of the last entry
        self.clients = OrderedDict[str, ClientState]()  # least recently active first
        self.error: str | None = None  # of the latest write
        self.failure_count = 0
        self._log = WriteAheadLog(state_directory)
        self._tasks = tasks
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="journal")
        self._log_throttle = LogThrottle(max_lines_per_minute=1)
        self._free_bytes = math.inf
        self._unwritten_entries: deque[tuple[int, JournalEntry]] = deque()  # only the writer removes any
        self._callbacks: deque[tuple[int, int, Callable[[], None]]] = deque()  # position, size and callback
        self._unwritten_bytes = 0
        self._receipts: deque[bytes] = deque()
        self._receipt_bytes = 0
        self._durable_position = 0
        self._is_commit_requested = False
        self._commit: Future[None] = Future()
        self._commit.set_result(None)
        self._commit_position = 0

    @property
    def size_bytes(self) -> int:
        return self._log.size_bytes

    def get_size_limit(self, max_bytes: int) -> float:
        """Leave half of the available disk space to the snapshots, which let the journal shrink."""
        return min(max_bytes, (self.size_bytes + self._free_bytes) / 2)

    def is_full(self, max_bytes: int) -> bool:
        return self.size_bytes > self.get_size_limit(max_bytes) or self._unwritten_bytes > MAX_UNWRITTEN_BYTES

    def recover_entries(self, snapshot_position: int) -> Iterator[tuple[int, JournalEntry]]:
        """Yield the entries after the checkpoint with their positions, and restore the clients' progress.

        The checkpoint's receipts come first, as entries with no messages.

        snapshot_position is the highest of any snapshot. It exceeds the log's if `reshard` brought the
        snapshot from another directory, and new entries must still come after it.
        """
        try:
            if checkpoint_record := self._log.read_checkpoint():
                checkpoint = msgspec.msgpack.decode(checkpoint_record.data, type=Checkpoint)
                self.position = checkpoint.position
                for client_id, progress in checkpoint.clients.items():
                    self._restore_client(client_id, progress)
                for receipt in checkpoint.receipts:
                    self._keep_receipt(receipt)
                    yield self.position, JournalEntry(b"{}", messages=[], arrival_time=0.0, receipt=receipt)
            for record in self._log.read_records(after_position=self.position):
                entry = msgspec.msgpack.decode(record.data, type=JournalEntry)
                if entry.client_id and entry.progress:
                    self._restore_client(entry.client_id, entry.progress)
                self._keep_receipt(entry.receipt)
                self.position = record.position
                yield record.position, entry
        except (OSError, msgspec.DecodeError) as error:
            raise ServiceError(f"cannot read the journal in {self._log.directory}: {error}") from None
        self.position = max(self.position, snapshot_position)
        self._commit_position = self.position

    def register_client(self, client_id: str) -> ClientState:
        """Return the client's state, created if necessary, and mark it as the most recently active."""
        if client_id not in self.clients:
            self.clients[client_id] = ClientState(start_time=time.time())
            if len(self.clients) > MAX_CLIENTS:
                self.clients.popitem(last=False)
        self.clients.move_to_end(client_id)
        return self.clients[client_id]

    def append_entry(self, entry: JournalEntry, on_durable: Callable[[], None]) -> None:
        """on_durable is called on the loop, in the order of the entries."""
        size = ENTRY_OVERHEAD_BYTES + sum(len(frame) for frames in entry.messages for frame in frames)
        size += sum(map(len, entry.parsed_lines))
        self._keep_receipt(entry.receipt)
        self.position += 1
        self._unwritten_entries.append((self.position, entry))
        self._callbacks.append((self.position, size, on_durable))
        self._unwritten_bytes += size
        if self._unwritten_bytes >= COMMIT_THRESHOLD_BYTES:
            self.request_commit()

    def request_commit(self) -> None:
        """Start a commit now, or after the one in progress."""
        self._is_commit_requested = not self._commit.done()
        if not self._is_commit_requested:
            self.start_commit()

    def start_commit(self) -> Future[None]:
        """Return a future that completes when all entries so far are durable, or raises OSError."""
        if self.position > self._commit_position or (self.error and self._commit.done()):
            self._commit_position = self.position
            self._commit = self._writer.submit(self._write_entries)
            self._commit.add_done_callback(lambda _: self._tasks.post(self._finish_commit))
        return self._commit

    def commit_and_wait(self) -> None:
        """Block until the entries are durable, and call their callbacks. A failure is only logged."""
        self.start_commit().exception()
        self._run_callbacks()

    def capture_checkpoint(self) -> Checkpoint | None:
        """Return None if there is nothing to delete."""
        if not self.size_bytes and not self._callbacks:
            return None
        clients = {client_id: client.applied for client_id, client in self.clients.items()}
        return Checkpoint(self.position, clients, list(self._receipts))

    def write_checkpoint(self, checkpoint: Checkpoint) -> Future[None]:
        """Delete the entries up to checkpoint.position, which every snapshot must already include."""
        return self._writer.submit(self._write_checkpoint, checkpoint)

    def close(self) -> None:
        self._writer.shutdown()
        self._log.close()

    def _keep_receipt(self, receipt: bytes) -> None:
        if receipt:
            self._receipts.append(receipt)
            self._receipt_bytes += len(receipt)
        while self._receipt_bytes > MAX_RECEIPT_BYTES:
            self._receipt_bytes -= len(self._receipts.popleft())

    def _restore_client(self, client_id: str, progress: Progress) -> None:
        progress = msgspec.structs.replace(progress, is_final=True)  # its backlogs are no longer tracked
        client = self.register_client(client_id)
        client.applied = progress
        client.durable = progress
        client.start_time = 0.0

    def _finish_commit(self) -> None:
        self._run_callbacks()
        if self._is_commit_requested and not self.error:
            self.request_commit()

    def _run_callbacks(self) -> None:
        while self._callbacks and self._callbacks[0][0] <= self._durable_position:
            _, size, on_durable = self._callbacks.popleft()
            self._unwritten_bytes -= size
            on_durable()

    def _write_entries(self) -> None:
        """Run on the writer thread. After a failure, the entries remain queued for the next commit."""
        if not (entries := self._unwritten_entries.copy()):
            return
        try:
            self._log.append_records(
                Record(position, msgspec.msgpack.encode(entry)) for position, entry in entries
            )
        except OSError as error:
            self.error = self._report_failure(error)
            raise
        for _ in entries:
            self._unwritten_entries.popleft()
        self._durable_position = entries[-1][0]
        self.error = None
        self._free_bytes = self._log.get_free_bytes()

    def _write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Run on the writer thread. After a failure, the entries remain until the next checkpoint."""
        try:
            self._write_entries()
            self._log.write_checkpoint(Record(checkpoint.position, msgspec.msgpack.encode(checkpoint)))
            self._free_bytes = self._log.get_free_bytes()
        except OSError as error:
            self._report_failure(error)

    def _report_failure(self, error: OSError) -> str:
        message = f"cannot write the journal in {self._log.directory}: {error.strerror}"
        self.failure_count += 1
        self._log_throttle.log(logging.ERROR, "failed journal writes", message)
        return message
