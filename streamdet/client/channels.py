"""The two sockets by which a producer's messages reach a daemon. Nothing here blocks."""

import secrets
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec
import zmq

from streamdet.client.rejections import RejectionCounter
from streamdet.config.schema import Endpoint
from streamdet.ingest.formats.protocol import Message
from streamdet.transport.delivery import Progress, Reply, Request
from streamdet.transport.monitors import HandshakeMonitor
from streamdet.transport.sockets import Context, bind_or_connect, create_socket

MAX_BUFFER_BYTES = 16 << 20
MESSAGE_OVERHEAD_BYTES = 200  # of the Python objects that hold one message
MAX_PUSH_QUEUE_LENGTH = 200

_decode_reply = msgspec.json.Decoder(Reply).decode


class ClientPosition(NamedTuple):
    client_id: str
    offset: int  # of the last acknowledged message


class MessageBuffer:
    """The messages that are not yet delivered, in order."""

    def __init__(self) -> None:
        self.messages: deque[Message] = deque()
        self.removed_count = 0  # messages[0] has the offset removed_count + 1
        self._size_bytes = 0

    def has_capacity(self) -> bool:
        return self._size_bytes < MAX_BUFFER_BYTES

    def append_message(self, frames: Message) -> None:
        self.messages.append(frames)
        self._size_bytes += MESSAGE_OVERHEAD_BYTES + sum(map(len, frames))

    def remove_oldest(self) -> None:
        self._size_bytes -= MESSAGE_OVERHEAD_BYTES + sum(map(len, self.messages.popleft()))
        self.removed_count += 1


class Channel:
    def __init__(self, context: Context, socket_type: int, settings: Endpoint, **options: int) -> None:
        self.endpoint = settings.endpoint
        self.socket = create_socket(context, socket_type, settings, authenticator=None, **options)
        self.monitor = HandshakeMonitor(self.socket)
        bind_or_connect(self.socket, settings)

    def close(self, linger_seconds: float = 0.0) -> None:
        self.monitor.close()
        self.socket.close(linger=int(1000 * linger_seconds))


class PushChannel(Channel):
    """Unacknowledged: a message leaves the buffer as soon as ZeroMQ has queued it."""

    def __init__(self, context: Context, settings: Endpoint) -> None:
        super().__init__(context, zmq.PUSH, settings, sndhwm=MAX_PUSH_QUEUE_LENGTH)
        self.has_sent = False

    def send_buffered(self, buffer: MessageBuffer) -> None:
        with suppress(zmq.Again):
            while buffer.messages and self.monitor.is_connected:
                self.socket.send_multipart(buffer.messages[0], zmq.DONTWAIT)
                buffer.remove_oldest()
                self.has_sent = True


class AcknowledgedChannel(Channel):
    """A message leaves the buffer when the daemon reports that it is durable."""

    def __init__(self, context: Context, settings: Endpoint, rejections: RejectionCounter) -> None:
        # The buffer bounds the socket's queue. Fast retries reveal quickly that nothing listens.
        super().__init__(context, zmq.DEALER, settings, sndhwm=0, reconnect_ivl=10, reconnect_ivl_max=250)
        self.client_id = secrets.token_hex(16)
        self.reply: Reply | None = None  # the latest
        self.is_ready = False  # whether the daemon has reported its progress on the current connection
        self._rejections = rejections
        self.progress = Progress()
        self._sent_offset = 0

    def exchange_messages(self, buffer: MessageBuffer) -> bool:
        """Process replies, and send what is due. Return whether the daemon replied that it is busy."""
        if self.monitor.update_state():
            self._sent_offset = buffer.removed_count  # whatever was in transit may be lost
            self.is_ready = False
            self.request_reply()
        is_busy = False
        while self.socket.poll(0):
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # another service may own the port
                self.reply = _decode_reply(self.socket.recv_multipart()[0])
                self.is_ready = self.reply.durable is not None
                is_busy = self.reply.durable is None or not self.reply.durable.is_final
                if self.reply.durable:
                    self._apply_progress(self.reply.durable, buffer)
        self.is_ready &= self.monitor.is_connected
        if self.is_ready and self.reply:
            self._send_new_messages(buffer, self.reply.max_message_bytes)
        return is_busy

    def set_position(self, position: ClientPosition, buffer: MessageBuffer) -> None:
        self.client_id = position.client_id
        self._sent_offset = position.offset
        buffer.removed_count = position.offset

    def request_reply(self) -> None:
        """Ask for the daemon's progress. This also makes it commit the earlier messages without delay."""
        if self.monitor.is_connected:
            with suppress(zmq.Again):
                self.socket.send(msgspec.json.encode(Request(self.client_id)), zmq.DONTWAIT)

    def _apply_progress(self, progress: Progress, buffer: MessageBuffer) -> None:
        for reason, summary in progress.rejections.items():
            previous = self.progress.rejections.get(reason)
            if (new_row_count := summary.rows - (previous.rows if previous else 0)) > 0:
                self._rejections.add_rejection(reason, new_row_count, summary.message)
        self.progress = progress
        while buffer.messages and buffer.removed_count < progress.offset:
            buffer.remove_oldest()
        self._sent_offset = max(self._sent_offset, buffer.removed_count)

    def _send_new_messages(self, buffer: MessageBuffer, max_message_bytes: int) -> None:
        unsent_count = buffer.removed_count + len(buffer.messages) - self._sent_offset
        newest_first = list(islice(reversed(buffer.messages), unsent_count))
        with suppress(zmq.Again):
            for frames in reversed(newest_first):
                request = Request(self.client_id, self._sent_offset + 1, acknowledged=buffer.removed_count)
                if (size_bytes := sum(map(len, frames))) > max_message_bytes:
                    # libzmq might close the connection on it, and it would then be resent forever.
                    request.omitted_bytes = size_bytes
                    frames = []
                self.socket.send_multipart([msgspec.json.encode(request), *frames], zmq.DONTWAIT)
                self._sent_offset += 1
