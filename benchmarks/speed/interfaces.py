"""Rows per second through the interfaces and row widths that the `throughput` table does not cover."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.speed.harness import START_TIME, Daemon, generate_rows, run_command, scale_count
from benchmarks.speed.throughput import (
    generate_records,
    get_field_names,
    measure_blocks,
    measure_calls,
    measure_detector,
    measure_json,
    run_cases,
    slice_chunks,
)
from streamdet import Detector, Sender
from streamdet.integrations.river import RiverDetector

CSV_CHUNK_ROW_COUNT = 250_000
FILE_ROW_COUNT = 2_000_000


def measure_sender(row_count=500_000):
    records = list(generate_records(scale_count(row_count), field_count=16, stream_count=100))
    with Daemon() as daemon, Sender(daemon.input) as sender:
        start_time = time.perf_counter()
        for stream, values in records:
            sender.send(stream, values)
        daemon.wait_for_verdicts(len(records))
        return len(records) / (time.perf_counter() - start_time)


def measure_detector_calls(row_count, rows_per_call):
    return measure_detector(generate_rows(scale_count(row_count)), rows_per_call=rows_per_call)


def measure_river_detector(row_count=100_000):
    model = RiverDetector()

    def score_and_learn(features):
        model.score_one(features)
        model.learn_one(features)

    records = generate_records(scale_count(row_count), field_count=16, stream_count=1)
    return measure_calls(score_and_learn, [values for _, values in records], rows_per_chunk=1)


def generate_frame(row_count, first_row=0):
    """Return a polars frame with a row per second."""
    times = pl.from_epoch(pl.Series("time", START_TIME + first_row + np.arange(row_count)))
    rows = generate_rows(row_count, seed=first_row)
    return pl.DataFrame(rows, schema=get_field_names(16), orient="row").insert_column(0, times)


def convert_to_pandas(frame):
    return pd.DataFrame({column.name: column.to_numpy() for column in frame})


def measure_frames(convert_frame, row_count, rows_per_call):
    frame = convert_frame(generate_frame(scale_count(row_count)))
    rows_per_call = min(rows_per_call, len(frame))
    frames = [frame[chunk] for chunk in slice_chunks(len(frame), rows_per_call)]
    Detector().process(frames[0])  # Imports the frame reader.
    return measure_calls(Detector().process, frames, rows_per_call)


def write_csv(path, row_count):
    with path.open("wb") as file:
        for first_row in range(0, row_count, CSV_CHUNK_ROW_COUNT):
            frame = generate_frame(min(CSV_CHUNK_ROW_COUNT, row_count - first_row), first_row)
            frame.write_csv(file, include_header=first_row == 0, float_precision=5)


def write_parquet(path, row_count):
    generate_frame(row_count).write_parquet(path)


def measure_replay(file_name, write_file):
    row_count = scale_count(FILE_ROW_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        write_file(path, row_count)
        return row_count / run_command("replay", path)


def measure_send_command():
    row_count = scale_count(FILE_ROW_COUNT)
    with tempfile.TemporaryDirectory() as directory, Daemon() as daemon:
        path = Path(directory, "rows.csv")
        write_csv(path, row_count)
        start_time = time.perf_counter()
        run_command("send", path, "--to", daemon.input)
        daemon.wait_for_verdicts(row_count)
        return row_count / (time.perf_counter() - start_time)


# The time of a command includes its start.
CASES = {
    "`Sender.send`, one row per call, 100 new streams": (16, measure_sender),
    "`Detector`, one row per call": (16, partial(measure_detector_calls, 200_000, 1)),
    "`Detector`, large arrays": (16, partial(measure_detector_calls, 3_000_000, 100_000)),
    "`RiverDetector`, `score_one` and `learn_one`": (16, measure_river_detector),
    "`Detector`, pandas frames of 10 rows": (16, partial(measure_frames, convert_to_pandas, 50_000, 10)),
    "`Detector`, polars frames of 10 rows": (16, partial(measure_frames, pl.DataFrame, 50_000, 10)),
    "`Detector`, large pandas frames": (16, partial(measure_frames, convert_to_pandas, 2_000_000, 100_000)),
    "`Detector`, large polars frames": (16, partial(measure_frames, pl.DataFrame, 2_000_000, 100_000)),
    "`replay`, CSV of 2 million rows": (16, partial(measure_replay, "rows.csv", write_csv)),
    "`replay`, Parquet of 2 million rows": (16, partial(measure_replay, "rows.parquet", write_parquet)),
    "`send`, CSV of 2 million rows": (16, measure_send_command),
    "JSON, 2 fields, 100 new streams": (2, partial(measure_json, 100, 5000, field_count=2)),
    "JSON, 200 fields, 10 new streams": (200, partial(measure_json, 10, 6000, field_count=200)),
    "array blocks, 2 fields": (2, partial(measure_blocks, 12_000, field_count=2)),
    "array blocks, 200 fields": (200, partial(measure_blocks, 130, field_count=200)),
}


def run(only=""):
    return run_cases(CASES, only)
