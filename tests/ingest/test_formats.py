"""Line protocol, MessagePack, samples, and the framing of each format."""

import struct
from datetime import UTC, datetime
from itertools import pairwise
from typing import get_args

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdet.config.samples import SampleLayout
from streamdet.config.schema import InputSettings
from streamdet.ingest.formats import get_format
from streamdet.ingest.formats.samples import SampleDecoder
from streamdet.records import FormatName, RejectedInputError
from tests.ingest.recording_sink import NOON, RecordedRow, decode, read_case

SINGLE_AND_BATCHED = pytest.mark.parametrize("copy_count", [1, 20])
EVENT_TIME = msgpack.ExtType(0, struct.pack(">II", NOON, 0))


def create_framer(format_name):
    layout = {"dtype": "float32", "width": 3, "rate": 1} if format_name == "samples" else {}
    return get_format(format_name).create_framer(InputSettings(format=format_name, **layout))


@SINGLE_AND_BATCHED
@pytest.mark.parametrize(
    ("line", "stream", "values", "time"),
    [
        (b"cpu a=1.5,b=-2i,c=3u 1767268800000000000", "cpu", {"a": 1.5, "b": -2, "c": 3}, NOON),
        (b"cpu,z=1,host=a a=1e3 1767268800000\r", "cpu,host=a,z=1", {"a": 1000}, NOON),
        (b"cpu,stream=p1 pi=1.,u=.5,time=1.E+2", "p1", {"pi": 1, "u": 0.5, "time": 100}, None),
        (b"m a=t,b=FALSE,c=true,d=F", "m", {"a": 1, "b": 0, "c": 1, "d": 0}, None),
        (b"m on=true,off=false", "m", {"on": 1, "off": 0}, None),
        (rb"my\ m\,1,k\ 1=a\=b\,c f\ \=\,=1", "my m,1,k 1=a=b,c", {"f =,": 1}, None),
        (rb'm s="a \"b\", c=2 \\",n="7",v=1 1767268800', "m", {"v": 1}, NOON),
        (b'm s="one\n\n# two\nthree",v=1 1767268800', "m", {"v": 1}, NOON),
        ('m,at=Köln "q"=1,°C=2'.encode(), "m,at=Köln", {'"q"': 1, "°C": 2}, None),
    ],
)
def test_line_protocol_decodes_to_rows(line, stream, values, time, copy_count):
    sink = decode(b"# a comment\n\n" + b"\n".join([line] * copy_count), format_name="influx")
    assert sink.rows == [RecordedRow(stream, values, time)] * copy_count
    assert not sink.rejections


@pytest.mark.parametrize(
    "line", [b"m", b"m a=", b"m a=1 x", b"m,t a=1", b"m a=1,", b'm a="x', b"m a=NaN", b"m a=1 " + b"9" * 30]
)
def test_invalid_line_protocol_rejects_only_its_line(line):
    sink = decode(b"\n".join([b"m a=1 1"] * 20 + [line, b'm,t=x a=2,s="y" 2']), format_name="influx")
    assert len(sink.rows) == 21
    assert len(sink.rejections) == 1


@SINGLE_AND_BATCHED
@pytest.mark.parametrize(
    ("document", "stream"),
    [
        ({"stream": "p", "time": NOON, "values": {"a": 1.5}}, "p"),
        ([{"time": datetime.fromtimestamp(NOON, UTC), "a": 1.5}], "default"),
        ({"name": "m", "time": msgpack.Timestamp(NOON), "tags": {"h": "x"}, "fields": {"a": 1.5}}, "m,h=x"),
        ([EVENT_TIME, {"a": 1.5}], "default"),
        ([[EVENT_TIME, {}], {"a": 1.5, "log": b"\xff"}], "default"),
    ],
)
def test_msgpack_layouts_decode_to_rows(document, stream, copy_count):
    payload = msgpack.packb(document, datetime=True)
    expected = [RecordedRow(stream, {"a": 1.5}, NOON)] * copy_count
    assert decode(*[payload] * copy_count, format_name="msgpack").rows == expected
    assert decode([b'{"format": "msgpack"}', payload * copy_count]).rows == expected


