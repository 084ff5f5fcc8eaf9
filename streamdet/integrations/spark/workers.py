"""The functions that Spark's Python workers run on the frame from `columns.select_input_columns`."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow
import pyarrow.compute
from pyspark.sql.streaming.state import GroupState

from streamdet.config.detector import DetectorSettings
from streamdet.detection.verdicts import Verdicts
from streamdet.numerics.array_types import Float64Array
from streamdet.records import FieldNames
from streamdet.single_stream import SingleStreamEngine

VERDICTS = (
    "row long, time double, stream string, score double, flag boolean, incident boolean, distance double, "
    "cause string"
)
STATE = "snapshot binary, waiting binary"
CHUNK_ROWS = 10_000
TIME, SEQ, FIRST_FIELD = range(3)  # the columns of a table


class DeferredRows(msgspec.Struct):
    """The rows that the watermark has not passed."""

    fields: FieldNames
    table: bytes


def score_partition(
    fields: FieldNames, settings: DetectorSettings, batches: Iterable[pyarrow.RecordBatch]
) -> Iterator[pyarrow.RecordBatch]:
    """The rows come sorted by stream, and then in order."""
    for name, runs in groupby(_split_runs(batches), itemgetter(0)):
        engine = SingleStreamEngine(name, settings)
        for chunk in _merge_runs(run for _, run in runs):
            yield _create_record_batch(name, _score_table(engine, fields, chunk))
        if len(last := engine.finish()):
            yield _create_record_batch(name, last)


def score_micro_batch(
    fields: FieldNames,
    settings: DetectorSettings,
    has_watermark: bool,
    key: tuple[str],
    frames: Iterable[Any],
    state: GroupState,
) -> Iterator[Any]:
    """One stream's rows of one micro-batch, in any order."""
    snapshot, waiting = state.getOption or (None, None)
    numeric_columns = slice(1, 1 + FIRST_FIELD + len(fields))
    tables = [
        frame.iloc[:, numeric_columns].to_numpy(np.float64, na_value=np.nan) for frame in frames if len(frame)
    ]
    table = np.vstack([_decode_waiting_rows(waiting, fields), *tables])
    table = table[np.lexsort((table[:, SEQ], table[:, TIME]))]
    waiting = None
    if has_watermark and (is_after_watermark := 1000 * table[:, TIME] > state.getCurrentWatermarkMs()).any():
        deferred = table[is_after_watermark]
        table = table[~is_after_watermark]
        waiting = msgspec.msgpack.encode(DeferredRows(fields, deferred.astype("<f8").tobytes()))
        state.setTimeoutTimestamp(math.ceil(1000 * deferred[0, TIME]))
    if len(table):
        engine = SingleStreamEngine(key[0], settings, snapshot and bytes(snapshot))
        verdicts = _score_table(engine, fields, table)
        state.update((engine.encode(), waiting))
        yield _create_record_batch(engine.name, verdicts).to_pandas()
    else:
        state.update((snapshot, waiting))


def _decode_waiting_rows(saved: bytes | None, fields: FieldNames) -> Float64Array:
    """Match the fields by name, since the query's fields may have changed since the rows were saved."""
    waiting = msgspec.msgpack.decode(saved, type=DeferredRows) if saved else DeferredRows(fields, b"")
    table = np.frombuffer(waiting.table, "<f8").reshape(-1, FIRST_FIELD + len(waiting.fields))
    return np.hstack([table[:, :FIRST_FIELD], _select_columns(table, waiting.fields, fields)])


def _split_runs(batches: Iterable[pyarrow.RecordBatch]) -> Iterator[tuple[str, Float64Array]]:
    for batch in batches:
        table = batch.drop_columns("stream").to_tensor(null_to_nan=True).to_numpy()
        runs = pyarrow.compute.run_end_encode(batch["stream"])
        yield from zip(runs.values.to_pylist(), np.split(table, runs.run_ends.to_numpy()), strict=False)


def _merge_runs(runs: Iterable[Float64Array]) -> Iterator[Float64Array]:
    """A stream's first chunk shows which fields it has, so it must not be a batch's last few rows."""
    pending_runs: list[Float64Array] = []
    for run in runs:
        pending_runs.append(run)
        if sum(map(len, pending_runs)) >= CHUNK_ROWS:
            yield np.vstack(pending_runs)
            pending_runs = []
    if pending_runs:
        yield np.vstack(pending_runs)


def _select_columns(table: Float64Array, fields: FieldNames, requested: FieldNames) -> Float64Array:
    column_indices = {name: index for index, name in enumerate(fields, FIRST_FIELD)}
    rows = table.take([column_indices.get(name, TIME) for name in requested], axis=1)
    rows[:, [name not in column_indices for name in requested]] = np.nan
    return rows


def _score_table(engine: SingleStreamEngine, fields: FieldNames, table: Float64Array) -> Verdicts:
    if engine.settings.get_interval_seconds():  # a row with no time is in no interval
        table = table[~np.isnan(table[:, TIME])]
    # As in a file, a column is a field of only those streams that have had a value in it.
    present = [fields[index] for index in np.flatnonzero(~np.isnan(table[:, FIRST_FIELD:]).all(axis=0))]
    names = tuple(dict.fromkeys([*engine.fields, *present])) or fields
    return engine.process(names, _select_columns(table, fields, names), table[:, TIME].copy())


def _create_record_batch(name: str, verdicts: Verdicts) -> pyarrow.RecordBatch:
    return pyarrow.record_batch(
        {
            "row": verdicts.row,
            "time": pyarrow.array(verdicts.time, from_pandas=True),
            "stream": pyarrow.repeat(name, len(verdicts)),
            "score": pyarrow.array(verdicts.score, from_pandas=True),
            "flag": verdicts.flag,
            "incident": verdicts.incident,
            "distance": pyarrow.array(verdicts.distance, from_pandas=True),
            "cause": pyarrow.array(verdicts.cause, pyarrow.string()),
        }
    )
