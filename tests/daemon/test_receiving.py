import sys

import pytest
import zmq

from streamdet.daemon.inputs.base import MAX_FRAME_COUNT, MAX_READ_BYTES, MAX_READ_MESSAGES
from streamdet.daemon.inputs.receiving import receive_queued_messages


@pytest.fixture
def queue_messages():
    """Return a function that queues messages on a PULL socket, and returns the socket."""
    with zmq.Context() as context, context.socket(zmq.PUSH) as writer, context.socket(zmq.PULL) as reader:
        writer.linger = 0
        writer.hwm = 0
        reader.hwm = 0
        reader.bind("inproc://input")
        writer.connect("inproc://input")

        def send_messages(messages):
            for frames in messages:
                writer.send_multipart(frames)
            reader.poll(1000 if messages else 0)
            return reader

        yield send_messages


def test_messages_keep_their_frames_and_order(queue_messages):
    expected = [[b"one"], [b""], [b"topic", b"\0payload"], [b"a", b"", bytes(range(256)) * 300]]
    assert receive_queued_messages(queue_messages(expected), max_message_bytes=1 << 20) == (expected, 0)
    assert receive_queued_messages(queue_messages([]), max_message_bytes=1 << 20) == ([], 0)


def test_oversize_message_is_discarded_whole_and_its_size_is_returned(queue_messages):
    socket = queue_messages([[b"x" * 10], [b"x" * 6, b"x" * 5, b"x"], [b"after"]])
    assert receive_queued_messages(socket, max_message_bytes=10) == ([[b"x" * 10]], 12)
    assert receive_queued_messages(socket, max_message_bytes=10) == ([[b"after"]], 0)


def test_only_one_surplus_frame_is_kept(queue_messages):
    messages, _ = receive_queued_messages(queue_messages([[b"x"] * 50, [b"after"]]), max_message_bytes=100)
    assert messages == [[b"x"] * (MAX_FRAME_COUNT + 1), [b"after"]]


@pytest.mark.parametrize(("size", "expected_count"), [(1, MAX_READ_MESSAGES), (MAX_READ_BYTES // 4, 4)])
def test_one_read_is_bounded_and_the_next_continues(queue_messages, size, expected_count):
    socket = queue_messages([[b"x" * size]] * (expected_count + 1))
    counts = [len(receive_queued_messages(socket, max_message_bytes=1 << 20)[0]) for _ in range(2)]
    assert counts == [expected_count, 1]


def test_received_objects_have_no_extra_reference(queue_messages):
    received, _ = receive_queued_messages(queue_messages([[b"payload"]]), max_message_bytes=100)
    created = [[bytes(7)]]
    counts = [
        (sys.getrefcount(messages[0]), sys.getrefcount(messages[0][0])) for messages in (received, created)
    ]
    assert counts[0] == counts[1]
