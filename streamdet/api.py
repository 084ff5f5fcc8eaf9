"""The detector for one stream, for use from Python."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamdet.atomic_write import write_atomically
from streamdet.config.detector import MAX_FIELDS, DetectorSettings
from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.verdicts import Verdicts
from streamdet.numerics.array_types import Float64Array
from streamdet.records import DEFAULT_STREAM, create_default_field_names
from streamdet.single_stream import SingleStreamEngine, parse_detector_settings
from streamdet.storage.envelope import DamagedSnapshotError, NewerSnapshotError
from streamdet.storage.snapshot import decode_snapshot
from streamdet.timestamps.epoch import MAX_EPOCH_SECONDS, convert_to_epoch_seconds, infer_epoch_unit

# Arrays need not wait for polars to load.
lazy from streamdet.ingest.tables.dataframes import FrameReader, convert_time_column

_FLOAT64 = np.dtype(np.float64)


def _unwrap_scalar(time: Any) -> Any:
    is_single = len(time) == 1 if type(time) is list else type(time) is np.ndarray and time.shape == (1,)
    return time[0] if is_single else time


def _convert_times(time: Any, count: int) -> Float64Array:
    if isinstance(time, str):
        raise ValueError(f"time={time!r} names a column, but the rows are not a data frame")
    if count == 1 and isinstance(seconds := _unwrap_scalar(time), float) and 0 <= seconds < MAX_EPOCH_SECONDS:
        return np.array([seconds])  # the general path takes longer than scoring the row
    if hasattr(time, "to_frame"):
        time = convert_time_column(time)
    times = convert_to_epoch_seconds(time, count)
    if count and times[0] < MAX_EPOCH_SECONDS:
        return times
    return times / infer_epoch_unit(float(np.nan_to_num(times).max(initial=0)))


def _convert_rows(rows: Any) -> Float64Array:
    try:
        return np.asarray(rows.astype(float).filled(np.nan) if hasattr(rows, "filled") else rows, float, "C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"rows must be a 2-D table of numbers, or a data frame: {error}") from None


class Detector:
    """Takes any key of the `[detector]` settings. Verdicts do not depend on how the rows are batched.

    Calls from several threads run one at a time.

    >>> rows = np.random.default_rng(0).normal(size=(2000, 4))
    >>> rows[1500, 2] = 12
    >>> verdicts = Detector().process(rows)
    >>> bool(verdicts.flag[1500]), verdicts.causes(1500)[0].field
    (True, 'f3')
    """

    def __init__(self, method: str = "adaptive", **settings: Any) -> None:
        self._engine = SingleStreamEngine(
            DEFAULT_STREAM, parse_detector_settings({"method": method, **settings})
        )
        self._frames: FrameReader | None = None

    @property
    def settings(self) -> DetectorSettings:
        return self._engine.settings

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields so far. Unnamed values are called f1, f2 and so on."""
        return self._engine.fields

    @property
    def drift(self) -> float:
        """The Mahalanobis distance of the window's mean from the drift reference."""
        return self._engine.stream.scorer.get_status().drift if self._engine.stream else 0.0

    @property
    def model(self) -> ModelSummary:
        """A read-only copy of what has been learnt: `fields`, `clusters`, `thresholds` and `seasons`."""
        with self._engine.lock:
            return self._engine.stream.scorer.summarize_model() if self._engine.stream else ModelSummary(())

    def process(self, rows: Any, time: Any = None, *, learn: bool = True) -> Verdicts:
        """Score each row, then learn it. With `learn=False`, score the rows and change nothing.

        `rows` is a 2-D array with NaN for a missing value, or a pandas or polars frame. `time` has each row's
        time, as epoch numbers or datetimes, or names a frame's column; a frame's own times are found without
        it. Times are needed for seasons, and for settings that are durations.
        """
        with self._engine.lock:
            names = times = None
            if type(rows) is np.ndarray and rows.dtype is _FLOAT64 and rows.flags.c_contiguous:
                table = rows
            elif hasattr(type(rows), "columns"):
                names, table, times = self._get_frame_reader().read(rows, time, self.fields)
            else:
                table = _convert_rows(rows)
            if table.ndim != 2 or not 0 < table.shape[1] <= MAX_FIELDS:
                raise ValueError(
                    f"rows must be a 2-D table of 1 to {MAX_FIELDS} fields, not of shape {table.shape}"
                )
            if self._engine.stream is None and len(table):
                self.settings.check_active_field(names or create_default_field_names(table.shape[1]))
            if times is None and time is not None:
                times = _convert_times(time, len(table))
            table = table if table.flags.writeable else table.copy()
            if not learn:
                return self._engine.preview(table, times, names)
            if self._engine.stream is None and names and self.settings.timezone is None:
                self._engine.set_timezone(self._get_frame_reader().timezone)
            return self._engine.process(names, table, times)

    def finish(self) -> Verdicts:
        """Under `interval`, close the open interval and return its verdict."""
        with self._engine.lock:
            return self._engine.finish()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot, in the daemon's format. The file is replaced atomically."""
        with self._engine.lock:
            if (data := self._engine.encode()) is None:
                raise ValueError("there is nothing to save before the first row")
            write_atomically(Path(path), data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Restore a snapshot that `save` or the daemon wrote, with its stored settings."""
        try:
            stream = decode_snapshot(Path(path).read_bytes())
        except (DamagedSnapshotError, NewerSnapshotError) as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        if stream.log:
            raise ValueError(f"cannot load {path}: {stream.name!r} is a log, and takes lines instead of rows")
        detector = cls()
        detector._engine = SingleStreamEngine.from_stream(stream)
        return detector

    def _get_frame_reader(self) -> FrameReader:
        if self._frames is None:
            self._frames = FrameReader()
        return self._frames
