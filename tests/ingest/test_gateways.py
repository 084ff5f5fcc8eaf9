"""Ordinary traffic of metric agents and MQTT gateways."""

from math import inf, nan

import numpy as np
import pytest

from streamdet.ingest.conventions import is_good_quality
from streamdet.ingest.files.format_detection import detect_format
from tests.ingest.recording_sink import RecordedRow, decode, read_case

NEW_YEAR = 1798761600
JSON_BATCH_HEADER = b'{"format": "json"}'


def test_metric_events_give_a_stream_per_host_and_a_field_per_series():
    assert decode([JSON_BATCH_HEADER, read_case("vector_metrics.jsonl")]).rows == [
        RecordedRow("web-a", {"load1,collector=load,namespace=host": 0.4}, NEW_YEAR),
        RecordedRow("web-b", {"memory_free_bytes,collector=memory,namespace=host": 8.1e9}, NEW_YEAR),
        RecordedRow("web-a", {"cpu_seconds_total,cpu=3,mode=idle,namespace=host": 912.5}, NEW_YEAR),
    ]


def test_port_added_by_a_relay_is_not_a_field():
    sink = decode(read_case("vector_socket_source.jsonl"), b'{"port": 3}')
    assert sink.rows == [
        RecordedRow("p1", {"flow": 31.9}, NEW_YEAR + 0.5),
        RecordedRow("default", {"port": 3}),
    ]


@pytest.mark.parametrize("mapping", [{}, {"quality_key": "Quality"}])
def test_opc_ua_status_code_decides_quality(mapping):
    sink = decode(read_case("opcua_uncertain.influx"), format_name="influx", **mapping)
    assert [row.values for row in sink.rows] == [{"flow": 31.9}, *[{"flow": inf}] * 3]


@pytest.mark.parametrize(
    ("quality", "expected"),
    [
        *((quality, True) for quality in ("Good", "OK (0x0)", "GoodClamped (0x00300000)", "192", "0xC0")),
        *((quality, True) for quality in ("Quality.Good", "StatusGood", "0x00000000", str(0x300000))),
        *((quality, False) for quality in ("Bad", "0", "0x18", "0x808C0000", "Uncertain: last good value")),
    ],
)
def test_quality_forms(quality, expected):
    assert is_good_quality(quality) == expected


def test_telegraf_defaults_are_not_rejected():
    sink = decode(read_case("telegraf_defaults.influx"), format_name="influx")
    assert not sink.rejections
    assert len(sink.rows) == 5
    assert sink.rows[-1] == RecordedRow("exec,host=a", {"code": 2}, NEW_YEAR)


def test_telegraf_json_batch_skips_text_only_points():
    sink = decode(b'{"metrics": [{"name": "m", "fields": {"a": 1}}, {"name": "m", "fields": {"s": "up"}}]}')
    assert sink.rows == [RecordedRow("m", {"a": 1})]
    assert not sink.rejections


def test_common_mqtt_payloads_give_rows_and_no_rejection():
    sink = decode([JSON_BATCH_HEADER, read_case("mqtt_common.txt")], pattern="plant/{stream}/{field}")
    room = {"state": 1, "power": 12, "linkquality": 102, "update.installed_version": -1}
    expected = [
        RecordedRow(
            "tele/plug1/SENSOR", {"ENERGY.Total": 12.5, "ENERGY.Power": 40, "DS18B20.Temperature": 21.5}
        ),
        RecordedRow("stat/plug1/RESULT", {"POWER": 1}),
        RecordedRow("zigbee2mqtt/Living room", room, NEW_YEAR),
        RecordedRow("homeassistant/sensor/flow/state", {"value": 31.9}),
        *[RecordedRow("homeassistant/sensor/flow/state", {"value": inf})] * 2,
        RecordedRow("esphome/sensor/flow/state", {"value": nan}),
        RecordedRow("p17", {"flow": 31.9}),
        *[RecordedRow("p17", {"flow": 31.9}, NEW_YEAR)] * 2,
    ]
    np.testing.assert_equal(sink.rows, expected)
    assert not sink.rejections


@pytest.mark.parametrize(
    ("topic", "payload", "value"),
    [
        (b"home/Living room", b"21.5", 21.5),
        (b"home/Living Room Temperature", b"21.5", 21.5),
        (b"plant/pump 17", b"OFF", 0),
        (b"plant/p1/heat", "21.5 °C".encode(), 21.5),
        (b"plant/p1/heat", b"21.5\xb0C", 21.5),
        (b"plant/p1/level", b"48 %", 48),
        (b"plant/p1/on", b'"ON"', 1),
        (b"plant/p1/status", b"Error 4", None),
        (b"plant/p1/status", b"pump stopped with exit code 4", None),
        (b"plant/p1/status", b"[WARN] low oil", None),
        (b"plant/p1/version", b"1.2.3", None),
        (b"plant/p1/boot", b"2027-01-01T00:00:00", None),
    ],
)
def test_text_payload_decodes_alike_from_frames_and_from_a_line(topic, payload, value):
    for sink in decode([topic, payload]), decode(topic + b" " + payload):
        assert sink.rows == ([] if value is None else [RecordedRow(topic.decode(), {"value": value})])
        assert not sink.rejections


@pytest.mark.parametrize("payload", [read_case("binary_payload.bin"), b"21,5", b'{"flow": 3'])
def test_unreadable_payload_is_one_rejection_that_names_its_topic(payload):
    sink = decode([b"plant/p1/flow", payload], [b"plant/p1/amps", b"2"])
    assert sink.reasons == ["malformed"]
    assert "plant/p1/flow" in str(sink.rejections[0])
    assert len(sink.rows) == 1


@pytest.mark.parametrize(
    "line", [b'  "volts": 230', b"2026/03/14 15:09:26 disk is slow", b"opened /etc/hosts twice"]
)
def test_text_without_a_topic_is_rejected(line):
    assert decode([JSON_BATCH_HEADER, line]).reasons == ["malformed"]


@pytest.mark.parametrize(
    "line",
    [
        b"2026-01-01T00:00:00Z INFO login password=hunter2 took 35",
        b'INFO login token=hunter2 {"attempt": 2}',
        b"INFO the password is hunter2 and debug is on",
        b"/api/login user=ann password=hunter2 200",
        b"https://ann:hunter2@example.org/ returned 200",
        b"https://ann:hunter2@example.org/ 200",
        b"password=hunter2 5",
        b"user=ann,api_key=hunter2 5",
    ],
)
def test_log_line_does_not_become_a_stream_name(line):
    for sink in decode(line), decode([JSON_BATCH_HEADER, line]):
        assert not sink.rows
        assert sink.reasons == ["malformed"]


@pytest.mark.parametrize("topic", ["valve,bypass=a", "ns=3;s=Plant.Pin", "auth:requests:rate5m"])
def test_topic_with_pairs_names_its_stream(topic):
    assert [row[0] for row in decode(f"{topic} 5".encode()).rows] == [topic]


def test_rejected_log_line_is_quoted_without_its_secret():
    sink = decode(b"INFO login password=hunter2 took 35")
    assert "INFO login password=<*>" in str(sink.rejections[0])


@pytest.mark.parametrize("payload", ["Connected to PLC, v2", "(null)"])
def test_retained_status_is_detected_as_mqtt(payload):
    assert detect_format("-", f"plant/gateway/status {payload}\n") == "mqtt"
