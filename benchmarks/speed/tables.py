"""The time to read wide files and small data frames, without scoring."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.speed.harness import select_cases
from streamdet.ingest.files import FileOptions, FileReader
from streamdet.ingest.tables.dataframes import FrameReader


def generate_frame(row_count, field_count):
    values = np.random.default_rng(0).normal(50, 5, (row_count, field_count)).round(3)
    times = pd.date_range("2026-03-14", periods=row_count, freq="s", name="time")
    return pd.DataFrame(values, times).add_prefix("tag")


def measure_wide_file(**csv_options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "wide.csv")
        generate_frame(500, 1000).to_csv(path, **csv_options)
        return timeit.timeit(lambda: list(FileReader(str(path), FileOptions())), number=1)


def measure_small_frame(convert_frame):
    read_frame = partial(FrameReader().read, convert_frame(generate_frame(10, 8)), None, ())
    return min(timeit.repeat(read_frame, number=200)) / 200


MEASUREMENTS = {
    "CSV, 500 rows × 1,000 columns": measure_wide_file,
    "the same with decimal commas": partial(measure_wide_file, sep=";", decimal=","),
    "pandas, 10 rows × 8, time index": partial(measure_small_frame, lambda frame: frame),
    "pandas, time column": partial(measure_small_frame, pd.DataFrame.reset_index),
    "polars, time column": partial(measure_small_frame, partial(pl.from_pandas, include_index=True)),
}


def run(only=""):
    for name, measure in select_cases(MEASUREMENTS, only):
        yield {"input": name, "ms": f"{1000 * measure():.3g}"}
