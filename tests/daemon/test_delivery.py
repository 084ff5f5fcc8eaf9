import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import numpy as np
import pytest
import zmq

from streamdet import Sender
from streamdet.config.schema import InputSettings, Settings
from streamdet.config.validation import parse_section
from streamdet.daemon.inputs.ack_endpoint import answer_while_starting
from streamdet.daemon.inputs.base import InputResources
from streamdet.daemon.inputs.pull import PullInput
from streamdet.errors import SettingsError
from streamdet.storage.write_ahead_log import has_segments
from streamdet.transport.curve import CurveAuthenticator
from streamdet.transport.delivery import get_default_ack_endpoint
from tests.daemons import ANY_PORT, wait_until
from tests.long_runs.delivery import compare_runs
from tests.mutations import MutatingClient, generate_mutated_message


class RawClient:
    """A client of the protocol in docs/messages.md, which sends exactly what the test says."""

    def __init__(self, daemon, client_id):
        self.socket = daemon.create_socket(zmq.DEALER, get_default_ack_endpoint(daemon.inputs[0]))
        self._client_id = client_id

    def send_message(self, offset, record, **request):
        header = {"client": self._client_id, "offset": offset, **request}
        self.socket.send_multipart([json.dumps(header).encode(), json.dumps(record).encode()])

    def wait_for_offset(self, offset):
        """Return the first reported progress that has reached offset."""
        self.socket.send_json({"client": self._client_id})
        while (progress := self.socket.recv_json()["durable"])["offset"] < offset:
            pass
        return progress


def generate_rows(row_count):
    return np.random.default_rng(0).normal(size=(row_count, 4))


def create_resources(daemon, reserved_endpoints=()):
    return InputResources(
        daemon.context, CurveAuthenticator(daemon.context), daemon.state, 1 << 20, reserved_endpoints
    )


def test_stops_and_kills_change_no_row_count_state_or_incident(tmp_path_factory):
    expected, actual = compare_runs(tmp_path_factory.mktemp("runs"), interruption_count=3, seed=3)
    assert expected["incidents"] and expected["scores"]
    assert actual == expected


def test_repeats_are_dropped_by_client_and_offset_and_never_by_seq(shared_daemon):
    first = RawClient(shared_daemon, "first")
    second = RawClient(shared_daemon, "second")
    record = {"stream": "repeats", "seq": 7, "a": 1}
    for offset in (1, 1, 2, 4, 2, 3):  # 4 follows a gap
        first.send_message(offset, record)
    second.socket.send_multipart([b"{", json.dumps(record).encode()])
    second.send_message(10, record, acknowledged=9)
    assert first.wait_for_offset(3) == {"offset": 3, "rejections": {}, "is_final": True}
    assert second.wait_for_offset(10) == {"offset": 10, "rejections": {}, "is_final": True}
    assert shared_daemon.get_row_count("repeats") == 4


def test_mutated_requests_do_not_stall_a_valid_client(daemon):
    random = Random(0)
    client = MutatingClient(daemon.start(), 0, random)
    for _ in range(3000):
        client.send_message(generate_mutated_message(random))
    client.wait_for_acknowledgement()
    assert daemon.get_metric("rejected_total", "malformed") > 0
    assert daemon.stop() == 0


def test_progress_and_lost_row_counts_survive_a_kill_and_a_stop(daemon, run_command, tmp_path):
    daemon.configure(state={"save_every": "1h"})
    client = RawClient(daemon.start(), "client")
    daemon.feed_rows("plain", generate_rows(10), seq=0)
    wait_until(lambda: any(daemon.state.glob("streams/plain*.snapshot")))
    daemon.feed_rows("plain", generate_rows(25), seq=10)
    client.send_message(1, [{"stream": "acknowledged", "a": 1}, {"a": "text"}])
    progress = client.wait_for_offset(1)
    assert progress["rejections"]["no_fields"]["rows"] == 1

    daemon.stop(signal.SIGKILL)
    result = run_command("reshard", daemon.state, tmp_path / "new")
    assert result.exit_code == 1 and "journal" in result.stderr
    for offset in (1, 2):
        client = RawClient(daemon.start(), "client")
        assert client.wait_for_offset(0) == progress
        client.send_message(offset, {"stream": "acknowledged", "a": 1})
        client.send_message(offset + 1, {"stream": "acknowledged", "a": 1})
        progress = client.wait_for_offset(offset + 1)
        assert daemon.get_row_count("acknowledged") == offset + 1
        assert daemon.get_metric("duplicate_messages_total") == 1
        daemon.feed_rows("plain", generate_rows(1), seq=34 + offset)
        assert daemon.get_metric("lost_rows_total") == (25 if offset == 1 else 0)
        assert daemon.stop() == 0
    assert not has_segments(daemon.state)


