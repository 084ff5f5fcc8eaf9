import json
import time

import numpy as np
import pytest
import zmq

from streamdet import Detector
from streamdet.daemon.publisher import BURST_SECONDS
from streamdet.daemon.worker import MAX_UNSENT_MESSAGES
from tests.daemons import ANY_PORT, receive_messages, receive_verdicts, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows


def test_verdicts_are_published_in_order_with_their_topics(shared_daemon):
    reader = shared_daemon.subscribe()
    rows = generate_faulty_rows(1200, 1000, 1050)
    shared_daemon.feed_rows("all", rows, fields=["a", "b", "c"], time=1.7e9, rate=1)
    expected = Detector().process(rows, 1.7e9 + np.arange(1200))
    frames = [reader.recv_multipart() for _ in range(1200 + len(expected.events))]
    messages = [json.loads(body) for _, body in frames]
    verdicts = [message for message in messages if "event" not in message]
    assert [message["seq"] for message in messages] == list(range(len(messages)))
    assert [(verdict["row"], verdict["time"]) for verdict in verdicts] == [
        (row, 1.7e9 + row) for row in range(1200)
    ]
    np.testing.assert_array_equal(np.array([verdict["score"] for verdict in verdicts], float), expected.score)
    np.testing.assert_array_equal(
        np.array([verdict["distance"] for verdict in verdicts], float), expected.distance
    )
    for (topic, _), message in zip(frames, messages, strict=True):
        assert (
            topic == (b"incident" if "event" in message else b"flag" if message["flag"] else b"ok") + b".all"
        )
    cause = verdicts[1000]["causes"][0]
    assert (cause["field"], cause["value"]) == ("b", rows[1000, 1])
    assert cause["share"] > 0.5 and abs(cause["expected"]) < 2
    assert next(message["event"] for message in messages if "event" in message) == "opened"


def test_flags_over_the_rate_limit_are_counted_and_incidents_are_published(daemon):
    daemon.configure(output={"max_flags_per_second": 1}, detector={"min_incident": 100})
    reader = daemon.start().subscribe()
    rows = generate_faulty_rows(2600, 2000, 2300)
    daemon.feed_rows("s", rows)
    messages = []
    while not messages or messages[-1].get("event") != "closed":
        messages += receive_messages(reader, 1)
    while reader.poll(100):
        messages += receive_messages(reader, 1)
    flags = [message for message in messages if "event" not in message]
    assert all(message["flag"] for message in flags) and BURST_SECONDS <= len(flags) < 100
    assert len(flags) + daemon.get_metric("suppressed_flags_total") == daemon.get_metric("flags_total", "s")


def test_push_output_applies_backpressure_without_loss_or_blocking_a_stop(daemon):
    inputs = [{"endpoint": ANY_PORT, "queue": 2}]
    daemon.configure(input=inputs, output={"socket": "push", "publish": "all"})
    daemon.start().feed_rows("s", generate_normal_rows(MAX_UNSENT_MESSAGES + 1))
    push = daemon.create_socket(zmq.PUSH, daemon.inputs[0], sndhwm=2, sndtimeo=500)
    sent_count = 0
    with pytest.raises(zmq.Again):
        while sent_count < 10_000:
            push.send(b'{"a": 1}'.ljust(50_000))
            sent_count += 1
    assert daemon.get_row_count("default") == 0
    reader = daemon.create_socket(zmq.PULL, daemon.output)
    assert [verdict["row"] for verdict in receive_verdicts(reader, MAX_UNSENT_MESSAGES + 1 + sent_count)] == [
        *range(MAX_UNSENT_MESSAGES + 1),
        *range(sent_count),
    ]

    reader.close()
    wait_until(
        lambda: daemon.feed_rows("s", generate_normal_rows(1)) or daemon.get_metric("output_waiting_messages")
    )
    assert daemon.stop() == 0
    assert "dropped, because no reader received them" in daemon.log


def test_publisher_disconnect_on_a_full_input_does_not_abort_the_daemon(daemon):
    publisher = daemon.create_socket(zmq.XPUB)
    reader = daemon.create_socket(zmq.PULL)
    publisher.bind(ANY_PORT)
    source = {"endpoint": publisher.last_endpoint.decode(), "bind": False, "socket": "sub", "queue": 2}
    output = {
        "endpoint": f"ipc://{daemon.config.parent}/out",
        "bind": True,
        "socket": "push",
        "publish": "all",
    }
    daemon.configure(input=[{"endpoint": ANY_PORT}, source], output=output)
    daemon.start().feed_rows("s", generate_normal_rows(MAX_UNSENT_MESSAGES + 1))
    publisher.recv()
    for _ in range(20):
        publisher.send(b'{"a": 1}')
    publisher.close(1000)
    time.sleep(4.5)  # heartbeats on the full connection would abort libzmq within this time
    reader.connect(daemon.output)
    assert receive_verdicts(reader, MAX_UNSENT_MESSAGES + 2)[-1]["stream"] == "default"


def test_stalled_reader_of_a_connecting_output_does_not_block_a_stop(daemon):
    reader = daemon.create_socket(zmq.PULL, rcvhwm=1, rcvbuf=4096)
    reader.bind(ANY_PORT)
    output = {"endpoint": reader.last_endpoint.decode(), "bind": False, "socket": "push", "publish": "all"}
    daemon.configure(output=output)
    daemon.start().feed_rows("s", generate_normal_rows(50_000))
    assert receive_messages(reader, 1)[0]["row"] == 0
    assert daemon.stop() == 0
