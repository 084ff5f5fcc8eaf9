import json
import threading

import numpy as np
import pytest
import zmq

from streamdet.daemon.inputs.zeromq import HARD_LIMIT_FACTOR
from streamdet.records import REJECTION_REASONS
from tests.daemons import ANY_PORT, Daemon, wait_until
from tests.engine.harness import generate_normal_rows
from tests.tcp_proxy import TcpProxy

MB = 1 << 20


def create_bound_socket(daemon, socket_type):
    socket = daemon.create_socket(socket_type)
    socket.bind(ANY_PORT)
    return socket, socket.last_endpoint.decode()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """A running daemon with every kind of ZeroMQ input. `producers` holds the peer socket of each."""
    with Daemon(tmp_path_factory.mktemp("inputs")) as daemon:
        push, push_endpoint = create_bound_socket(daemon, zmq.PUSH)
        pub, pub_endpoint = create_bound_socket(daemon, zmq.PUB)
        proxied_pub, proxied_endpoint = create_bound_socket(daemon, zmq.PUB)
        daemon.proxy = TcpProxy(proxied_endpoint)
        inputs = [
            {"endpoint": ANY_PORT},
            {"endpoint": ANY_PORT, "socket": "sub"},
            {"endpoint": push_endpoint, "bind": False},
            {"endpoint": pub_endpoint, "bind": False, "socket": "sub", "topics": ["plant"]},
            {"endpoint": pub_endpoint, "bind": False, "socket": "sub", "topics": ["yard"]},
            {"endpoint": daemon.proxy.endpoint, "bind": False, "socket": "sub"},
            {"endpoint": f"ipc://{tmp_path_factory.mktemp('i')}/in"},
        ]
        daemon.configure(input=inputs, limits={"message_mb": 1, "fields": 100, "memory_mb": 200})
        daemon.start()
        daemon.producers = {
            "bound-pull": daemon.connect_push(0),
            "bound-sub": daemon.create_socket(zmq.PUB, daemon.inputs[1]),
            "connecting-pull": push,
            "connecting-sub": pub,
            "proxied": proxied_pub,
            "ipc": daemon.connect_push(6),
        }
        yield daemon
        daemon.proxy.close()


def send_until_received(daemon, producer, topic):
    def send_and_count_rows():
        daemon.producers[producer].send_multipart([topic.encode(), b'{"a": 1}'])
        return daemon.get_row_count(topic)

    return wait_until(send_and_count_rows)


@pytest.mark.parametrize("producer", ["bound-pull", "bound-sub", "connecting-pull", "connecting-sub", "ipc"])
def test_each_input_kind_receives_rows(daemon, producer):
    assert send_until_received(daemon, producer, f"plant-{producer}")


def test_sub_input_receives_only_its_topics(daemon):
    send_until_received(daemon, "connecting-sub", "yard-1")
    send_until_received(daemon, "connecting-sub", "plant-1")
    daemon.producers["connecting-sub"].send_multipart([b"office", b'{"a": 1}'])
    send_until_received(daemon, "connecting-sub", "plant-2")
    assert daemon.get_row_count("office") == 0


def test_reload_succeeds_with_inputs_that_share_an_endpoint(daemon):
    assert daemon.reload()


def test_all_message_shapes_feed_the_same_stream(daemon):
    header = {"dtype": "float32", "shape": [2, 2], "fields": ["flow", "motor.amps"]}
    buffer = np.ones((2, 2), np.float32).tobytes()
    daemon.send({"stream": "shapes", "time": 1767225600.5, "values": {"flow": 32.0, "motor.amps": 1.33}})
    daemon.send({"stream": "shapes", "flow": float("nan"), "motor": {"amps": 1.33}})
    daemon.send({"stream": "shapes", "values": [32.0, 1.33]})
    daemon.send([{"stream": "shapes", "flow": 32.0}, {"stream": "shapes", "flow": None}])
    daemon.send(b"shapes", {"flow": 32.0})
    daemon.send(b'shapes {"flow": 32.0}')
    daemon.send(b"shapes", header, buffer)
    daemon.send(header | {"stream": "shapes"}, buffer)
    wait_until(lambda: daemon.get_row_count("shapes") == 11)
    assert daemon.get_status("shapes")["fields"] == 2


