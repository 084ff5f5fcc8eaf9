"""Rows per second for young, settled, wide, sparse, seasonal and multi-mode streams.

A row counts once it has its verdict. A stream starts without a model unless its case says "settled".
"""

import itertools
import time
from functools import partial
from string import ascii_lowercase

import msgspec
import numpy as np
import zmq

from benchmarks.speed.harness import (
    START_TIME,
    Daemon,
    generate_multi_mode_rows,
    generate_rows,
    generate_seasonal_rows,
    generate_times,
    scale_count,
    select_cases,
)
from benchmarks.speed.peers import compare_with_peers
from streamdet import Detector
from streamdet.daemon.precompile import precompile_kernels

BLOCK_ROW_COUNT = 1024
SETTLED_ROW_COUNT = 8000  # More than two default windows.
SEASON_ROW_COUNT = 1500  # 15 days of `generate_times`.
MAX_DETECTOR_SECONDS = 8  # A slower `Detector` is timed on the rows that it has scored by then.


def get_field_names(field_count):
    return [f"sensor_{index}" for index in range(field_count)]


def generate_records(row_count, field_count, stream_count):
    """Yield (stream, values by field), cycling through the streams."""
    field_names = get_field_names(field_count)
    for index, row in enumerate(generate_rows(row_count, field_count, seed=1).round(5)):
        yield f"s{index % stream_count}", dict(zip(field_names, row.tolist(), strict=True))


def measure_messages(daemon, messages, row_count, poll_seconds=0.02):
    producer = daemon.connect(zmq.PUSH)
    send_message = producer.send_multipart if isinstance(messages[0], list) else producer.send
    expected_count = daemon.get_row_count() + row_count
    start_time = time.perf_counter()
    for message in messages:
        send_message(message)
    daemon.wait_for_verdicts(expected_count, poll_seconds)
    return row_count / (time.perf_counter() - start_time)


def measure_json(stream_count, rows_per_stream, field_count=16, *, is_settled=False):
    stream_count = scale_count(stream_count)
    row_count = stream_count * rows_per_stream
    records = generate_records(row_count, field_count, stream_count)
    messages = [msgspec.json.encode({"stream": stream, "values": values}) for stream, values in records]
    with Daemon() as daemon:
        if is_settled:
            rows = generate_rows(SETTLED_ROW_COUNT, field_count)
            daemon.train_streams(stream_count, rows, fields=get_field_names(field_count))
        # Each poll is a scrape, whose cost grows with the number of streams.
        return measure_messages(daemon, messages, row_count, poll_seconds=max(0.02, stream_count / 5000))


def measure_live_json(generate_timed_rows, stream_count=100, rows_per_stream=5000):
    """Train on 15 days of history, then send a row per second of event time to each stream."""
    stream_count = scale_count(stream_count)
    history_times = generate_times(SEASON_ROW_COUNT)
    times = np.concatenate([history_times, history_times[-1] + 1 + np.arange(rows_per_stream)])
    history, rows = np.split(generate_timed_rows(times).round(5), [SEASON_ROW_COUNT])
    field_names = get_field_names(rows.shape[1])
    records = [
        {"time": row_time, "values": dict(zip(field_names, row, strict=True))}
        for row_time, row in zip(times[SEASON_ROW_COUNT:].tolist(), rows.tolist(), strict=True)
    ]
    messages = [
        msgspec.json.encode({"stream": f"s{index}", **record})
        for record in records
        for index in range(stream_count)
    ]
    with Daemon() as daemon:
        daemon.train_streams(stream_count, history, history_times, fields=field_names, rotates=False)
        return measure_messages(daemon, messages, len(messages))


def measure_mixed_json(layout_count=5, streams_per_layout=20, rows_per_stream=5000):
    """Interleave the rows of settled streams whose fields have `layout_count` different sets of names."""
    stream_count = scale_count(streams_per_layout)
    layouts = {
        prefix: [prefix + name for name in get_field_names(16)] for prefix in ascii_lowercase[:layout_count]
    }
    messages = [
        msgspec.json.encode(
            {"stream": f"{prefix}{index % stream_count}", "values": dict(zip(names, row, strict=True))}
        )
        for index, row in enumerate(generate_rows(stream_count * rows_per_stream, seed=1).round(5).tolist())
        for prefix, names in layouts.items()
    ]
    with Daemon() as daemon:
        for prefix, names in layouts.items():
            daemon.train_streams(stream_count, generate_rows(SETTLED_ROW_COUNT), fields=names, prefix=prefix)
        return measure_messages(daemon, messages, len(messages))


