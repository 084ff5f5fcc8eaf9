import msgspec
import numpy as np
import pytest

from streamdet.config.schema import InputSettings
from streamdet.ingest.decoder import MessageDecoder
from tests.ingest.recording_sink import RecordingSink

FIELDS = {"pump-1": ("flow", "amps"), "pump-2": ("flow", "amps"), "fan": ("rpm",), "tank": ("level", "pH")}
IRREGULAR_RECORDS = [
    {"stream": "fan", "values": {"rpm": 1.0, "label": "text"}},
    {"stream": "pump-1", "time": "soon", "values": {"flow": 1.0, "amps": 2.0}},
    {"stream": "new", "values": [1.0]},
    {"stream": 7, "rpm": 1.0},
    {"name": "fan", "fields": {"rpm": 2.0}},
    {"name": None, "tags": {"stream": "fan"}, "fields": {"rpm": 2.0}},
    {"metrics": [{"stream": "fan", "rpm": 3.0}]},
    [{"stream": "fan", "rpm": 4.0}],
]


class BatchCountingSink(RecordingSink):
    batch_count = 0

    def add_row_batch(self, batch):
        self.batch_count += 1
        return super().add_row_batch(batch)


def generate_records(random, record_count=300):
    return [
        {"stream": stream, "values": {field: random.normal() for field in FIELDS[stream]}}
        for stream in random.choice(list(FIELDS), record_count).tolist()
    ]


def encode_influx(record):
    fields = ",".join(f"{name}={value}" for name, value in record["values"].items())
    return f"{record['stream']} {fields}".encode()


ENCODERS = {"json": msgspec.json.encode, "msgpack": msgspec.msgpack.encode, "influx": encode_influx}


def decode_both_ways(records, format_name):
    """Return the sinks of one call with all records, and of one call for each."""
    decoder = MessageDecoder(InputSettings(format=format_name))
    messages = [[ENCODERS[format_name](record)] for record in records]
    grouped = BatchCountingSink()
    decoder.decode(messages, grouped, get_stream_fields=FIELDS.get)
    single = RecordingSink()
    for frames in messages:
        decoder.decode([frames], single)
    for sink in (grouped, single):
        sink.rows.sort(key=lambda row: row.stream)  # stable, so that each stream keeps its order
    return grouped, single


@pytest.mark.parametrize("format_name", ENCODERS)
def test_each_layout_becomes_one_batch(format_name):
    grouped, single = decode_both_ways(generate_records(np.random.default_rng(0)), format_name)
    assert grouped.rows == single.rows
    assert grouped.batch_count == len(set(FIELDS.values()))


@pytest.mark.parametrize("format_name", ["json", "msgpack"])
@pytest.mark.parametrize("irregular_record", IRREGULAR_RECORDS)
def test_irregular_record_changes_no_streams_rows_or_order(format_name, irregular_record):
    records = generate_records(np.random.default_rng(1))
    records.insert(100, irregular_record)
    grouped, single = decode_both_ways(records, format_name)
    assert grouped.rows == single.rows
    assert grouped.reasons == single.reasons
