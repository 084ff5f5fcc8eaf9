"""Rows per second through `detect` on a local Spark, from Parquet files of shuffled rows."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.speed.harness import START_TIME, generate_rows, measure_time, scale_count, select_cases
from benchmarks.speed.peers import measure_river_rate
from tests.integrations.local_spark import local_spark
lazy from streamdet.integrations.spark import detect

CORE_COUNT = 2
FILE_COUNT = 8
ROWS_PER_FILE = 250_000
FILES_PER_TRIGGER = 2


def write_files(directory, file_count, rows_per_file, stream_count):
    directory.mkdir()
    random = np.random.default_rng(0)
    for first_row in range(0, file_count * rows_per_file, rows_per_file):
        row_numbers = first_row + random.permutation(rows_per_file)
        times = pl.from_epoch(pl.Series(START_TIME + row_numbers // stream_count))
        pl.DataFrame(generate_rows(rows_per_file, seed=first_row)).with_columns(
            stream="stream-" + pl.Series(row_numbers % stream_count).cast(pl.String),
            time=times.dt.replace_time_zone("UTC"),
        ).write_parquet(directory / f"{first_row:010}.parquet")


def run_batch_query(spark, directory):
    """Return the number of verdicts."""
    return detect(spark.read.parquet(str(directory))).selectExpr("count(*)", "count_if(flag)").first()[0]


def run_streaming_query(spark, directory):
    """Return the number of verdicts."""
    reader = spark.readStream.schema(spark.read.parquet(str(directory)).schema)
    verdicts = detect(reader.option("maxFilesPerTrigger", FILES_PER_TRIGGER).parquet(str(directory)))
    writer = verdicts.writeStream.option("checkpointLocation", tempfile.mkdtemp(dir=directory.parent))
    query = writer.format("noop").trigger(availableNow=True).start()
    query.awaitTermination()
    return sum(progress.sink.numOutputRows for progress in query.recentProgress)


def measure_rate(spark, run_query, stream_count):
    rows_per_file = scale_count(ROWS_PER_FILE)
    row_count = FILE_COUNT * rows_per_file
    with tempfile.TemporaryDirectory() as directory:
        warm_up_directory = Path(directory, "warm_up")
        measured_directory = Path(directory, "measured")
        write_files(warm_up_directory, 1, rows_per_file // 5, stream_count)
        write_files(measured_directory, FILE_COUNT, rows_per_file, stream_count)
        run_query(spark, warm_up_directory)  # Starts the workers and loads the kernels.
        seconds, verdict_count = measure_time(run_query, spark, measured_directory)
    if verdict_count != row_count:
        raise RuntimeError(f"expected {row_count} verdicts, received {verdict_count}")
    return row_count / seconds


CASES = {
    "batch, 100 streams": (run_batch_query, 100),
    "batch, 1 stream": (run_batch_query, 1),
    "streaming, 100 streams, 500,000 rows per micro-batch": (run_streaming_query, 100),
}


def run(only=""):
    settings = {"spark.sql.shuffle.partitions": "4"}
    with tempfile.TemporaryDirectory() as directory, local_spark(directory, CORE_COUNT, **settings) as spark:
        for name, (run_query, stream_count) in select_cases(CASES, only):
            rate = measure_rate(spark, run_query, stream_count)
            yield {"case": name, "rows/s": f"{rate:,.0f}", "river": f"{measure_river_rate():,.0f}"}
