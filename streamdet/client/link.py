"""The buffer of a producer's undelivered messages, and the choice of the channel that carries them."""

import math
import time
from collections.abc import Callable

import zmq

from streamdet.client.channels import AcknowledgedChannel, ClientPosition, MessageBuffer, PushChannel
from streamdet.client.rejections import RejectionCounter
from streamdet.config.schema import Endpoint

MAX_DISCONNECTED_MESSAGES = 1000  # so that a slow producer learns of a missing daemon within minutes
REPLY_REQUEST_SECONDS = 0.5  # without progress, after which the daemon is asked for a reply
# The daemon binds ack_endpoint before its input. Once the input is connected, ack_endpoint therefore counts
# as unreachable after this many failed connections, or after this time.
MAX_ACK_CONNECT_FAILURES = 2
NEGOTIATION_TIMEOUT_SECONDS = 5


class Link:
    """Uses the acknowledged channel unless it is unreachable, and then the PUSH channel. Not thread-safe."""

    def __init__(
        self,
        settings: Endpoint,
        ack_settings: Endpoint | None,
        rejections: RejectionCounter,
        warn: Callable[[str], object],
    ) -> None:
        self.buffer = MessageBuffer()
        self._context = zmq.Context()
        self._ack = AcknowledgedChannel(self._context, ack_settings, rejections) if ack_settings else None
        self.push = PushChannel(self._context, settings)
        self._warn = warn
        self._negotiation_deadline: float | None = None
        self._next_request_time = 0.0

    @property
    def is_acknowledged(self) -> bool:
        return self._ack is not None

    def is_ready(self) -> bool:
        return self._ack.is_ready if self._ack else self.push.monitor.is_connected

    def is_blocked(self) -> bool:
        """Return whether messages cannot leave until the sockets are polled again."""
        return not self.is_ready() or (not self._ack and bool(self.buffer.messages))

    def is_drained(self) -> bool:
        """Return whether all messages are delivered, and no connected daemon may yet reject their rows."""
        awaits_rejections = self._ack is not None and self._ack.is_ready and not self._ack.progress.is_final
        return not self.buffer.messages and not awaits_rejections

    def has_capacity(self) -> bool:
        has_too_many_messages = not self.is_ready() and len(self.buffer.messages) >= MAX_DISCONNECTED_MESSAGES
        return self.buffer.has_capacity() and not has_too_many_messages

    def get_position(self) -> ClientPosition | None:
        return ClientPosition(self._ack.client_id, self.buffer.removed_count) if self._ack else None

    def set_position(self, position: ClientPosition) -> None:
        if self._ack:
            self._ack.set_position(position, self.buffer)

    def describe_stall(self) -> str:
        if self._ack and self._ack.is_ready and self._ack.reply:
            return self._ack.reply.error or "the daemon is overloaded or stalled"
        return "is the daemon running, with these keys?"

    def close(self, linger_seconds: float) -> None:
        if self._ack:
            self._ack.close()
        self.push.close(linger_seconds)
        self._context.term()

    def expedite_reply(self) -> None:
        """Make the next poll ask the daemon for a reply."""
        self._next_request_time = 0.0

    def poll_sockets(self, timeout_seconds: float) -> None:
        poll_items = [(self.push.monitor.event_socket, zmq.POLLIN)]
        if self._ack:
            self.request_reply_if_due()
            poll_items += [(self._ack.monitor.event_socket, zmq.POLLIN), (self._ack.socket, zmq.POLLIN)]
        elif self.buffer.messages and self.is_ready():
            poll_items.append((self.push.socket, zmq.POLLOUT))
        zmq.zmq_poll(poll_items, math.ceil(1000 * timeout_seconds))

    def request_reply_if_due(self) -> None:
        """Recover from a lost reply, and learn when a daemon has finished starting."""
        is_waiting = not self.is_drained() or not self.is_ready()
        if self._ack and is_waiting and time.monotonic() >= self._next_request_time:
            self._ack.request_reply()
            self._next_request_time = time.monotonic() + REPLY_REQUEST_SECONDS

    def exchange_messages(self) -> bool:
        """Do all that needs no waiting. Return whether there was progress."""
        previous_count = self.buffer.removed_count
        is_daemon_busy = self._ack is not None and self._ack.exchange_messages(self.buffer)
        has_new_connection = self.push.monitor.update_state()
        if self._ack:
            self._negotiate_channel(self._ack, has_new_connection)
        if not self._ack:
            self.push.send_buffered(self.buffer)
        if self.buffer.removed_count > previous_count:
            self._next_request_time = time.monotonic() + REPLY_REQUEST_SECONDS
            return True
        return is_daemon_busy or self._negotiation_deadline is not None

    def _negotiate_channel(self, ack: AcknowledgedChannel, has_new_connection: bool) -> None:
        """Stop using ack_endpoint if the input has accepted a new connection, but ack_endpoint has not."""
        if has_new_connection:
            self._negotiation_deadline = time.monotonic() + NEGOTIATION_TIMEOUT_SECONDS
            ack.monitor.failure_count = 0
        if not self.push.monitor.is_connected or (ack.reply and ack.monitor.is_connected):
            self._negotiation_deadline = None
        if self._negotiation_deadline is None:
            return
        has_failed = ack.monitor.is_refused or ack.monitor.failure_count >= MAX_ACK_CONNECT_FAILURES
        # An endpoint that has replied before is given the whole timeout.
        if (has_failed and not ack.reply) or time.monotonic() >= self._negotiation_deadline:
            self._warn(
                f"cannot reach ack_endpoint {ack.endpoint}; sending to {self.push.endpoint} unacknowledged, "
                "so rows may be lost or refused without notice"
            )
            ack.close()
            self._ack = None
            self._negotiation_deadline = None
