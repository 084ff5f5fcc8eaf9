"""Receives the messages of a daemon's output."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec
import zmq

from streamdet.config.schema import Endpoint
from streamdet.errors import ServiceError
from streamdet.transport.monitors import CONNECTION_REFUSED, HandshakeMonitor
from streamdet.transport.sockets import bind_or_connect, create_socket

REQUIRED_KEYS = {"run", "seq", "stream", "time", "causes"}


def receive_messages(settings: Endpoint, *, pull: bool = False) -> Iterator[dict[str, Any]]:
    """Yield every message indefinitely, from a PUB output or, if pull is true, from a PUSH output."""
    with (
        zmq.Context() as context,
        create_socket(context, zmq.PULL if pull else zmq.SUB, settings) as socket,
        closing(HandshakeMonitor(socket)) as monitor,
    ):
        if not pull:
            socket.subscribe("")
        bind_or_connect(socket, settings)
        while True:
            ready = dict(zmq.zmq_poll([(socket, zmq.POLLIN), (monitor.event_socket, zmq.POLLIN)]))
            if monitor.event_socket in ready:
                monitor.update_state()
            if monitor.is_refused:
                raise ServiceError(f"{settings.endpoint} {CONNECTION_REFUSED}")
            if socket in ready:
                yield _decode_message(socket.recv_multipart()[-1], settings.endpoint)


def _decode_message(body: bytes, endpoint: str) -> dict[str, Any]:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        message: dict[str, Any] = msgspec.json.decode(body, type=dict)
        if message.keys() >= REQUIRED_KEYS:
            return message
    raise ServiceError(f"received a message from {endpoint} that is not streamdet's output")
