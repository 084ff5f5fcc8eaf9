"""The detector on Spark data frames, batch or streaming."""

from functools import partial
from importlib.util import find_spec
from typing import Any

if missing := [package for package in ("pyspark", "pandas") if find_spec(package) is None]:
    raise ModuleNotFoundError(
        f'streamdet on Spark needs {missing[0]}; install it with: pip install "streamdet[spark]"',
        name=missing[0],
    )

from pyspark.sql import DataFrame, functions
from pyspark.sql.streaming.state import GroupStateTimeout

from streamdet.integrations.spark import workers
from streamdet.integrations.spark.columns import WATERMARKED, select_input_columns
from streamdet.single_stream import parse_detector_settings
from streamdet.timestamps.zones import load_timezone

__all__ = ["detect"]


def detect(
    frame: DataFrame, stream: str | None = "stream", time: str | None = "time", **settings: Any
) -> DataFrame:
    """A verdict for each row: row, time, stream, score, flag, incident, distance and cause.

    `stream` and `time` name columns; None means one stream, or the frame's own order. Every other column of
    numbers or booleans is a field. `settings` are keys of `[detector]`.

    Each stream's rows are scored in time order. A streaming frame is put in order within each micro-batch,
    and across them if `time` has a watermark: rows then wait until the watermark has passed them.
    """
    detector_settings = parse_detector_settings({"timezone": _get_session_timezone(frame), **settings})
    rows, fields = select_input_columns(frame, stream, time)
    detector_settings.check_active_field(fields)
    if detector_settings.get_interval_seconds() and time is None:
        raise ValueError("interval needs a column of times")
    if frame.isStreaming:
        has_watermark = WATERMARKED in rows.columns
        verdicts = rows.groupBy("stream").applyInPandasWithState(
            partial(workers.score_micro_batch, fields, detector_settings, has_watermark),
            workers.VERDICTS,
            workers.STATE,
            "append",
            GroupStateTimeout.EventTimeTimeout if has_watermark else GroupStateTimeout.NoTimeout,
        )
    else:
        # Spark's sort spills to disk, and the worker holds one chunk of one stream at a time.
        order = [functions.asc_nulls_last(name) for name in ("stream", "time", "seq", "input_index")]
        verdicts = (
            rows.withColumn("input_index", functions.monotonically_increasing_id())
            .repartition("stream")
            .sortWithinPartitions(*order)
            .drop("input_index")
            .mapInArrow(partial(workers.score_partition, fields, detector_settings), workers.VERDICTS)
        )
    micros = functions.rint(functions.col("time") * 1e6).try_cast("long")
    return verdicts.withColumn("time", functions.timestamp_micros(micros))


def _get_session_timezone(frame: DataFrame) -> str | None:
    """Return None for UTC, and for a zone that only Java knows."""
    name = frame.sparkSession.conf.get("spark.sql.session.timeZone")
    try:
        load_timezone(name)
    except ValueError:
        return None
    return None if name in ("UTC", "Etc/UTC", "GMT") else name