def test_rejections_are_counted_by_reason_and_logged_at_a_bounded_rate(daemon):
    before = daemon.get_metrics()
    daemon.feed_rows("narrow", generate_normal_rows(5))
    invalid_messages = {
        "malformed": b"{",
        "too_deep": b'{"a":' * 20 + b"1" + b"}" * 20,
        "no_fields": {"site": "Leeds"},
        "bad_time": {"time": "noon", "a": 1},
        "bad_name": {"stream": "x" * 300, "a": 1},
        "too_many_fields": {"stream": "wide", "values": [0] * 101},
        "wrong_width": {"stream": "narrow", "values": [1]},
    }
    for message in [*invalid_messages.values()] * 50:
        daemon.send(message)
    daemon.feed_rows("narrow", generate_normal_rows(5))
    after = daemon.get_metrics()
    rejected_counts = {
        reason: after["rejected_total", reason] - before["rejected_total", reason]
        for reason in REJECTION_REASONS
    }
    assert rejected_counts == dict.fromkeys(REJECTION_REASONS, 0) | dict.fromkeys(invalid_messages, 50)
    assert 1 <= daemon.log.count("refused (malformed)") <= 6


@pytest.mark.parametrize(
    "frames", [[b" " * (MB + 1)], [b" " * 1000] * 1100], ids=["one frame", "many frames"]
)
def test_oversize_message_is_rejected_and_later_messages_are_kept(daemon, frames):
    before = daemon.get_metric("rejected_total", "too_large")
    daemon.send(*frames)
    daemon.feed_rows("later", generate_normal_rows(3))
    assert daemon.get_metric("rejected_total", "too_large") == before + 1


@pytest.mark.parametrize(
    ("producer", "input_index"), [("bound-pull", 0), ("connecting-pull", 2), ("connecting-sub", 3)]
)
def test_input_reconnects_after_a_frame_over_the_hard_limit(daemon, producer, input_index):
    send_until_received(daemon, producer, f"plant-before-{producer}")
    before = daemon.get_metric("disconnects_total", daemon.inputs[input_index])
    daemon.producers[producer].send_multipart([b"plant", b" " * (HARD_LIMIT_FACTOR * MB + 1)])
    wait_until(lambda: daemon.get_metric("disconnects_total", daemon.inputs[input_index]) > before)
    assert send_until_received(daemon, producer, f"plant-after-{producer}")


def test_sub_input_reconnects_after_a_heartbeat_timeout(daemon):
    send_until_received(daemon, "proxied", "before-stall")
    daemon.proxy.stall_connections()
    assert send_until_received(daemon, "proxied", "after-stall")


def test_gaps_in_seq_are_counted_as_lost_rows(daemon):
    before = daemon.get_metric("lost_rows_total")
    daemon.send([{"stream": "gaps", "seq": seq, "a": 1} for seq in (0, 1, 5, 6)])
    wait_until(lambda: daemon.get_row_count("gaps") == 4)
    assert daemon.get_metric("lost_rows_total") == before + 3


def test_flooded_input_does_not_starve_other_inputs_or_scrapes(daemon):
    done = threading.Event()
    message = json.dumps([{"stream": "flood", "a": 1}, *[{}] * 500]).encode()

    def flood_input():
        with daemon.context.socket(zmq.PUSH) as push:
            push.sndhwm = 10
            push.linger = 0
            push.sndbuf = 4096
            push.connect(daemon.inputs[6])
            while not done.is_set():
                if push.poll(50, zmq.POLLOUT):
                    push.send(message)

    producer_thread = threading.Thread(target=flood_input)
    producer_thread.start()
    try:
        wait_until(lambda: daemon.get_row_count("flood"))
        daemon.feed_rows("low-rate", generate_normal_rows(3))
        assert daemon.get_metric("rows_total", "low-rate") == 3
    finally:
        done.set()
        producer_thread.join()
