"""Conversions to and from seconds since the Unix epoch."""

import math
import reprlib
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamdet.numerics.array_types import Float64Array
from streamdet.records import RejectedInputError

# Epoch seconds reach this value in the year 5138, and epoch milliseconds exceeded it in 1973.
MAX_EPOCH_SECONDS = 1e11


def infer_epoch_unit(epoch_value: float) -> float:
    """Return the units per second (1, 1e3, 1e6 or 1e9) that the magnitude of `epoch_value` implies."""
    for units_per_second in (1.0, 1e3, 1e6, 1e9):
        if abs(epoch_value) < MAX_EPOCH_SECONDS * units_per_second:
            return units_per_second
    raise ValueError(f"{epoch_value} is too large for an epoch time")


def parse_timestamp(value: object) -> float:
    """Parse a message's time: an epoch number, or RFC 3339 (UTC by default). None and NaN return NaN."""
    if type(value) is float and 0 <= value < MAX_EPOCH_SECONDS:
        return value
    if value is None or value != value:
        return math.nan
    try:
        if type(value) is float or type(value) is int:
            return value / infer_epoch_unit(value)
        if isinstance(value, datetime):  # The MessagePack timestamp extension.
            return value.timestamp()
        if isinstance(value, str) and is_epoch_text(value):
            return float(value) / infer_epoch_unit(float(value))
        if isinstance(value, str):
            parsed = datetime.fromisoformat(value.upper())
            return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        pass
    excerpt = reprlib.Repr(maxstring=60).repr(value)  # repr() takes quadratic time in the nesting depth
    raise RejectedInputError(
        "bad_time",
        f"time {excerpt:.60} is neither RFC 3339 nor epoch seconds, ms, µs or ns",
    )


def is_epoch_text(text: str) -> bool:
    return text.replace(".", "", 1).isdigit()


def convert_to_epoch_seconds(time: Any, row_count: int) -> Float64Array:
    """Convert an array-like of numbers or datetimes. A missing time becomes NaN."""
    times = np.atleast_1d(np.asarray(time))
    if times.dtype == object and times.size and hasattr(times.flat[0], "tzinfo"):
        times = np.array([value.timestamp() for value in times])
    if times.dtype.kind == "M":
        times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if times.shape != (row_count,):
        raise ValueError(f"there are {row_count} rows, but time has shape {times.shape}")
    seconds = times.astype(np.float64)
    return np.where(np.isfinite(seconds), seconds, np.nan)


def format_rfc3339(seconds: float) -> str:
    """Format as UTC in whole seconds, clamped to the range of `datetime`."""
    utc_time = datetime.fromtimestamp(min(max(seconds, -6e10), 2e11), UTC)
    return utc_time.isoformat(timespec="seconds").replace("+00:00", "Z")
