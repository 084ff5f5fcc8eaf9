"""Scores a `RowBatch` as one run for each stream.

Grouping the rows by stream keeps a stream's state in the cache while its rows are scored, and every later
step works once for each run instead of once for each row.
"""

from collections.abc import Iterable, Mapping
from itertools import repeat

import numpy as np

from streamdet.detection.verdicts import VerdictBatch
from streamdet.engine.pipeline import ScoringPipeline
from streamdet.engine.router import BlockRouter
from streamdet.engine.stream import Stream
from streamdet.numerics.array_types import Int64Array
from streamdet.records import RowBatch


def add_row_batch(
    rows: RowBatch, streams_by_name: Mapping[str, Stream], pipeline: ScoringPipeline, router: BlockRouter
) -> tuple[list[int], int]:
    """Score or defer the rows whose streams have exactly the batch's fields.

    Return the indices of the other rows, and the number of rows that `seqs` shows to be lost.
    """
    pipeline.score_buffer()  # earlier rows come first, and may start a backlog
    ready_streams, waiting_streams = _select_streams(
        rows, map(streams_by_name.get, dict.fromkeys(rows.streams))
    )
    if router.needs_time_slices(field_count=rows.rows.shape[1]):
        router.runnable_streams |= dict.fromkeys(ready_streams)
        waiting_streams += ready_streams
        ready_streams = []
    streams = ready_streams + waiting_streams
    names = [stream.name for stream in streams]
    other_run = len(streams)
    runs_by_name = dict(zip(names, range(other_run), strict=True))
    row_runs = np.fromiter(
        map(runs_by_name.get, rows.streams, repeat(other_run)),
        np.min_scalar_type(other_run),
        len(rows.streams),
    )
    order = row_runs.argsort(kind="stable")
    row_counts = np.bincount(row_runs, minlength=other_run)[:other_run]
    accepted_indices, other_indices = np.split(order, [row_counts.sum()])
    values = rows.rows.take(accepted_indices, axis=0)
    times = rows.times[accepted_indices]
    lost_count = 0
    if rows.seqs:
        lost_count = _count_lost_rows(
            streams, row_runs[accepted_indices], np.array(rows.seqs)[accepted_indices]
        )

    ready_count = len(ready_streams)
    ready_end = int(row_counts[:ready_count].sum())
    start = ready_end
    for stream, row_count in zip(waiting_streams, row_counts[ready_count:].tolist(), strict=True):
        end = start + row_count
        pipeline.defer_rows(stream, row_count, values[start:end].data, times[start:end].data)
        start = end
    if ready_streams:
        batch = VerdictBatch(
            streams=names[:ready_count],
            fields=[stream.fields for stream in ready_streams],
            row_counts=row_counts[:ready_count],
            values=values[:ready_end].ravel(),
            time=times[:ready_end],
            include_expected=pipeline.include_expected,
        )
        batch.input_indices = accepted_indices[:ready_end]
        pipeline.score_batch(ready_streams, batch)
    return other_indices.tolist(), lost_count


def _select_streams(rows: RowBatch, candidates: Iterable[Stream | None]) -> tuple[list[Stream], list[Stream]]:
    """Return the streams that accept `rows` as they are: those without a backlog, and those with one."""
    fields = rows.fields
    row_bytes = 8 * rows.rows.shape[1]
    ready_streams: list[Stream] = []
    waiting_streams = []
    for stream in candidates:
        if stream is None or stream.aggregator or stream.has_deferred_field_change:
            continue
        if not (fields == stream.fields if fields else row_bytes == stream.row_bytes):
            continue
        if stream.backlog:
            waiting_streams.append(stream)
        elif not ready_streams or stream.score_batch is ready_streams[0].score_batch:
            ready_streams.append(stream)
        stream.width_mismatch_count = 0
    return ready_streams, waiting_streams


def _count_lost_rows(streams: list[Stream], row_runs: Int64Array, seqs: Int64Array) -> int:
    """Pass each range of consecutive `seqs` to its stream. `row_runs` has each row's index into `streams`."""
    is_start = np.ones(len(seqs), bool)
    is_start[1:] = (np.diff(row_runs) != 0) | (np.diff(seqs) != 1)
    starts = np.flatnonzero(is_start)
    range_streams = map(streams.__getitem__, row_runs[starts].tolist())
    row_counts = np.diff(starts, append=len(seqs))
    return sum(
        map(Stream.count_lost_rows, range_streams, seqs[starts].tolist(), row_counts.tolist(), strict=True)
    )
