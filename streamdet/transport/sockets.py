"""Creation, binding and connection of ZeroMQ sockets."""

from contextlib import suppress
from typing import Any

import zmq

from streamdet.config.schema import Endpoint
from streamdet.errors import ServiceError, SettingsError
from streamdet.transport.curve import CurveAuthenticator, get_curve_options

Socket = zmq.Socket[bytes]
Context = zmq.Context[Socket]

# Keep-alive probes detect a peer that lost power. Unlike heartbeats, they are answered under backpressure.
DEFAULT_OPTIONS = {
    "linger": 0,
    "tcp_keepalive": 1,
    "tcp_keepalive_idle": 15,
    "tcp_keepalive_intvl": 5,
    "tcp_keepalive_cnt": 3,
}


def get_connect_endpoint(bind_endpoint: str) -> str:
    """Return bind_endpoint with a wildcard address replaced by loopback."""
    return (
        bind_endpoint.replace("//*:", "//127.0.0.1:")
        .replace("//0.0.0.0:", "//127.0.0.1:")
        .replace("//[::]:", "//[::1]:")
    )


def create_client_endpoint(
    endpoint: str, secret_key: str | None = None, server_key: str | None = None, *, bind: bool = False
) -> Endpoint:
    try:
        return Endpoint(
            endpoint=endpoint,
            bind=bind,
            secret_key=secret_key and str(secret_key),
            server_key=server_key and str(server_key),
        )
    except ValueError as error:
        raise SettingsError(str(error)) from None


def create_socket(
    context: Context,
    socket_type: int,
    settings: Endpoint,
    authenticator: CurveAuthenticator | None = None,
    **options: Any,
) -> Socket:
    """Return a socket with the keys of settings and these options, neither bound nor connected yet."""
    options = DEFAULT_OPTIONS | {"ipv6": "[" in settings.endpoint} | options
    options |= get_curve_options(settings, authenticator)
    socket = context.socket(socket_type)
    for name, value in options.items():
        setattr(socket, name, value)
    return socket


def bind_or_connect(socket: Socket, settings: Endpoint) -> str:
    """Return the resolved endpoint, in which a port of `*` is replaced by the assigned one."""
    try:
        if settings.bind:
            socket.bind(settings.endpoint.replace("//localhost:", "//127.0.0.1:"))
        else:
            socket.connect(settings.endpoint)
    except zmq.ZMQError as error:
        operation = "bind" if settings.bind else "connect to"
        raise ServiceError(
            f"cannot {operation} {settings.endpoint}: {zmq.strerror(error.errno or 0)}"
        ) from None
    return socket.get_string(zmq.LAST_ENDPOINT)


def reconnect_socket(socket: Socket, endpoint: str) -> None:
    with suppress(zmq.ZMQError):  # libzmq may already have removed the endpoint
        socket.disconnect(endpoint)
    socket.connect(endpoint)
