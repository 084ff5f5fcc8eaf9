"""The ROUTER socket beside a PULL input. streamdet.transport.delivery describes its protocol."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import msgspec
import zmq

from streamdet.config.schema import Endpoint
from streamdet.daemon.inputs.base import (
    HARD_LIMIT_FACTOR,
    MAX_FRAME_COUNT,
    MAX_READ_BYTES,
    MAX_READ_MESSAGES,
    MESSAGE_OVERHEAD_BYTES,
    InputResources,
    Message,
    RejectInput,
    get_frame_content,
)
from streamdet.daemon.journal import Journal
from streamdet.errors import ServiceError
from streamdet.records import RejectedInputError
from streamdet.transport.delivery import Progress, Reply, Request
from streamdet.transport.sockets import bind_or_connect, create_socket

# Reading continues while the engine is overloaded, so that requests are answered, up to this size.
MAX_QUEUED_BYTES = 256 << 20
MAX_SOCKET_QUEUE_LENGTH = 100  # for each connection
LINGER_MS = 500  # for the last acknowledgements at a stop

_decode_request = msgspec.json.Decoder(Request).decode


class QueuedMessage(NamedTuple):
    request: Request
    frames: Message
    size_bytes: int
    routing_id: bytes


class AckEndpoint:
    """Queues each client's messages separately, so that a bulk transfer does not delay other clients."""

    def __init__(self, settings: Endpoint, resources: InputResources) -> None:
        self._hard_limit_bytes = HARD_LIMIT_FACTOR * resources.max_message_bytes
        self.socket = create_socket(
            resources.context,
            zmq.ROUTER,
            settings,
            resources.authenticator,
            rcvhwm=MAX_SOCKET_QUEUE_LENGTH,
            maxmsgsize=self._hard_limit_bytes,
            linger=LINGER_MS,
        )
        try:
            self.endpoint = bind_or_connect(self.socket, settings)
        except ServiceError:
            self.socket.close()
            raise
        self.max_message_bytes = resources.max_message_bytes
        self.queues: dict[str, deque[QueuedMessage]] = {}  # by client, in round-robin order; none is empty
        self.journal: Journal | None = None  # None while the daemon is starting
        self._queued_bytes = 0

    def set_max_message_bytes(self, max_message_bytes: int) -> None:
        self.max_message_bytes = min(max_message_bytes, self._hard_limit_bytes)

    def has_capacity(self) -> bool:
        return self._queued_bytes < MAX_QUEUED_BYTES

    def receive_requests(self, reject_input: RejectInput) -> None:
        """Queue a bounded number of messages, and answer the requests for a reply."""
        size_limit = min(self._queued_bytes + MAX_READ_BYTES, MAX_QUEUED_BYTES)
        for _ in range(MAX_READ_MESSAGES):
            if self._queued_bytes >= size_limit:
                return
            try:
                routing_id, header, *frames = self.socket.recv_multipart(zmq.DONTWAIT, copy=False)
                request = _decode_request(header.bytes)
            except zmq.Again:
                return
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                reject_input(RejectedInputError("malformed", f"request header at ack_endpoint: {error}"))
            else:
                self._handle_request(request, frames, routing_id.bytes)

    def take_messages(
        self, admits_client: Callable[[str], bool]
    ) -> Iterator[tuple[str, list[QueuedMessage]]]:
        """Yield clients with their next messages, in round-robin order and up to MAX_READ_BYTES in total."""
        client_budget = MAX_READ_BYTES // max(len(self.queues), 1)
        final_size = self._queued_bytes - MAX_READ_BYTES
        for _ in range(len(self.queues)):
            client_id = next(iter(self.queues))
            queue = self.queues.pop(client_id)
            if not admits_client(client_id):
                self.queues[client_id] = queue
                continue
            messages = []
            client_final_size = self._queued_bytes - client_budget
            while queue and self._queued_bytes >= client_final_size:
                messages.append(queue.popleft())
                self._queued_bytes -= _get_memory_bytes(messages[-1])
            if queue:
                self.queues[client_id] = queue
            yield client_id, messages
            if self._queued_bytes <= final_size:
                return

    def create_reply_sender(self, routing_id: bytes) -> Callable[[Progress], None]:
        return partial(self._send_reply, routing_id)

    def close(self) -> None:
        self.socket.close()

    def _handle_request(self, request: Request, frames: list[zmq.Frame], routing_id: bytes) -> None:
        client = self.journal.clients.get(request.client) if self.journal else None
        if client:
            client.send_reply = self.create_reply_sender(routing_id)
        if not request.offset:
            if self.journal is None:
                self._send_reply(routing_id, None)
                return
            self._send_reply(routing_id, client.durable if client else Progress())
            if request.client not in self.queues:
                if client and client.applied is not client.durable:
                    self.journal.request_commit()
                return
        size_bytes = request.omitted_bytes or sum(map(len, frames))
        contents: Message = []
        if size_bytes <= self.max_message_bytes and not request.omitted_bytes:
            for frame in frames[: MAX_FRAME_COUNT + 1]:
                contents.append(get_frame_content(frame, contents[-1]) if contents else frame.bytes)
        message = QueuedMessage(request, contents, size_bytes, routing_id)
        self.queues.setdefault(request.client, deque()).append(message)
        self._queued_bytes += _get_memory_bytes(message)

    def _send_reply(self, routing_id: bytes, durable: Progress | None) -> None:
        """A ROUTER drops the reply if the client has disconnected or does not read."""
        if not self.socket.closed:
            reply = Reply(durable, self.max_message_bytes, self.journal.error if self.journal else None)
            with suppress(zmq.Again):
                self.socket.send_multipart([routing_id, msgspec.json.encode(reply)], zmq.DONTWAIT)


def _get_memory_bytes(message: QueuedMessage) -> int:
    return MESSAGE_OVERHEAD_BYTES + (message.size_bytes if message.frames else 0)


@contextmanager
def answer_while_starting(endpoints: list[AckEndpoint]) -> Iterator[None]:
    """Tell clients from another thread that the daemon is starting, so that they do not time out."""
    is_started = threading.Event()

    def answer_requests() -> None:
        while not is_started.wait(0.02):
            for endpoint in endpoints:
                endpoint.receive_requests(reject_input=lambda _: None)

    thread = threading.Thread(target=answer_requests, name="starting", daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_started.set()
        thread.join()
