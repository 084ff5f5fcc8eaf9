"""Connection state, which libzmq reports only as events on a monitor socket."""

from collections.abc import Iterator

import zmq
from zmq.utils.monitor import recv_monitor_message

from streamdet.config.schema import Endpoint
from streamdet.transport.curve import CurveAuthenticator
from streamdet.transport.sockets import Context, Socket, create_socket, reconnect_socket

CONNECTION_REFUSED = "refused the connection; check the CURVE keys and the socket type"
HEARTBEAT_INTERVAL_SECONDS = 1
HEARTBEAT_TIMEOUT_SECONDS = 5
# A server that cannot decrypt a CURVE greeting closes the connection, but so does one that is stopping.
MAX_ABORTED_HANDSHAKES = 3
_REFUSAL_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL


class SocketMonitor:
    """Create it before the socket connects, and read it regularly: unread events eventually block libzmq."""

    def __init__(self, socket: Socket, event_mask: int) -> None:
        self._socket = socket
        self.event_socket = socket.get_monitor_socket(event_mask)

    def read_events(self) -> Iterator[int]:
        while self.event_socket.poll(0):
            yield recv_monitor_message(self.event_socket)["event"]

    def close(self) -> None:
        self._socket.disable_monitor()
        self.event_socket.close(linger=0)


class HandshakeMonitor(SocketMonitor):
    """Tracks whether a client socket is connected, and whether the server refuses it."""

    def __init__(self, socket: Socket) -> None:
        handshake_events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
        connection_events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
        super().__init__(socket, handshake_events | connection_events | _REFUSAL_EVENTS)
        self.is_connected = False
        self.is_refused = False
        self.failure_count = 0  # of connections that failed or ended
        self._has_succeeded = False
        self._aborted_count = 0
        self._uses_curve = socket.mechanism == zmq.CURVE

    def update_state(self) -> bool:
        """Process new events. Return whether a new connection was established."""
        has_new_connection = False
        for event in self.read_events():
            self.is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            if self.is_connected:
                has_new_connection = True
                self._has_succeeded = True
                self.is_refused = False
            elif event == zmq.EVENT_CONNECT_RETRIED:
                self.failure_count += 1
            elif event & _REFUSAL_EVENTS:
                self.is_refused = True
            elif event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL and self._uses_curve:
                self._aborted_count += 1
                self.is_refused |= self._aborted_count >= MAX_ABORTED_HANDSHAKES and not self._has_succeeded
        return has_new_connection


class HeartbeatMonitor:
    """Detects a publisher that has hung or lost power.

    libzmq 4.3.5 aborts the process if a heartbeat is due on a connection whose queue is full and whose peer
    has closed. The heartbeats therefore use a second connection, which has no subscription and cannot fill.
    """

    def __init__(self, context: Context, settings: Endpoint, authenticator: CurveAuthenticator) -> None:
        self._endpoint = settings.endpoint
        self._socket = create_socket(
            context,
            zmq.SUB,
            settings,
            authenticator,
            maxmsgsize=4096,
            heartbeat_ivl=1000 * HEARTBEAT_INTERVAL_SECONDS,
            heartbeat_timeout=1000 * HEARTBEAT_TIMEOUT_SECONDS,
        )
        self._monitor = SocketMonitor(self._socket, zmq.EVENT_DISCONNECTED)
        self._socket.connect(self._endpoint)

    def poll_disconnect(self) -> bool:
        """Return whether the connection was lost since the previous call."""
        self._socket.poll(0)  # lets libzmq release closed connections
        return bool(list(self._monitor.read_events()))

    def reconnect(self) -> None:
        reconnect_socket(self._socket, self._endpoint)

    def close(self) -> None:
        self._monitor.close()
        self._socket.close()
