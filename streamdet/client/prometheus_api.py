"""A client of the query API that Prometheus shares with Thanos, Mimir and VictoriaMetrics.

No error message contains the URL's credentials, a token or a header value.
"""

import re
import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import unquote_to_bytes

import msgspec
import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from streamdet.config.schema import PrometheusSettings
from streamdet.errors import ServiceError, SettingsError

CONNECT_TIMEOUT_SECONDS = 5
READ_TIMEOUT_SECONDS = 130  # Prometheus aborts a query after 120 s by default.
RETRY_DELAYS_SECONDS = (0.5, 1.0, 2.0)
MAX_SILENT_WAIT_SECONDS = 60  # A longer Retry-After is reported to the caller as an error.


class ServerUnavailableError(ServiceError):
    """The same request may succeed later."""


class QueryTimeoutError(ServerUnavailableError):
    """The server aborted the query. A shorter time range may succeed."""


class QueryExecutionError(SettingsError):
    """HTTP 422: the query failed on this data or exceeded a limit. A shorter time range may succeed."""


class Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None  # Of an instant query.
    values: tuple[tuple[float, str], ...] = ()  # Of a range query.
    histograms: tuple[msgspec.Raw, ...] = ()


class QueryData(msgspec.Struct):
    result: list[Series] | None = None


class QueryResponse(msgspec.Struct):
    status: str
    data: QueryData | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # Set by a VictoriaMetrics cluster.

    @property
    def series(self) -> list[Series]:
        return (self.data and self.data.result) or []

    @property
    def partial_reason(self) -> str | None:
        """Why the result may lack series, or None if it is complete."""
        for warning in self.warnings or ():
            # Thanos and Prometheus 2 put informational annotations in `warnings`.
            if not warning.startswith("PromQL info"):
                return warning
        return "isPartial is true" if self.is_partial else None


class PrometheusClient:
    def __init__(self, settings: PrometheusSettings) -> None:
        assert settings.url
        # Splitting at the last "@" accepts a password with an unescaped "/", "?", "#", "[" or "@".
        scheme, _, remainder = settings.url.partition("://")
        credentials, _, location = remainder.rpartition("@")
        self.url = f"{scheme}://{location.partition('#')[0].rstrip('/')}"
        self._token_file = settings.token_file
        self._earliest_request_time = 0.0
        self._session = requests.Session()
        self._session.headers.update({name: str(value).strip() for name, value in settings.headers.items()})
        if credentials:
            user, _, password = credentials.partition(":")
            self._session.auth = requests.auth.HTTPBasicAuth(
                unquote_to_bytes(user), unquote_to_bytes(password)
            )

    def get_server_time(self) -> float:
        """Return the latest time that the server evaluates queries at.

        This is the sample's value, not its timestamp: VictoriaMetrics moves the value back by its
        `-search.latencyOffset` (30 s), and returns stale values for more recent steps.
        """
        for series in self._run_query("query", {"query": "vector(time())"}).series:
            if series.value:
                return float(series.value[1])
        raise ServerUnavailableError(f"{self.url} returned no value for vector(time())")

    def query_range(self, query: str, start_time: float, end_time: float, step_ms: int) -> QueryResponse:
        parameters = {
            "query": query,
            "start": f"{start_time:.3f}",
            "end": f"{end_time:.3f}",
            "step": f"{step_ms}ms",
        }
        return self._run_query("query_range", parameters)

    def _run_query(self, endpoint: str, parameters: dict[str, str]) -> QueryResponse:
        response = self._post_with_rate_limit(endpoint, parameters)
        try:
            body = msgspec.json.decode(response.content, type=QueryResponse)
        except msgspec.DecodeError:
            message = f"{self.url} returned HTTP {response.status_code} without a Prometheus API response"
        else:
            if response.ok and body.status == "success":
                return body
            message = f"{self.url} rejected the query {parameters['query']!r}: {body.error}"

        if response.status_code == HTTPStatus.GATEWAY_TIMEOUT or re.search(
            "timed out|timeout exceeded", message
        ):
            raise QueryTimeoutError(message)
        if response.status_code == HTTPStatus.UNPROCESSABLE_CONTENT:
            raise QueryExecutionError(message)
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS or response.status_code >= 500:
            raise ServerUnavailableError(message)
        raise SettingsError(message)

    def _post_with_rate_limit(self, endpoint: str, parameters: dict[str, str]) -> requests.Response:
        """Retry after HTTP 429 or a Retry-After header. The delay also applies to the next query."""
        for default_delay in (*RETRY_DELAYS_SECONDS, RETRY_DELAYS_SECONDS[-1]):
            time.sleep(max(self._earliest_request_time - time.monotonic(), 0))
            response = self._post(endpoint, parameters)
            requested_delay = _parse_retry_after(response)
            if response.ok or (
                requested_delay is None and response.status_code != HTTPStatus.TOO_MANY_REQUESTS
            ):
                break
            delay = requested_delay or default_delay
            self._earliest_request_time = time.monotonic() + delay
            if delay > MAX_SILENT_WAIT_SECONDS:
                raise ServerUnavailableError(
                    f"{self.url} returned HTTP {response.status_code} with Retry-After {delay:.0f} s"
                )
        return response

    def _post(self, endpoint: str, parameters: dict[str, str]) -> requests.Response:
        headers = self._read_token_header()
        try:
            return self._session.post(
                f"{self.url}/api/v1/{endpoint}",
                data=parameters,
                headers=headers,
                timeout=(CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS),
            )
        except requests.exceptions.InvalidURL:
            raise SettingsError(f"prometheus.url has an invalid host or port: {self.url}") from None
        except requests.RequestException as error:
            raise ServerUnavailableError(f"{self.url} is unreachable ({type(error).__name__})") from None

    def _read_token_header(self) -> dict[str, bytes]:
        """Read `token_file` for every request, because tokens are rotated."""
        if not self._token_file:
            return {}
        try:
            token = Path(self._token_file).read_text("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise SettingsError(f"prometheus.token_file {self._token_file}: {error.strerror}") from None
        if not token.isprintable():
            raise SettingsError(f"prometheus.token_file {self._token_file} must hold one line of UTF-8 text")
        return {"Authorization": f"Bearer {token}".encode()}


def _parse_retry_after(response: requests.Response) -> float | None:
    try:
        return Retry().parse_retry_after(response.headers.get("Retry-After", ""))
    except InvalidHeader:
        return None
