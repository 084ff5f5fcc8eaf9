"""PrometheusReader against a scripted server, for the responses that a real one cannot be made to send."""

import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, quote

import pytest

from streamdet.client import prometheus, prometheus_api
from streamdet.config.schema import PrometheusSettings
from streamdet.errors import ServiceError, SettingsError
from streamdet.ingest.files import FileOptions

STEPS = range(10, 12)
SERIES = {"metric": {"instance": "api"}, "values": [[600, "1"], [660, "2"]]}


def create_response(series=SERIES, **extra_keys):
    return 200, {}, {"status": "success", "data": {"resultType": "matrix", "result": [series]}, **extra_keys}


class ScriptedHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.requests.append({"time": time.monotonic(), "headers": self.headers, "form": form})
        status, headers, body = self.server.responses.pop(0) if self.server.responses else create_response()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for module in (prometheus, prometheus_api):
        monkeypatch.setattr(module, "RETRY_DELAYS_SECONDS", (0.01, 0.01, 0.01))
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.requests = []
        server.responses = []
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.shutdown()


def create_reader(server, credentials="", **settings):
    url = f"http://{credentials}127.0.0.1:{server.server_port}"
    return prometheus.PrometheusReader(
        PrometheusSettings(url=url, queries={"load": "load"}, **settings), FileOptions()
    )


def read_values(reader):
    return [
        value for _, chunk in reader.read_chunks(STEPS) for block in chunk.blocks for value in block.rows.flat
    ]


@pytest.mark.parametrize(
    "password", ["hunter/2", "123/hunter", "hunter?2", "hunter#2", "[hunter2", "hunter@:€"]
)
@pytest.mark.parametrize("escape", [str, lambda password: quote(password, safe="")], ids=["raw", "escaped"])
def test_url_password_is_sent_but_never_shown(server, password, escape):
    reader = create_reader(server, credentials=f"me:{escape(password)}@")
    server.responses = [(401, {}, "Unauthorized")]
    with pytest.raises(SettingsError, match="401") as error:
        read_values(reader)
    assert "hunter" not in f"{error.value} {reader.path}"
    assert (
        server.requests[0]["headers"]["Authorization"]
        == f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"
    )


def test_invalid_port_is_a_settings_error_without_the_password():
    settings = PrometheusSettings(url="http://me:hunter2@127.0.0.1:port", queries={"load": "load"})
    with pytest.raises(SettingsError, match=r"invalid host or port: http://127.0.0.1:port$"):
        read_values(prometheus.PrometheusReader(settings, FileOptions()))


def test_headers_and_token_are_sent(server, tmp_path):
    token_path = tmp_path / "token"
    token_path.write_text("abc\r\n", encoding="utf-8-sig")
    read_values(create_reader(server, headers={"X-Scope-OrgID": 42}, token_file=str(token_path)))
    headers = server.requests[0]["headers"]
    assert (headers["X-Scope-OrgID"], headers["Authorization"]) == ("42", "Bearer abc")


def test_source_key_depends_on_the_tenant_but_not_on_credentials(server):
    def get_key(tenant, api_key):
        return create_reader(server, headers={"X-Scope-OrgID": tenant, "X-Api-Key": api_key}).get_source_key()

    assert get_key("a", "old") == get_key("a", "new") != get_key("b", "old")


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_delays_the_next_request(server, status):
    server.responses = [(status, {"Retry-After": "1"}, "slow down")]
    assert read_values(create_reader(server)) == [1, 2]
    assert server.requests[1]["time"] - server.requests[0]["time"] >= 1


@pytest.mark.parametrize(("headers", "expected_request_count"), [({}, 4), ({"Retry-After": "3600"}, 1)])
def test_lasting_rate_limit_is_a_service_error(server, headers, expected_request_count):
    server.responses = [(429, headers, "slow down")] * 10
    with pytest.raises(ServiceError, match="429"):
        read_values(create_reader(server))
    assert len(server.requests) == expected_request_count


@pytest.mark.parametrize("marker", [{"warnings": ["store is down"]}, {"isPartial": True}])
@pytest.mark.parametrize(("partial_count", "expected_values"), [(3, [1, 2]), (4, [])])
def test_partial_response_is_retried_and_then_missing(server, marker, partial_count, expected_values):
    server.responses = [create_response(SERIES | {"values": [[600, "0.5"]]}, **marker)] * partial_count
    reader = create_reader(server)
    assert read_values(reader) == expected_values
    assert bool(reader.diagnostics.format_warnings()) == (not expected_values)
    assert read_values(reader) == [1, 2]


def test_informational_annotation_is_not_a_partial_response(server):
    server.responses = [create_response(warnings=["PromQL info: metric might not be a counter"])] * 4
    assert read_values(create_reader(server)) == [1, 2]


def test_native_histograms_are_rejected_by_name(server):
    server.responses = [create_response({"metric": {}, "histograms": [[600, {"count": "3", "sum": "1.5"}]]})]
    with pytest.raises(SettingsError, match=r"'load' returns native histograms.*histogram_quantile"):
        read_values(create_reader(server))


def test_query_that_fails_at_one_step_does_not_block_polling(server):
    server.responses = [(422, {}, {"status": "error", "error": "found duplicate series"})] * 2
    reader = create_reader(server)
    reader.is_strict = False
    assert read_values(reader) == [2]
    assert "found duplicate series" in reader.diagnostics.format_warnings()[0]
