import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
import zmq

from streamdet import Detector, RejectedRowsError, Sender
from streamdet.client.link import MAX_DISCONNECTED_MESSAGES
from tests.daemons import ANY_PORT, create_environment, receive_verdicts, wait_until
from tests.engine.harness import generate_normal_rows


@pytest.fixture
def unused_endpoint(tmp_path):
    return f"ipc://{tmp_path}/unused"


def test_all_row_forms_arrive_complete_and_in_order(shared_daemon):
    reader = shared_daemon.subscribe()
    rows = generate_normal_rows(800)
    fields = ["a", "b", "c"]
    rows[700, 1] = np.nan
    records = [dict(zip(fields, row, strict=True)) for row in rows]
    with Sender(shared_daemon.inputs[0]) as sender:
        sender.send("forms", records[0], datetime(2026, 1, 1, tzinfo=UTC))
        sender.send("forms", rows[1])
        sender.send("forms", rows[2, ::-1].tolist(), fields=fields[::-1])
        sender.send("forms", rows[3:500], np.arange(3, 500))
        sender.send("forms", [])
        sender.send("forms", pl.DataFrame(rows[500:600], fields)[fields[::-1]])
        sender.send("forms", records[600:])
    messages = receive_verdicts(reader, 800)
    np.testing.assert_array_equal(
        np.array([message["score"] for message in messages], float), Detector().process(rows).score
    )
    assert (messages[0]["time"], messages[3]["time"]) == (1767225600, 3)


def test_frame_time_column_is_not_a_field(shared_daemon):
    reader = shared_daemon.subscribe("ok.framed")
    frame = pl.DataFrame({"time": [datetime(2026, 1, 1, tzinfo=UTC)], "site": ["north"], "flow": [1.5]})
    with Sender(shared_daemon.inputs[0]) as sender:
        sender.send("framed", frame)
    assert receive_verdicts(reader, 1)[0]["time"] == 1767225600
    assert shared_daemon.get_status("framed")["fields"] == 1


def test_single_row_is_sent_without_flush_and_an_unencodable_row_is_skipped(shared_daemon):
    with Sender(shared_daemon.inputs[0]) as sender:
        sender.send("single", {"a": 1})
        with pytest.raises(TypeError, match="cannot hold"):
            sender.send("single", {"a": object()})
        sender.send("single", {"a": 2})
        wait_until(lambda: shared_daemon.get_row_count("single") == 2)
    with pytest.raises(ValueError, match="closed"):
        sender.send("single", {"a": 3})


def test_sender_can_be_shared_between_threads(shared_daemon):
    with Sender(shared_daemon.inputs[0]) as sender, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda row: sender.send("threads", row), generate_normal_rows(2000)))
    wait_until(lambda: shared_daemon.get_row_count("threads") == 2000)


def test_rows_are_delivered_at_interpreter_exit(shared_daemon):
    script = f"import streamdet; streamdet.Sender({shared_daemon.inputs[0]!r}).send('script', [1, 2])"
    subprocess.run([sys.executable, "-c", script], env=create_environment(), check=True, timeout=60)
    wait_until(lambda: shared_daemon.get_row_count("script") == 1)


def test_close_without_a_daemon_raises_only_if_rows_were_sent(unused_endpoint):
    Sender(unused_endpoint, timeout=0.1).close()
    with pytest.raises(ConnectionError, match="took no rows"), Sender(unused_endpoint, timeout=0.1) as sender:
        sender.send("s", {"a": 1})


@pytest.mark.parametrize("row_count", [2, 10_000])
def test_send_raises_when_the_buffer_is_full(unused_endpoint, row_count):
    rows = np.zeros((row_count, 3))
    with pytest.raises(ConnectionError, match="took no rows"), Sender(unused_endpoint, timeout=0.1) as sender:
        for _ in range(MAX_DISCONNECTED_MESSAGES + 1):
            sender.send("s", rows)
        pytest.fail("the buffer is unbounded")