@pytest.mark.parametrize(
    "payload", [b"\xc1", b"\xdd\xff\xff\xff\xff", b"\x91" * 10_000, msgpack.packb({1: 2.0})]
)
def test_invalid_msgpack_is_rejected(payload):
    assert len(decode(*[payload] * 100, format_name="msgpack").rejections) == 100


MESSAGE_FACTORIES = {
    "json": lambda number: b"%d\n" % number**9,
    "msgpack": lambda number: msgpack.packb({"a": [number] * number}),
    "influx": lambda number: b'm a=1,s="%s" 1\n' % (b"text\n" * (number % 3)),
    "log": lambda number: b"%d items <%d>\n" % (number, number),
    "samples": lambda number: bytes([number] * 12),
}


@given(st.sampled_from(list(MESSAGE_FACTORIES)), st.lists(st.integers(0, 400)))
def test_framer_returns_complete_messages_for_any_chunking(format_name, offsets):
    messages = list(map(MESSAGE_FACTORIES[format_name], range(20)))
    data = b"".join(messages)
    framer = create_framer(format_name)
    output = b""
    for start, end in pairwise([0, *sorted(offsets), len(data) + 400]):
        output += framer.feed(data[start:end])
        assert output in [b"".join(messages[:count]) for count in range(21)]
    assert output == data


@given(st.lists(st.integers(0, 300)))
def test_octet_counted_syslog_is_split_without_newlines(offsets):
    messages = [
        b"<27>1 - host app - - - " + text for text in (b"one", b"two\n\tat a", "é 3".encode(), b"4\n")
    ]
    data = b"".join(b"%d %s" % (len(message), message) for message in messages) + b"<27>a line\n"
    framer = create_framer("log")
    output = b"".join(framer.feed(data[start:end]) for start, end in pairwise([0, *sorted(offsets), 300]))
    assert [line.split(b" - ")[-1] for line in output.splitlines()] == [
        *(b"one", b"two", "é 3".encode(), b"4", b"<27>a line")
    ]


def test_syslog_framer_accepts_mixed_framing_with_a_wrong_count():
    assert create_framer("log").feed(read_case("syslog.log")) == read_case("syslog.log")


@pytest.mark.parametrize("format_name", get_args(FormatName))
def test_every_registered_format_accepts_an_empty_stream(format_name):
    assert create_framer(format_name).feed(b"") == b""


def test_samples_follow_their_layout_and_are_timed_by_count():
    decoder = SampleDecoder(SampleLayout(np.dtype(">i2"), width=2, order="F", rate=10.0, fields=None))
    buffer = np.array([1, 2, 3, -4, -5, -6], ">i2").tobytes()
    first, second, after_loss = (decoder.decode("card", buffer, NOON + delay) for delay in (0.4, 0.5, 60))
    assert first.rows.tolist() == [[1, -4], [2, -5], [3, -6]]
    np.testing.assert_allclose(second.times - NOON, [0.3, 0.4, 0.5], atol=1e-6)
    assert (second.seq, after_loss.seq) == (3, 597)


def test_gnu_radio_header_reveals_a_lost_buffer_and_tags_are_rejected():
    def decode_tagged(offset, tag_count):
        return decoder.decode("radio", struct.pack("<HBQQ", 0x5FF0, 1, offset, tag_count) + bytes(40), NOON)

    decoder = SampleDecoder(SampleLayout(np.dtype("<f4"), width=1, order="C", rate=10.0, fields=None))
    first = decode_tagged(offset=500, tag_count=0)
    third = decode_tagged(offset=520, tag_count=0)
    assert (len(first.rows), third.seq - first.seq, third.times[0] - first.times[0]) == (10, 20, 2)
    with pytest.raises(RejectedInputError, match="GNU Radio tags"):
        decode_tagged(offset=530, tag_count=1)
