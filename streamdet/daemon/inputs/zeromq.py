"""A ZeroMQ input socket, with bounded reads, a message size limit and reconnection."""

import time

import zmq

from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs.base import (
    HARD_LIMIT_FACTOR,
    Input,
    InputResources,
    Message,
    RejectInput,
    create_size_rejection,
)
from streamdet.daemon.inputs.receiving import receive_queued_messages
from streamdet.errors import ServiceError
from streamdet.transport.monitors import HEARTBEAT_TIMEOUT_SECONDS, HeartbeatMonitor, SocketMonitor
from streamdet.transport.sockets import bind_or_connect, create_socket, reconnect_socket

SOCKET_TYPES = {"pull": zmq.PULL, "sub": zmq.SUB, "tcp": zmq.STREAM}


class ZmqInput(Input):
    def __init__(self, settings: InputSettings, resources: InputResources) -> None:
        super().__init__(settings)
        self._socket = create_socket(
            resources.context,
            SOCKET_TYPES[settings.socket],
            settings,
            resources.authenticator,
            rcvhwm=settings.queue,
            maxmsgsize=HARD_LIMIT_FACTOR * resources.max_message_bytes,
        )
        self.poll_target = self._socket
        if settings.socket == "sub":
            for topic in settings.topics or [""]:
                self._socket.subscribe(topic)
        self._monitor = SocketMonitor(self._socket, zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED)
        self._heartbeat: HeartbeatMonitor | None = None
        self._is_connection_lost = False  # and libzmq has not tried to reconnect since
        self._last_receive_time = 0.0
        try:
            self.endpoint = bind_or_connect(self._socket, settings)
            if settings.socket == "sub" and not settings.bind:
                self._heartbeat = HeartbeatMonitor(resources.context, settings, resources.authenticator)
        except ServiceError:
            self.close()
            raise

    def receive_messages(self, max_message_bytes: int, reject_input: RejectInput) -> list[Message]:
        messages, oversize_bytes = receive_queued_messages(self._socket, max_message_bytes)
        if oversize_bytes:
            self.message_count += 1
            reject_input(create_size_rejection(oversize_bytes, max_message_bytes))
        self.message_count += len(messages)
        self._last_receive_time = time.monotonic()
        return messages

    def check_connection(self) -> None:
        """Reconnect where libzmq does not: after an oversize frame, or after a heartbeat timeout.

        A loss is acted on one call after it is seen, so that libzmq can report its own retry first.
        """
        should_reconnect = self._is_connection_lost
        is_idle = time.monotonic() > self._last_receive_time + HEARTBEAT_TIMEOUT_SECONDS / 2
        if self._heartbeat and self._heartbeat.poll_disconnect() and is_idle:
            self._is_connection_lost = True
        for event in self._monitor.read_events():
            self._is_connection_lost = event == zmq.EVENT_DISCONNECTED
            self.disconnect_count += self._is_connection_lost
            should_reconnect = False
        if should_reconnect and not self.settings.bind and not self._socket.poll(0):
            self._is_connection_lost = False
            reconnect_socket(self._socket, self.settings.endpoint)
            if self._heartbeat:
                self._heartbeat.reconnect()

    def stop_listening(self) -> bool:
        # Unbinding keeps the messages that are queued, but disconnecting discards them.
        if self.settings.bind:
            self._socket.unbind(self.endpoint)
        return self.settings.bind

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.close()
        self._monitor.close()
        self._socket.close()
