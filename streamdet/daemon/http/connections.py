"""Bounds the threads and the memory that HTTP clients can hold."""

import socket
import threading
from contextlib import suppress

MAX_CONNECTIONS = 32
MAX_RESPONSE_BYTES = 32 << 20  # of the responses being sent, not counting the newest RESERVED_RESPONSE_COUNT
RESERVED_RESPONSE_COUNT = 3  # so that a few scrapers of a large fleet do not disconnect each other


class ConnectionLimiter:
    """Past a limit, it closes the oldest connections, so that stalled clients cannot lock others out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread_slots = threading.Semaphore(2 * MAX_CONNECTIONS)
        self._response_sizes: dict[socket.socket, int] = {}  # oldest connection first

    def add_connection(self, connection: socket.socket) -> None:
        """Blocks while too many threads of closed connections have yet to finish."""
        self._thread_slots.acquire()
        with self._lock:
            self._response_sizes[connection] = 0
            if len(self._response_sizes) > MAX_CONNECTIONS:
                self._close_connection(next(iter(self._response_sizes)))

    def set_response_size(self, connection: socket.socket, size: int) -> None:
        with self._lock:
            sizes = self._response_sizes
            if connection in sizes:
                sizes[connection] = size
            senders = [sender for sender, sender_size in sizes.items() if sender_size]
            total_size = 0
            for sender in reversed(senders[:-RESERVED_RESPONSE_COUNT]):
                total_size += sizes[sender]
                if total_size > MAX_RESPONSE_BYTES:
                    self._close_connection(sender)

    def remove_connection(self, connection: socket.socket) -> None:
        """Call this before the socket is closed."""
        with self._lock:
            self._response_sizes.pop(connection, None)
        self._thread_slots.release()

    def _close_connection(self, connection: socket.socket) -> None:
        del self._response_sizes[connection]
        with suppress(OSError):  # the peer may have disconnected already
            connection.shutdown(socket.SHUT_RDWR)
