"""`[mapping]`."""

import json
from math import inf

import pytest

from streamdet.config.schema import MappingSettings
from streamdet.config.validation import parse_section
from streamdet.errors import SettingsError
from tests.ingest.recording_sink import NOON, RecordedRow, decode

PLANT = {"pattern": "plant/{stream}/{field}"}


@pytest.mark.parametrize("copy_count", [1, 20])
@pytest.mark.parametrize(
    ("message", "mapping", "expected"),
    [
        (b"plant/p17/flow 31.9", {}, [("plant/p17/flow", {"value": 31.9})]),
        (b"plant/pump 17/on ON", PLANT, [("pump 17", {"on": 1})]),
        (b'plant/p/flow {"value": 3, "unit": "l / s", "n": 9}', PLANT, [("p", {"flow": 3})]),
        (b'plant/p/flow {"value": 3, "quality": 192}', PLANT, [("p", {"flow": 3})]),
        (b'plant/p/flow {"value": "I/O Timeout", "quality": "BadNoData"}', PLANT, [("p", {"flow": inf})]),
        (b'plant/p/motor {"amps": 1, "volts": 2}', PLANT, [("p", {"motor.amps": 1, "motor.volts": 2})]),
        (b'other {"a": 1}', PLANT, [("other", {"a": 1})]),
        (b'site/p/data {"a": 1, "b": 2}', {"pattern": "*/{stream}/data", "leave": ["b"]}, [("p", {"a": 1})]),
        (b'{"a1": 1, "b": 2, "a2": 3}', {"take": ["a*"]}, [("default", {"a1": 1, "a2": 3})]),
        (
            b'{"id": "p", "a": 1, "q": 0}',
            {"name_key": "id", "quality_key": "q", "good": [0]},
            [("p", {"a": 1})],
        ),
        (
            b'{"p_a": 1, "q_a": 2, "p_b_c": 3, "x": 4}',
            {"pattern": ["{stream}:{field}", "{stream}_{field}"]},
            [("p", {"a": 1, "b_c": 3}), ("q", {"a": 2}), ("default", {"x": 4})],
        ),
    ],
)
def test_names_map_to_streams_and_fields(message, mapping, expected, copy_count):
    messages = [message] * copy_count
    for sink in (
        decode(*messages, **mapping),
        decode([b'{"format": "json"}', b"\n".join(messages)], **mapping),
    ):
        assert sink.rows == [RecordedRow(*row) for row in expected] * copy_count
        assert not sink.rejections


def test_block_is_split_by_its_column_names():
    header = json.dumps({"dtype": "u1", "shape": [1, 2], "fields": ["plant/p/a", "plant/q/a"]}).encode()
    assert decode([header, b"\1\2"], **PLANT).rows == [RecordedRow("p", {"a": 1}), RecordedRow("q", {"a": 2})]


def test_time_key_takes_precedence_over_conventional_keys():
    sink = decode(*[b'{"sampled": 1767268800, "timestamp": 1767268805, "a": 1}'] * 100, time_key="sampled")
    assert sink.rows == [RecordedRow("default", {"a": 1}, NOON)] * 100


@pytest.mark.parametrize("pattern", ["plant/*", "{pump}/{field}", "{stream}{field}"])
def test_invalid_pattern_is_a_settings_error(pattern):
    with pytest.raises(SettingsError, match="pattern"):
        parse_section({"pattern": pattern}, MappingSettings)
