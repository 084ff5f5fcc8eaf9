"""A producer's connection to one daemon: batching, backpressure and timeouts."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import msgspec
import numpy as np
import zmq

from streamdet.client.channels import ClientPosition
from streamdet.client.link import Link
from streamdet.client.rejections import RejectionCounter
from streamdet.config.schema import Endpoint
from streamdet.errors import ServiceError
from streamdet.ingest.formats.blocks import BatchHeader, encode_block
from streamdet.ingest.formats.protocol import Message
from streamdet.records import Block
from streamdet.transport.monitors import CONNECTION_REFUSED

MAX_BATCH_BYTES = 1 << 16
MAX_BLOCK_BYTES = 1 << 19
BATCH_DELAY_SECONDS = 0.001  # for which a row waits for further rows
MAX_POLL_SECONDS = 0.1
CONNECT_WARNING_SECONDS = 2
MAX_LINGER_SECONDS = 2e6  # libzmq accepts at most 2**31 milliseconds
JSON_BATCH_HEADER = msgspec.json.encode(BatchHeader("json"))


class SendError(ServiceError, ConnectionError):
    """Rows could not be delivered to the daemon at `endpoint`."""

    def __init__(self, endpoint: str, problem: str) -> None:
        super().__init__(f"{endpoint} {problem}")
        self.endpoint = endpoint


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "timestamp"):
        return value.timestamp()
    raise TypeError(f"a row cannot hold a {type(value).__name__}")


class ShardConnection:
    """Thread-safe. Messages are delivered in the order of the calls.

    Whichever thread holds the lock uses the sockets. A background thread does so while no caller does.
    """

    def __init__(
        self,
        settings: Endpoint,
        ack_settings: Endpoint | None,
        timeout_seconds: float,
        rejections: RejectionCounter,
        warn: Callable[[str], object],
    ) -> None:
        self.endpoint = settings.endpoint
        self.record_header_frames: list[bytes] = []  # sent before each batch of records
        self.retries_indefinitely = False  # if true, a timeout only warns, except in `close`
        self._timeout_seconds = timeout_seconds
        self._warn = warn
        self._encode_into = msgspec.json.Encoder(enc_hook=_convert_to_builtin).encode_into
        self._batch = bytearray()  # a JSON array without its closing bracket
        self._link = Link(settings, ack_settings, rejections, warn)
        self._is_closed = False
        self._lock = threading.Lock()
        self._wakeup = threading.Event()
        threading.Thread(target=self._run_in_background, name="streamdet-sender", daemon=True).start()

    def send_record(self, record: dict[str, Any]) -> None:
        """If this raises, the record is not sent."""
        with self._lock:
            self._check_usable()
            batch = self._batch
            previous_size = len(batch)
            try:
                batch += b"," if previous_size else b"["
                self._encode_into(record, batch, -1)
                if len(batch) >= MAX_BATCH_BYTES:
                    self._wait_until(self._link.has_capacity)
            except BaseException:
                del batch[previous_size:]
                raise
            if len(batch) >= MAX_BATCH_BYTES:
                self._flush_batch()
            elif not previous_size:
                self._wakeup.set()

    def send_block(self, block: Block) -> None:
        row_count, field_count = block.rows.shape
        rows_per_message = max(MAX_BLOCK_BYTES // (8 * (field_count + 1)), 1)
        with self._lock:
            for start in range(0, row_count, rows_per_message):
                self._send_message(encode_block(block.slice_rows(slice(start, start + rows_per_message))))

    def send_batch(self, header: BatchHeader, payload: bytes) -> None:
        """Send concatenated messages unchanged, for the daemon to decode."""
        with self._lock:
            self._send_message([msgspec.json.encode(header), payload])

    def flush(self) -> None:
        with self._lock:
            self._check_usable()
            if self._batch:
                self._wait_until(self._link.has_capacity)
            self._flush_batch()

    def get_position(self) -> ClientPosition | None:
        """Return None if delivery is unacknowledged."""
        with self._lock:
            return self._link.get_position()

    def set_position(self, position: ClientPosition) -> None:
        """Continue as the client of an earlier process. No message may be undelivered."""
        with self._lock:
            self._link.set_position(position)

    def wait_until_connected(self) -> None:
        """Wait indefinitely until a daemon accepts messages."""
        warning_time = time.monotonic() + CONNECT_WARNING_SECONDS
        with self._lock:
            while not self._link.is_ready():
                self._check_usable()
                if time.monotonic() >= warning_time:
                    self._warn(f"waiting for a daemon at {self.endpoint}")
                    warning_time = math.inf
                self._link.poll_sockets(MAX_POLL_SECONDS)
                self._link.exchange_messages()

    def wait_until_delivered(self) -> None:
        """Wait until all messages are durable or, without acknowledgements, passed to the kernel."""
        with self._lock:
            self._check_usable()
            self._drain_buffer()
            if not self._link.is_acknowledged:
                self._wait_until_pushed()

    def close(self, *, wait: bool = True) -> None:
        """If wait is true, raise SendError unless all messages are delivered."""
        with self._lock, ExitStack() as stack:
            if self._is_closed:
                return
            self._is_closed = True
            self._wakeup.set()
            self.retries_indefinitely = False
            stack.callback(self._close_sockets, linger_seconds=0)
            if wait:
                self._drain_buffer()
                stack.pop_all()
                linger_seconds = min(max(self._timeout_seconds, 0.1), MAX_LINGER_SECONDS)
                self._close_sockets(linger_seconds if self._link.push.has_sent else 0)

    def _close_sockets(self, linger_seconds: float) -> None:
        start_time = time.monotonic()
        self._link.close(linger_seconds)
        # libzmq does not report that the linger period expired; only the elapsed time shows it.
        if linger_seconds and time.monotonic() - start_time >= 0.98 * linger_seconds:
            raise self._create_timeout_error(linger_seconds)

    def _check_usable(self) -> None:
        if self._is_closed:
            raise ValueError("the Sender is closed")
        if self._link.push.monitor.is_refused:
            raise SendError(self.endpoint, CONNECTION_REFUSED)

    def _send_message(self, frames: Message) -> None:
        self._check_usable()
        self._wait_until(self._link.has_capacity)
        self._seal_batch()
        self._link.buffer.append_message(frames)
        self._link.exchange_messages()
        if self._link.is_blocked():
            self._wakeup.set()

    def _seal_batch(self) -> None:
        if self._batch:
            self._link.buffer.append_message([*self.record_header_frames, bytes(self._batch) + b"]"])
            self._batch.clear()

    def _flush_batch(self) -> None:
        self._seal_batch()
        self._link.exchange_messages()

    def _drain_buffer(self) -> None:
        self._flush_batch()
        self._link.expedite_reply()
        self._wait_until(self._link.is_drained)

    def _wait_until_pushed(self) -> None:
        """Send an empty batch and track it: libzmq releases it only after all earlier messages."""
        socket = self._link.push.socket
        self._wait_until(lambda: bool(socket.poll(0, zmq.POLLOUT)))
        socket.send(JSON_BATCH_HEADER, zmq.SNDMORE)
        tracker = socket.send(zmq.Frame(b"\n", track=True, copy=False), copy=False, track=True)
        self._wait_until(lambda: tracker is None or tracker.done)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Exchange messages until condition holds. The timeout starts again whenever there is progress."""
        timeout_seconds = self._timeout_seconds
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            if self._link.push.monitor.is_refused:
                raise SendError(self.endpoint, CONNECTION_REFUSED)
            remaining_seconds = deadline - time.monotonic()
            self._link.poll_sockets(min(max(remaining_seconds, BATCH_DELAY_SECONDS), MAX_POLL_SECONDS))
            if self._link.exchange_messages():
                deadline = time.monotonic() + timeout_seconds
            elif remaining_seconds <= 0 and not condition():
                error = self._create_timeout_error(timeout_seconds)
                if not self.retries_indefinitely:
                    raise error
                self._warn(f"waiting, since {error}")
                deadline = math.inf

    def _create_timeout_error(self, timeout_seconds: float) -> SendError:
        cause = self._link.describe_stall()
        return SendError(self.endpoint, f"took no rows for {timeout_seconds:g} s; {cause}")

    def _run_in_background(self) -> None:
        """Send each batch after BATCH_DELAY_SECONDS. In between, poll the sockets with a backoff."""
        poll_seconds = BATCH_DELAY_SECONDS
        while True:
            if self._wakeup.wait(poll_seconds):
                time.sleep(BATCH_DELAY_SECONDS)
            with self._lock:
                if self._is_closed:
                    return
                has_new_message = self._wakeup.is_set()
                self._wakeup.clear()
                if self._link.has_capacity():
                    self._seal_batch()
                self._link.exchange_messages()
                self._link.request_reply_if_due()
                is_blocked = self._link.is_blocked()
            if not is_blocked:
                poll_seconds = MAX_POLL_SECONDS
            elif has_new_message:
                poll_seconds = BATCH_DELAY_SECONDS
            else:
                poll_seconds = min(2 * poll_seconds, MAX_POLL_SECONDS)
