"""A TCP proxy on loopback that simulates network failures."""

import select
import socket
import threading


class TcpProxy:
    """Forwards the connections of `endpoint` to target_endpoint."""

    def __init__(self, target_endpoint):
        self._target_address = ("127.0.0.1", int(target_endpoint.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._peers = {}
        self._stalled_sockets = []
        self._client_sockets = []
        self._muted_sockets = []
        self.discarded_byte_count = 0
        self.is_refusing = False  # closes each new connection
        self._lock = threading.Lock()
        self._is_open = True
        self._thread = threading.Thread(target=self._forward_data, daemon=True)
        self._thread.start()

    def stall_connections(self):
        """Stop forwarding on the open connections without closing them, as when a host loses power."""
        with self._lock:
            self._stalled_sockets += self._peers
            self._peers = {}

    def discard_client_data(self):
        """On the open connections, forward only what the target sends."""
        with self._lock:
            self._muted_sockets = list(self._client_sockets)

    def close(self):
        self._is_open = False
        self._thread.join()
        for connection in (self._listener, *self._peers, *self._stalled_sockets):
            connection.close()

    def _forward_data(self):
        while self._is_open:
            readable, _, _ = select.select([self._listener, *self._peers], [], [], 0.1)
            with self._lock:
                for connection in readable:
                    self._handle_readable(connection)

    def _handle_readable(self, connection):
        if connection is self._listener:
            client, _ = connection.accept()
            if self.is_refusing:
                client.close()
                return
            server = socket.create_connection(self._target_address)
            self._peers |= {client: server, server: client}
            self._client_sockets.append(client)
        elif connection in self._peers:
            data = connection.recv(1 << 16)
            if data and connection in self._muted_sockets:
                self.discarded_byte_count += len(data)
            elif data:
                self._peers[connection].sendall(data)
            else:
                del self._peers[connection]
