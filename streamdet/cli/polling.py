"""`streamdet send --prometheus`: sends the history, then each new step."""

import hashlib
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import msgspec

from streamdet.atomic_write import write_atomically
from streamdet.cli.formatting import print_message, print_warning
from streamdet.cli.send import ChunkSender
from streamdet.client.channels import ClientPosition
from streamdet.client.prometheus import PrometheusReader
from streamdet.client.prometheus_api import ServerUnavailableError
from streamdet.errors import SettingsError
from streamdet.ingest.files import Chunk

MAX_POLL_INTERVAL_SECONDS = 5.0
MAX_CHUNK_MESSAGES = 1 << 32


class PendingChunk(msgspec.Struct):
    """Steps that are being sent. If they are resent from the same positions, repeats are dropped."""

    first_step: int
    next_step: int
    positions: list[ClientPosition | None]  # of each shard's connection, before the chunk


class PollCheckpoint:
    """The next step to send or the pending chunk, stored so that a restart repeats and skips nothing."""

    def __init__(self, state_directory: Path, source_key: object, endpoint: str) -> None:
        digest = hashlib.sha256(repr((source_key, endpoint)).encode()).hexdigest()
        self.path = state_directory / "polled" / digest[:16]
        state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.parent.mkdir(exist_ok=True)

    def read_state(self) -> int | PendingChunk | None:
        try:
            state: int | PendingChunk = msgspec.json.decode(self.path.read_bytes(), type=int | PendingChunk)
        except FileNotFoundError, ValueError, msgspec.DecodeError:
            return None
        return state

    def write_state(self, state: int | PendingChunk) -> None:
        write_atomically(self.path, msgspec.json.encode(state))


class Poller:
    def __init__(
        self, reader: PrometheusReader, chunk_sender: ChunkSender, checkpoint: PollCheckpoint
    ) -> None:
        self._reader = reader
        self._chunk_sender = chunk_sender
        self._checkpoint = checkpoint
        state = checkpoint.read_state()
        self._pending = state if isinstance(state, PendingChunk) else None
        self._next_step = state.first_step if isinstance(state, PendingChunk) else state
        self._has_caught_up = False
        self._last_error_message: str | None = None

    def run_forever(self) -> NoReturn:
        """Poll until SIGINT or SIGTERM. An invalid query is fatal only until the history has been sent."""
        _set_stop_handler(_exit_process)
        self._chunk_sender.retry_indefinitely()
        if self._next_step is not None:
            self._reader.is_strict = False
            print_message(
                f"resuming from the checkpoint; delete {self._checkpoint.path} to send the history again"
            )
        while True:
            try:
                self._send_new_steps()
            except (ServerUnavailableError, SettingsError) as error:
                if self._reader.is_strict and isinstance(error, SettingsError):
                    raise
                if str(error) != self._last_error_message:
                    print_warning(f"{error}; retrying")
                self._last_error_message = str(error)
            else:
                self._report_success()
            for warning in self._reader.diagnostics.format_warnings():
                print_warning(warning)
            self._reader.diagnostics.skipped.clear()
            self._reader.diagnostics.examples.clear()
            time.sleep(min(self._reader.step_seconds, MAX_POLL_INTERVAL_SECONDS))

    def _send_new_steps(self) -> None:
        if self._pending:
            self._resend_pending_chunk(self._pending)
            self._pending = None
        available_steps = self._reader.get_available_steps()
        if self._next_step is None:
            self._next_step = available_steps.start
        for next_step, chunk in self._reader.read_chunks(range(self._next_step, available_steps.stop)):
            self._send_chunk(chunk, self._next_step, next_step)
            self._next_step = next_step
        self._reader.is_strict = False

    def _send_chunk(self, chunk: Chunk, first_step: int, next_step: int) -> None:
        sender = self._chunk_sender.sender
        for connection in sender.connections:
            connection.wait_until_connected()
        with _defer_stop_signals():
            positions = [connection.get_position() for connection in sender.connections]
            self._checkpoint.write_state(PendingChunk(first_step, next_step, positions))
            self._chunk_sender.send_chunk(chunk)
            sender.wait_until_delivered()
            self._checkpoint.write_state(next_step)

    def _resend_pending_chunk(self, pending: PendingChunk) -> None:
        """Repeat the chunk that the previous process was sending when it was killed."""
        sender = self._chunk_sender.sender
        steps = range(pending.first_step, pending.next_step)
        chunks = list(self._reader.read_chunks(steps, range_length=len(steps)))
        for connection, position in zip(sender.connections, pending.positions, strict=False):
            if position:
                connection.set_position(position)
        for _, chunk in chunks:
            self._chunk_sender.send_chunk(chunk)
        sender.wait_until_delivered()
        # If Prometheus returned fewer series this time, the next offsets have been used already.
        for connection in sender.connections:
            if position := connection.get_position():
                connection.set_position(position._replace(offset=position.offset + MAX_CHUNK_MESSAGES))
        self._checkpoint.write_state(pending.next_step)
        self._next_step = pending.next_step

    def _report_success(self) -> None:
        if not self._has_caught_up:
            print_message(f"sent {self._chunk_sender.format_summary()} so far; polling {self._reader.path}")
        elif self._last_error_message:
            print_message("caught up")
        self._has_caught_up = True
        self._last_error_message = None


def _set_stop_handler(handler: Callable[..., None]) -> None:
    signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGTERM, handler)


def _exit_process(*_: object) -> NoReturn:
    raise SystemExit(0)


@contextmanager
def _defer_stop_signals() -> Iterator[None]:
    """Defer the first SIGINT or SIGTERM until the block ends. A second one exits immediately."""
    is_stop_requested = False

    def request_stop(*_: object) -> None:
        nonlocal is_stop_requested
        is_stop_requested = True
        _set_stop_handler(_exit_process)

    _set_stop_handler(request_stop)
    try:
        yield
    finally:
        _set_stop_handler(_exit_process)
    if is_stop_requested:
        _exit_process()