def measure_blocks(block_count, field_count=16):
    """Send blocks to one settled stream."""
    block_count = scale_count(block_count)
    header = msgspec.json.encode(
        {"stream": "s0", "dtype": "float64", "shape": [BLOCK_ROW_COUNT, field_count]}
    )
    distinct_count = min(block_count, 1000)
    blocks = np.split(generate_rows(BLOCK_ROW_COUNT * distinct_count, field_count, seed=1), distinct_count)
    messages = itertools.cycle([header, block.tobytes()] for block in blocks)
    with Daemon() as daemon:
        daemon.train_streams(1, generate_rows(SETTLED_ROW_COUNT, field_count))
        return measure_messages(
            daemon, list(itertools.islice(messages, block_count)), block_count * BLOCK_ROW_COUNT
        )


def measure_calls(process_chunk, chunks, rows_per_chunk):
    """Return the rows per second of `process_chunk`, on as many `chunks` as MAX_DETECTOR_SECONDS allows."""
    row_count = 0
    start_time = time.perf_counter()
    for chunk in chunks:
        process_chunk(chunk)
        row_count += rows_per_chunk
        if time.perf_counter() - start_time > MAX_DETECTOR_SECONDS:
            break
    return row_count / (time.perf_counter() - start_time)


def slice_chunks(row_count, rows_per_chunk):
    return [slice(end - rows_per_chunk, end) for end in range(rows_per_chunk, row_count + 1, rows_per_chunk)]


def measure_detector(rows, times=None, rows_per_call=5000):
    rows_per_call = min(rows_per_call, len(rows))
    chunks = [
        (rows[chunk], None if times is None else times[chunk])
        for chunk in slice_chunks(len(rows), rows_per_call)
    ]
    detector = Detector()
    return measure_calls(lambda chunk: detector.process(*chunk), chunks, rows_per_call)


def measure_timed_rows(generate_stream_rows, row_count=350_000):
    """The default is ten years of rows."""
    row_count = scale_count(row_count)
    return measure_detector(generate_stream_rows(row_count), generate_times(row_count))


def measure_hourly_rows(field_count, row_count=87_600):
    """The default is ten years of rows. They have a daily season."""
    times = START_TIME + 3600.0 * np.arange(scale_count(row_count))
    return measure_detector(generate_seasonal_rows(len(times), field_count, times), times)


def measure_wide_rows(row_count, field_count, missing_fraction=0.0):
    rows = generate_rows(scale_count(row_count), field_count)
    rows[np.random.default_rng(1).random(rows.shape) < missing_fraction] = np.nan
    return measure_detector(rows)


# The field count for the peers, which always get full rows, and the function that measures streamdet.
CASES = {
    "JSON, 1,000 new streams of 1,500 rows": (16, partial(measure_json, 1000, 1500)),
    "JSON, 100 settled streams": (16, partial(measure_json, 100, 10_000, is_settled=True)),
    "JSON, 100 settled streams of five layouts": (16, measure_mixed_json),
    "JSON, 100 streams with a daily season": (
        16,
        partial(measure_live_json, lambda times: generate_seasonal_rows(len(times), times=times)),
    ),
    "JSON, 100 streams with three modes": (
        16,
        partial(measure_live_json, lambda times: generate_multi_mode_rows(len(times))),
    ),
    "array blocks, a settled stream": (16, partial(measure_blocks, 12_000)),
    "`Detector`, 200 fields": (200, partial(measure_wide_rows, 100_000, 200)),
    "`Detector`, 1,000 fields": (1000, partial(measure_wide_rows, 20_000, 1000)),
    "`Detector`, 160 fields, 85% missing": (
        160,
        partial(measure_wide_rows, 20_000, 160, missing_fraction=0.85),
    ),
    "`Detector`, years of 15-minute rows": (16, partial(measure_timed_rows, generate_rows)),
    "`Detector`, years of 15-minute rows with a daily season": (
        16,
        partial(measure_timed_rows, generate_seasonal_rows),
    ),
    "`Detector`, years of 15-minute rows with three modes": (
        16,
        partial(measure_timed_rows, generate_multi_mode_rows),
    ),
    "`Detector`, years of hourly rows with a daily season, 1 field": (1, partial(measure_hourly_rows, 1)),
    "`Detector`, years of hourly rows with a daily season, 8 fields": (8, partial(measure_hourly_rows, 8)),
}


def run_cases(cases, only):
    precompile_kernels()
    for name, (field_count, measure_rate) in select_cases(cases, only):
        yield compare_with_peers(name, field_count, measure_rate)


def run(only=""):
    return run_cases(CASES, only)