def test_sending_resumes_after_a_timeout_and_falls_back_with_one_warning(unused_endpoint, daemon):
    warnings = []
    receiver = daemon.create_socket(zmq.PULL, rcvhwm=0)
    with Sender(unused_endpoint, timeout=0.5, on_warning=warnings.append) as sender:
        sent_count = 0
        with pytest.raises(ConnectionError):
            while True:
                sender.send("s", [[sent_count]])
                sent_count += 1
        receiver.bind(unused_endpoint)
        values = [np.frombuffer(receiver.recv_multipart()[1])[0] for _ in range(sent_count)]
        assert values == list(range(sent_count))
        sender.send("s", {"later": 1})
        assert b"later" in receiver.recv()
        sender.wait_until_delivered()
    assert len(warnings) == 1 and "unacknowledged" in warnings[0]


def test_rejections_are_reported_and_raised_at_close_while_other_rows_are_delivered(shared_daemon):
    warnings = []
    sender = Sender(shared_daemon.inputs[0], on_warning=warnings.append)
    sender.send("rejections", np.eye(3))
    sender.send("rejections", np.ones((20, 5)))
    sender.send("rejections", {"site": "Leeds"})
    sender.send_lines("rejections-log", ["x" * (17 << 20)])
    sender.wait_until_delivered()
    assert len(warnings) == 3
    sender.send("rejections", np.eye(3))
    with pytest.raises(RejectedRowsError) as error_info:
        sender.close()
    assert error_info.value.row_counts == {"wrong_width": 20, "no_fields": 1, "too_large": 1}
    assert shared_daemon.get_row_count("rejections") == 6
    sender.close()  # raises only once


def test_rows_rejected_as_they_leave_a_backlog_are_reported(shared_daemon):
    rows = np.random.default_rng(0).normal(size=(30_000, 3))
    with pytest.raises(RejectedRowsError) as error_info, Sender(shared_daemon.inputs[0]) as sender:
        sender.send("deferred", rows, fields=["a", "b", "c"])
        sender.send("deferred", {"d": 1})  # this change of fields waits behind the rows, which wait for fits
        sender.send("deferred", np.ones((7, 9)))
    assert error_info.value.row_counts == {"wrong_width": 7}


def test_rejections_are_reported_only_to_their_sender(shared_daemon):
    with Sender(shared_daemon.inputs[0]) as valid_sender:
        with pytest.raises(RejectedRowsError), Sender(shared_daemon.inputs[0]) as invalid_sender:
            for _ in range(100):
                valid_sender.send("attributed", {"a": 1})
                invalid_sender.send("attributed", {"a": "text"})
        assert not valid_sender.rejections.row_counts


@pytest.mark.parametrize("ack_endpoint", ["nowhere", ["ipc://a", "ipc://b"]])
def test_invalid_ack_endpoint_is_rejected(unused_endpoint, ack_endpoint):
    with pytest.raises(ValueError, match="endpoint"):
        Sender(unused_endpoint, ack_endpoint=ack_endpoint)


def test_proxy_without_a_daemon_is_a_timeout_and_not_a_refusal():
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        sender = Sender(f"tcp://127.0.0.1:{proxy.getsockname()[1]}", timeout=0.1)
        for _ in range(6):
            proxy.accept()[0].close()
            sender.send("s", generate_normal_rows(2))
        with pytest.raises(ConnectionError, match="took no rows"):
            sender.close()


def test_close_raises_if_an_unacknowledged_receiver_stops_reading(daemon):
    stalled = daemon.create_socket(zmq.PULL, rcvhwm=1, rcvbuf=4096)
    stalled.bind(ANY_PORT)
    sender = Sender(stalled.last_endpoint.decode(), timeout=0.5)
    sender.send("s", np.zeros((40_000, 100)))
    with pytest.raises(ConnectionError, match="took no rows"):
        sender.close()


def test_sending_to_the_output_endpoint_raises(shared_daemon):
    with pytest.raises(ConnectionError), Sender(shared_daemon.output, timeout=0.5) as sender:
        sender.send("s", {"a": 1})
