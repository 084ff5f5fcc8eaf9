import socket
from contextlib import ExitStack, closing

from streamdet.daemon.http.connections import (
    MAX_CONNECTIONS,
    MAX_RESPONSE_BYTES,
    RESERVED_RESPONSE_COUNT,
    ConnectionLimiter,
)
from streamdet.daemon.http.server import HttpServer
from tests.daemons import fetch_text


def is_closed_by_peer(connection):
    connection.setblocking(False)
    try:
        return connection.recv(1) == b""
    except BlockingIOError:
        return False


def test_stalled_clients_are_disconnected_and_a_new_one_is_served():
    with closing(HttpServer("127.0.0.1:0")) as server, ExitStack() as stack:
        address = ("127.0.0.1", int(server.url.rpartition(":")[2]))
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(3 * MAX_CONNECTIONS)]
        assert fetch_text(f"{server.url}/-/healthy") == "ok\n"
        assert sum(not is_closed_by_peer(client) for client in clients) == MAX_CONNECTIONS - 1


def test_oldest_unread_responses_are_dropped_past_the_memory_limit():
    limiter = ConnectionLimiter()
    with ExitStack() as stack:
        pairs = [list(map(stack.enter_context, socket.socketpair())) for _ in range(10)]
        for connection, _ in pairs:
            limiter.add_connection(connection)
            limiter.set_response_size(connection, MAX_RESPONSE_BYTES // 2)
        open_count = RESERVED_RESPONSE_COUNT + 2
        expected = [True] * (len(pairs) - open_count) + [False] * open_count
        assert [is_closed_by_peer(client) for _, client in pairs] == expected
