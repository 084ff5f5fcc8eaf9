"""The control protocol: one JSON request and one JSON reply over a Unix socket with owner-only access."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from streamdet.errors import ServiceError

SOCKET_PATH = Path("control", "socket")  # relative to the state directory
MAX_REQUEST_BYTES = 1 << 16
MAX_ADDRESS_BYTES = 100  # sockaddr_un holds 104 to 108, depending on the system
REQUEST_TIMEOUT_SECONDS = 30
REPLY_TIMEOUT_SECONDS = 300


class Request(msgspec.Struct):
    action: Literal["status", "silence", "freeze", "thaw", "accept", "reset", "mark"]
    pattern: str = ""  # a stream name or a glob
    seconds: float = 0.0  # the duration of a silence
    then_accept: bool = False
    describes_model: bool = False  # for "status", if `pattern` is the name of a stream
    incident_id: str = ""
    mark: Literal["normal", "fault"] = "fault"


@contextlib.contextmanager
def _resolve_address(path: Path) -> Iterator[str]:
    """Yield the socket address of path. If it is too long, change directory and yield the relative name."""
    if len(bytes(path)) <= MAX_ADDRESS_BYTES:
        yield str(path)
    else:
        with contextlib.chdir(path.parent):
            yield path.name


class ControlServer:
    """Calls handle_request on a new thread for each connection, until it is closed."""

    def __init__(self, state_directory: Path, handle_request: Callable[[Request], dict[str, Any]]) -> None:
        class Handler(socketserver.StreamRequestHandler):
            timeout = REQUEST_TIMEOUT_SECONDS

            def handle(self) -> None:
                try:
                    request = msgspec.json.decode(self.rfile.readline(MAX_REQUEST_BYTES), type=Request)
                    reply = handle_request(request)
                except (msgspec.DecodeError, OSError) as error:
                    reply = {"error": str(error)}
                with contextlib.suppress(OSError):
                    self.wfile.write(msgspec.json.encode(reply))

        self._path = state_directory / SOCKET_PATH
        try:
            self._path.parent.mkdir(exist_ok=True)
            self._path.parent.chmod(0o700)
            self._path.unlink(missing_ok=True)
            with _resolve_address(self._path) as address:
                self._server = socketserver.ThreadingUnixStreamServer(address, Handler)
            self._path.chmod(0o600)
        except OSError as error:
            raise ServiceError(f"cannot open the control socket {self._path}: {error.strerror}") from None
        self._server.daemon_threads = True
        threading.Thread(
            target=self._server.serve_forever, kwargs={"poll_interval": 0.1}, name="control", daemon=True
        ).start()

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._server.shutdown()
        self._server.server_close()


def send_control_request(state_directory: Path, request: Request) -> dict[str, Any]:
    """Return the reply of the daemon that uses state_directory. Raise ServiceError for an error reply."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(REPLY_TIMEOUT_SECONDS)
            with _resolve_address(state_directory / SOCKET_PATH) as address:
                connection.connect(address)
            connection.sendall(msgspec.json.encode(request) + b"\n")
            reply: dict[str, Any] = msgspec.json.decode(connection.makefile("rb").read())
    except FileNotFoundError, ConnectionError, msgspec.DecodeError:
        raise ServiceError(
            f"no daemon is ready on the state directory {state_directory}. It may still be starting; "
            "otherwise pass the daemon's --config or --set state.dir"
        ) from None
    except OSError as error:
        raise ServiceError(
            f"cannot connect to the control socket in {state_directory}: {error.strerror or error}"
        ) from None
    if "error" in reply:
        raise ServiceError(reply["error"])
    return reply