def test_journal_holds_no_secret_of_a_log_and_restores_its_lines(daemon):
    daemon.configure(state={"save_every": "1h"})
    lines = [f"2026-01-01T00:{minute:02}:00Z INFO login password=horse" for minute in range(11)]
    with Sender(daemon.start().inputs[0]) as sender:
        sender.send_lines("app", lines)
        sender.send("pump", {"flow": 1})
    daemon.stop(signal.SIGKILL)
    journal = b"".join(path.read_bytes() for path in daemon.state.glob("journal/*"))
    assert b"login" in journal and b"horse" not in journal
    daemon.start()
    assert (daemon.get_row_count("app"), daemon.get_row_count("pump")) == (60, 1)


def test_journal_is_bounded_and_a_failed_write_delays_acknowledgement_but_not_scoring(daemon, tmp_path):
    def limit_file_size(size):
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    ack_endpoint = f"ipc://{tmp_path}/ack"
    daemon.configure(
        input=[{"endpoint": ANY_PORT, "ack_endpoint": ack_endpoint}],
        state={"save_every": "1h", "max_journal_mb": 1},
    )
    rows = generate_rows(1000)
    with Sender(daemon.start().inputs[0], ack_endpoint=ack_endpoint, timeout=2) as sender:
        limit_file_size(8000)
        sender.send("s", rows)
        with pytest.raises(ConnectionError, match="cannot write the journal"):
            sender.wait_until_delivered()
        wait_until(lambda: daemon.get_row_count("s") == 1000)
        assert daemon.get_metric("journal_failures_total") > 0
        limit_file_size(resource.RLIM_INFINITY)

    with Sender(daemon.inputs[0], ack_endpoint=ack_endpoint, timeout=60) as sender:
        for _ in range(12):
            sender.send("s", generate_rows(12_000))  # 384 KB
            sender.wait_until_delivered()
            assert daemon.get_metric("journal_bytes") < 1.5 * 2**20
    daemon.stop(signal.SIGKILL)
    daemon.start()
    wait_until(lambda: not daemon.get_metric("backlog_rows"))
    assert daemon.get_row_count("s") == 145_000


def test_sender_does_not_time_out_while_the_daemon_is_starting(daemon):
    with closing(PullInput(InputSettings(endpoint=ANY_PORT), create_resources(daemon))) as source:
        sender = Sender(source.endpoint, timeout=1.5)
        sender.send("s", {"a": 1})
        with ThreadPoolExecutor() as threads:
            with answer_while_starting([source.ack_endpoint]):
                closed = threads.submit(sender.close)
                with pytest.raises(TimeoutError):
                    closed.result(timeout=2.5)
            assert isinstance(closed.exception(), ConnectionError)


@pytest.mark.parametrize("conflict", ["another process", "another input"])
def test_input_opens_with_one_warning_if_its_ack_port_is_taken(daemon, caplog, monkeypatch, conflict):
    monkeypatch.setattr("streamdet.client.link.NEGOTIATION_TIMEOUT_SECONDS", 0.5)
    other = daemon.create_socket(zmq.PULL)
    other.bind(ANY_PORT)
    taken_endpoint = other.last_endpoint.decode()
    if conflict == "another input":
        other.close()
    resources = create_resources(daemon, [taken_endpoint] if other.closed else [])
    with closing(
        PullInput(InputSettings(endpoint=ANY_PORT, ack_endpoint=taken_endpoint), resources)
    ) as source:
        assert source.ack_endpoint is None and len(caplog.records) == 1
        with Sender(source.endpoint, ack_endpoint=taken_endpoint) as sender:
            sender.send("s", {"a": 1})
        assert wait_until(lambda: source.receive_messages(1 << 20, pytest.fail)) == [
            [b'[{"a":1,"stream":"s"}]']
        ]
    assert len(caplog.records) == 2


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"ack_endpoint": "tcp://0.0.0.0:6555"}, "insecure"),
        ({"ack_endpoint": "6555"}, "tcp://"),
        ({"ack_endpoint": "tcp://127.0.0.1:6555", "socket": "sub"}, "pull"),
    ],
)
def test_invalid_ack_endpoint_setting_is_rejected(keys, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        parse_section({"input": [keys]}, Settings)
