"""An unexpected exception while decoding rejects one message in the daemon, and propagates elsewhere."""

import pytest

from streamdet.config.schema import InputSettings
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.formats import json as json_format
from tests.ingest.recording_sink import RecordingSink

BLOCK_HEADER = b'{"dtype": "uint8", "shape": [1, 1]}'


class FailingSink(RecordingSink):
    def add_row(self, row):
        if row[0] == "bad":
            raise KeyError("password=hunter2")
        super().add_row(row)


@pytest.mark.parametrize(
    ("format_name", "create_frames"),
    [
        ("json", lambda stream: [stream, b'{"a": 1}']),
        ("json", lambda stream: [stream, BLOCK_HEADER, b"\1"]),
        ("msgpack", lambda stream: [stream, b"\x81\xa1a\x01"]),
        ("influx", lambda stream: [stream + b" a=1"]),
    ],
)
def test_exception_rejects_only_its_message(format_name, create_frames):
    sink = FailingSink()
    decoder = MessageDecoder(InputSettings(format=format_name), isolate_failures=True)
    decoder.decode([create_frames(stream) for stream in (b"first", b"bad", b"last")], sink)
    assert [row.stream for row in sink.rows] == ["first", "last"]
    assert sink.reasons == ["malformed"]
    assert "KeyError" in str(sink.rejections[0])
    assert "hunter2" not in str(sink.rejections[0])


def test_parser_exception_rejects_only_its_message(monkeypatch):
    monkeypatch.setattr(json_format, "parse_text_payload", lambda payload, topic: 1 / 0)
    sink = RecordingSink()
    MessageDecoder(isolate_failures=True).decode([[b"a 1"], [b"b ON"], [b"c 3"]], sink)
    assert [row.stream for row in sink.rows] == ["a", "c"]
    assert sink.reasons == ["malformed"]


def test_exception_propagates_by_default():
    with pytest.raises(KeyError):
        MessageDecoder().decode([[b"bad", b'{"a": 1}']], FailingSink())
