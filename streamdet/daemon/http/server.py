"""The read-only HTTP server."""

import gzip
import re
import socket
import threading
import time
from collections.abc import Iterable
from http import HTTPStatus
from socketserver import ThreadingMixIn
from typing import Any, NamedTuple
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.exposition import gzip_accepted
from prometheus_client.registry import Collector

from streamdet.config.schema import is_local_endpoint, split_host_port
from streamdet.daemon.http.api import DashboardApi
from streamdet.daemon.http.connections import ConnectionLimiter
from streamdet.daemon.http.query import BadQueryError, NotFoundError, Query
from streamdet.daemon.http.stream_metrics import format_stream_metrics
from streamdet.daemon.worker import Worker
from streamdet.dashboard.html import get_compressed_plotly, render_live_page
from streamdet.errors import ServiceError
from streamdet.storage.incident_database import IncidentStoreError

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SCRIPT_TYPE = "text/javascript; charset=utf-8"  # a response body of this type is already gzipped
_CONNECTION_KEY = "streamdet.connection"  # in the WSGI environment
_ADDRESS_OR_LOCALHOST = re.compile(r"([\d.]*|\[.*\]|(.*\.)?localhost)(:\d+)?", re.IGNORECASE)


class _RequestHandler(WSGIRequestHandler):
    timeout = 30  # seconds after which a stalled client releases its thread

    def get_environ(self) -> WSGIEnvironment:
        return super().get_environ() | {_CONNECTION_KEY: self.connection}

    def log_message(self, *_: Any) -> None:
        """Do not log requests."""


class _ThreadingServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.limiter = ConnectionLimiter()
        super().__init__((host, port), _RequestHandler)

    def process_request(self, request: Any, client_address: Any) -> None:
        self.limiter.add_connection(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self.limiter.remove_connection(request)
        super().shutdown_request(request)

    def handle_error(self, *_: Any) -> None:
        """Do not log clients' disconnects and timeouts."""


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


def _create_error_response(status: HTTPStatus, message: object) -> Response:
    return Response(f"{message}\n".encode(), status=status)


def _create_probe_response(is_ok: bool) -> Response:
    return Response(b"ok\n") if is_ok else _create_error_response(HTTPStatus.SERVICE_UNAVAILABLE, "no")


class HttpServer:
    """It listens from its creation, so that probes are answered while the daemon starts."""

    def __init__(self, listen: str) -> None:
        self._worker: Worker | None = None
        self._api: DashboardApi | None = None
        self._is_loopback = is_local_endpoint(f"tcp://{listen}")
        self._metrics_lock = threading.Lock()
        self._metrics_start_time = 0.0
        self._metrics_body = b""
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        host, port = split_host_port(listen)
        try:
            self._server = _ThreadingServer(host.strip("*"), port)
        except OSError as error:
            raise ServiceError(f"cannot listen on {listen}: {error.strerror}") from None
        self._server.set_app(self._handle_request)
        self.url = f"http://{listen.rpartition(':')[0] or '0.0.0.0'}:{self._server.server_port}"
        threading.Thread(
            target=self._server.serve_forever, kwargs={"poll_interval": 0.1}, name="http", daemon=True
        ).start()

    def attach_worker(self, worker: Worker, collector: Collector) -> None:
        """Begin to serve the streams of a worker that has started."""
        self._registry.register(collector)
        self._api = DashboardApi(worker)
        self._worker = worker

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _is_ready(self) -> bool:
        return self._worker is not None and self._worker.is_ready

    def _handle_request(self, request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body, content_type, status = self._route_request(request)
        is_gzipped = content_type == SCRIPT_TYPE
        headers = {
            "Content-Type": content_type,
            "Allow": "GET, HEAD",
            "X-Content-Type-Options": "nosniff",
            "Vary": "Accept-Encoding",
            "Cache-Control": "max-age=86400" if content_type == SCRIPT_TYPE else "no-store",
        }
        if gzip_accepted(request.get("HTTP_ACCEPT_ENCODING", "")):
            headers["Content-Encoding"] = "gzip"
            body = body if is_gzipped else gzip.compress(body, compresslevel=1)
        elif is_gzipped:
            body = gzip.decompress(body)
        self._server.limiter.set_response_size(request[_CONNECTION_KEY], len(body))
        headers["Content-Length"] = str(len(body))
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _route_request(self, request: WSGIEnvironment) -> Response:
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _create_error_response(HTTPStatus.METHOD_NOT_ALLOWED, "only GET and HEAD are supported")
        match request["PATH_INFO"]:
            case "/metrics":
                return Response(self._get_metrics(), METRICS_TYPE)
            case "/-/healthy":
                return _create_probe_response(self._worker is None or self._worker.is_healthy())
            case "/-/ready":
                return _create_probe_response(self._is_ready())
            case "/":
                return Response(render_live_page(), "text/html; charset=utf-8")
            case "/plotly.js":
                return Response(get_compressed_plotly(), SCRIPT_TYPE)
            case path if path.startswith("/api/"):
                return self._call_api(request)
        message = "unknown path; streamdet serves /, /metrics, /-/healthy, /-/ready and /api/"
        return _create_error_response(HTTPStatus.NOT_FOUND, message)

    def _get_metrics(self) -> bytes:
        """Format one scrape at a time. Requests that arrive meanwhile share the next result."""
        request_time = time.monotonic()
        with self._metrics_lock:
            if self._metrics_start_time <= request_time:
                start_time = time.monotonic()
                self._metrics_body = self._format_metrics()
                self._metrics_start_time = start_time
            return self._metrics_body

    def _format_metrics(self) -> bytes:
        if (worker := self._worker) is None:
            return generate_latest(self._registry)
        streams = list(worker.engine.streams.values())
        return format_stream_metrics(streams, worker.incidents.registry, time.time()) + generate_latest(
            self._registry
        )

    def _call_api(self, request: WSGIEnvironment) -> Response:
        # Prevents DNS rebinding, by which any web site could read rows through its visitor's browser.
        if self._is_loopback and not _ADDRESS_OR_LOCALHOST.fullmatch(request.get("HTTP_HOST", "")):
            message = "streamdet listens on loopback, so the Host header must be localhost or an address"
            return _create_error_response(HTTPStatus.FORBIDDEN, message)
        if self._api is None or not self._is_ready():
            return _create_error_response(
                HTTPStatus.SERVICE_UNAVAILABLE, "the daemon is starting or stopping"
            )
        if request["PATH_INFO"] not in self._api.routes:
            message = f"unknown path; the API serves {', '.join(self._api.routes)}"
            return _create_error_response(HTTPStatus.NOT_FOUND, message)
        try:
            data = self._api.handle_request(request["PATH_INFO"], Query(request["QUERY_STRING"]))
        except NotFoundError as error:
            return _create_error_response(HTTPStatus.NOT_FOUND, error)
        except IncidentStoreError as error:
            return _create_error_response(HTTPStatus.SERVICE_UNAVAILABLE, error)
        except BadQueryError as error:
            return _create_error_response(HTTPStatus.BAD_REQUEST, error)
        return Response(msgspec.json.encode(data), "application/json")
