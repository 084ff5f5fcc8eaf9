"""JSON rows, blocks and rejections."""

import json
from math import nan

import numpy as np
import pytest

from tests.ingest.recording_sink import NOON, RecordedRow, decode

TABLE = np.arange(6.0).reshape(3, 2)


def decode_frames(*frames):
    return decode([frame if isinstance(frame, bytes) else json.dumps(frame).encode() for frame in frames])


def create_nested_json(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def create_block_frames(**header):
    return [{"dtype": "float64", "shape": [3, 2], **header}, TABLE.tobytes()]


@pytest.mark.parametrize(
    ("frames", "stream", "values"),
    [
        ([{"stream": "p", "values": {"a": 1.5, "b": 2}}], "p", {"a": 1.5, "b": 2}),
        ([{"stream": "p", "a": 1, "motor": {"amps": 2}}], "p", {"a": 1, "motor.amps": 2}),
        ([{"stream": "p", "values": [1, None]}], "p", [1, nan]),
        ([{"a": nan, "b": None, "c": 1}], "default", {"a": nan, "b": nan, "c": 1}),
        ([{"on": True, "site": "Leeds", "a": "2.5"}], "default", {"on": 1, "a": 2.5}),
        ([{"stream": 7, "xyz": [1, 2]}], "7", {"xyz.0": 1, "xyz.1": 2}),
        ([{"time": nan, "a": 1}], "default", {"a": 1}),
        ([b"topic", {"a": 1}], "topic", {"a": 1}),
        ([b"topic", {"stream": "p", "a": 1}], "p", {"a": 1}),
        ([b'topic {"a": 1}'], "topic", {"a": 1}),
        ([b' {"a": 1}\r\n'], "default", {"a": 1}),
        ([b'\xef\xbb\xbf{"a": 1, "unit": "\xb0C"}'], "default", {"a": 1}),
        ([b"", {"a": 1}], "default", {"a": 1}),
        ([create_nested_json(16)], "default", {".".join("a" * 16): 1}),
    ],
)
def test_record_layouts_decode_to_a_row(frames, stream, values):
    np.testing.assert_equal(decode_frames(*frames).rows, [RecordedRow(stream, values)])


@pytest.mark.parametrize(
    "time",
    [
        *(NOON * unit for unit in (1, 1.0, 10**3, 10**6, 10**9)),
        *("1767268800", "2026-01-01T12:00:00Z", "2026-01-01t13:00:00+01:00", "2026-01-01 12:00:00"),
    ],
)
def test_time_formats_decode_to_epoch_seconds(time):
    assert decode_frames({"time": time, "seq": 4, "a": 1}).rows == [("default", {"a": 1}, NOON, 4)]


def test_invalid_record_in_a_list_rejects_only_itself():
    sink = decode_frames([{"stream": "p", "a": 1}, "junk", {"stream": "q", "a": 2}])
    assert [row.stream for row in sink.rows] == ["p", "q"]
    assert sink.reasons == ["malformed"]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "uint8", ">f8", "<i4"])
@pytest.mark.parametrize("order", "CF")
def test_block_decodes_in_each_dtype_and_order(dtype, order):
    header = {"dtype": dtype, "shape": [3, 2], "order": order}
    sink = decode_frames(b"topic", header, TABLE.astype(dtype).tobytes(order))
    assert sink.rows == [RecordedRow("topic", values) for values in TABLE.tolist()]


@pytest.mark.parametrize(
    "timing", [{"time": NOON, "rate": 2}, {"times": [NOON, NOON + 0.5, "2026-01-01T12:00:01Z"]}]
)
def test_block_header_gives_stream_fields_times_and_seq(timing):
    sink = decode_frames(*create_block_frames(stream="p", fields=["a", "b"], seq=9, **timing))
    assert sink.rows == [
        ("p", {"a": 0, "b": 1}, NOON, 9),
        ("p", {"a": 2, "b": 3}, NOON + 0.5, 10),
        ("p", {"a": 4, "b": 5}, NOON + 1, 11),
    ]


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        ([b""], "malformed"),
        ([b'{"a": 1'], "malformed"),
        ([[1.0, 2.0]], "malformed"),
        ([{"values": [1, "two"]}], "malformed"),
        ([{"seq": -1, "a": 1}], "malformed"),
        ([b"a", b"b", b"c", b"d"], "malformed"),
        ([{"format": "samples"}, bytes(8)], "malformed"),
        (create_block_frames(shape=[2**40, 2**40]), "malformed"),
        (create_block_frames(dtype="object"), "malformed"),
        (create_block_frames(fields=["a", "a"]), "malformed"),
        ([create_nested_json(17)], "too_deep"),
        ([create_nested_json(100_000)], "too_deep"),
        ([{"site": "Leeds"}], "no_fields"),
        ([{"values": []}], "no_fields"),
        (create_block_frames(shape=[3, 0]), "no_fields"),
        ([{"time": "noon", "a": 1}], "bad_time"),
        ([{"time": 1e30, "a": 1}], "bad_time"),
        (create_block_frames(times=[NOON]), "bad_time"),
        ([{"stream": ["p"], "a": 1}], "bad_name"),
        ([b"\xff", {"a": 1}], "bad_name"),
    ],
)
def test_invalid_message_is_rejected_with_its_reason(frames, reason):
    sink = decode_frames(*frames)
    assert sink.reasons == [reason]
    assert not sink.rows


@pytest.mark.parametrize("key", [b"stream", b"time", b"seq", b"a"])
def test_nesting_that_parses_but_overflows_repr_is_rejected(key):
    # The depths at which the parsers and repr() overflow depend on the stack size.
    for depth in np.geomspace(1000, 200_000, 40).astype(int).tolist():
        sink = decode_frames(b'{"b": NaN, "%s": %s}' % (key, create_nested_json(depth)))
        assert len(sink.rejections) == 1
        assert not sink.rows


@pytest.mark.parametrize("format_name", ["json", "msgpack", "influx"])
@pytest.mark.parametrize(
    "payload",
    [b"login password=horse was refused", b"password=horse", b'{"password": "horse"}', b'{"token": "horse"'],
)
def test_rejection_quotes_no_secret(format_name, payload):
    (rejection,) = decode(payload, format_name=format_name).rejections
    assert "horse" not in str(rejection)
