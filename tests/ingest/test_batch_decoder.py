"""The fast path for uniform records gives the same rows as decoding one by one."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdet.ingest.formats.batch_decoder import MIN_BATCH_ROWS, decode_row_batch
from streamdet.ingest.formats.documents import MIN_BATCH_MESSAGES
from streamdet.ingest.formats.json import JSON_CODEC
from tests.ingest.recording_sink import decode

LAYOUTS = [
    lambda row: {"values": dict(zip("abc", row, strict=True))},
    lambda row: {"values": row},
    lambda row: {"f0": row[0], "é": row[1], "on": row[2] > 0, "t": row[2]},
    lambda row: {"single": round(100 * row[0])},
    lambda row: {"values": {"a": row[0] if row[0] > 0 else None, "b": row[1]}},
    lambda row: {"values": [None if value > 1 else value for value in row]},
]
IRREGULARITIES = [
    {"time": "soon"},
    {"time": 1.7e9},
    {"time": 1_700_000_000_123_456_789},
    {"time": True},
    {"timestamp": 0},
    {"seq": -1},
    {"stream": 7},
    {"extra": 1.5},
    {"values": [1.0]},
    {"single": None},
]


def generate_payloads(rng, layout, keys, irregularity):
    for index in range(300):
        metadata = {"stream": f"s{index % 3}", "time": 1.7e12 + index, "timestamp": 1.8e9, "seq": index // 2}
        record = {key: metadata[key] for key in keys} | layout(rng.normal(size=3).tolist())
        yield json.dumps(record | irregularity if rng.random() < 0.005 else record).encode()


@settings(max_examples=80)
@given(
    st.integers(0, 99),
    st.sampled_from(LAYOUTS),
    st.sets(st.sampled_from(["stream", "time", "timestamp", "seq"])).map(sorted),
    st.sampled_from(IRREGULARITIES),
    st.sampled_from(["payload", "topic", "list"]),
)
def test_batched_decoding_equals_single_decoding(seed, layout, keys, irregularity, framing):
    payloads = list(generate_payloads(np.random.default_rng(seed), layout, keys, irregularity))
    messages = [[b"topic", payload] if framing == "topic" else [payload] for payload in payloads]
    for start in range(0, len(messages), MIN_BATCH_MESSAGES):
        chunk = messages[start : start + MIN_BATCH_MESSAGES]
        single_sinks = list(map(decode, chunk))
        if framing == "list":
            chunk = [b"[" + b",".join(payloads[start : start + MIN_BATCH_MESSAGES]) + b"]"]
        batch_sink = decode(*chunk)
        assert repr(batch_sink.rows) == repr([row for sink in single_sinks for row in sink.rows])
        assert batch_sink.reasons == [reason for sink in single_sinks for reason in sink.reasons]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("time_key", ["time", "timestamp"])
def test_common_layouts_use_the_fast_path(layout, time_key):
    payload = json.dumps(layout([1.0, 2.0, 3.0]) | {time_key: 1.8e9}).encode()
    batch = decode_row_batch([payload] * MIN_BATCH_ROWS, ["a"] * MIN_BATCH_ROWS, set(), JSON_CODEC)
    assert batch.times.tolist() == [1.8e9] * MIN_BATCH_ROWS
