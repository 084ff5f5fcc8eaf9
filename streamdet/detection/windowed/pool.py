"""Scores the rows of many streams in one kernel call."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from streamdet.detection.cause_columns import CAUSE_CHANNEL, CAUSE_COLUMN_COUNT, MAX_CAUSES
from streamdet.detection.incident_state import ENDED, OPEN
from streamdet.detection.state import layout
from streamdet.detection.state.expected import write_expected
from streamdet.detection.state.features import read_values
from streamdet.detection.state.views import get_stream, get_workspace
from streamdet.detection.verdicts import CHANNEL, DISTANCE, FLAG, INCIDENT, ROW, SCORE, VerdictBatch
from streamdet.detection.windowed.row import process_row
from streamdet.numerics.array_types import (
    BoolArray,
    Float64Array,
    Int64Array,
    UInt8Array,
    allocate_aligned,
    get_address,
)
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, load, prefetch, store, store_partial

PREFETCH_DISTANCE = 64  # in values

_workspaces: list[Float64Array] = []  # one for each thread that has ever scored at the same time as others
_idle_workspaces: list[int] = []  # their addresses; list.pop and list.append are atomic


def _acquire_workspace() -> int:
    try:
        return _idle_workspaces.pop()
    except IndexError:
        memory = allocate_aligned((layout.WORKSPACE.itemsize // 8,))
        _workspaces.append(memory)
        return get_address(memory)


@contextmanager
def borrow_workspace() -> Iterator[int]:
    """Yield the address of a WORKSPACE record that no other thread is using."""
    workspace = _acquire_workspace()
    yield workspace
    _idle_workspaces.append(workspace)


@jit(allocates=False, unrolls=True)
def _score_runs(
    addresses: Int64Array,
    row_counts: Int64Array,
    scored_counts: Int64Array,
    paused_runs: Int64Array,
    workspace: int,
    values: Float64Array,
    is_forward_filled: UInt8Array,
    times: Float64Array,
    word_columns: Float64Array,
    byte_columns: BoolArray,
    causes: Float64Array,
    expected: Float64Array,
) -> int:
    """Score each run's remaining rows until its stream pauses. List and count the runs that paused."""
    work = get_workspace(workspace)
    work.needs_expected = len(expected) > 0
    rows = word_columns[ROW].view(np.int64)
    channels = byte_columns[CHANNEL].view(np.uint8)
    pause_count = 0
    first_index = 0
    first_value = 0
    for run in range(len(addresses)):
        stream = get_stream(addresses[run])
        field_count = stream.config.field_count
        for offset in range(0, field_count, LANES):
            store(work.is_forward_filled, (offset,), 0.0)
        while scored_counts[run] < row_counts[run] and not stream.is_paused:
            index = first_index + scored_counts[run]
            value_index = first_value + scored_counts[run] * field_count
            for offset in range(0, field_count, LANES):
                prefetch(values, (value_index + PREFETCH_DISTANCE + offset,))
            read_values(stream, work, values[value_index : value_index + field_count])
            if len(is_forward_filled):
                for field in range(field_count):
                    work.is_forward_filled[field] = is_forward_filled[value_index + field]
            rows[index] = stream.row_count
            score, distance = process_row(stream, work, times[index])
            word_columns[SCORE, index] = score
            word_columns[DISTANCE, index] = distance
            byte_columns[INCIDENT, index] = stream.incident.phase == OPEN and stream.event < ENDED
            if score >= 1:
                byte_columns[FLAG, index] = True
                channels[index] = int(work.causes[0, CAUSE_CHANNEL])
                for rank in range(MAX_CAUSES):
                    for column in range(CAUSE_COLUMN_COUNT):
                        causes[index, rank, column] = work.causes[rank, column]
            if len(expected) and not math.isnan(score):
                if score < 1:
                    write_expected(stream, work)
                row_expected = expected[value_index : value_index + field_count]
                for offset in range(0, field_count, LANES):
                    store_partial(row_expected, (offset,), load(work.expected, (offset,)))
            scored_counts[run] += 1
            if stream.is_paused:
                paused_runs[pause_count] = run
                pause_count += 1
        first_index += row_counts[run]
        first_value += row_counts[run] * field_count
    return pause_count


def score_batch(addresses: Int64Array, batch: VerdictBatch, on_pause: Callable[[int], None]) -> Int64Array:
    """Score each run of `batch` with the stream at its entry of `addresses`; see `Scorer.score_batch`."""
    scored_counts = np.zeros(len(addresses), np.int64)
    paused_runs = np.empty(len(addresses), np.int64)
    workspace = _acquire_workspace()
    while pause_count := _score_runs(
        addresses,
        batch.row_counts,
        scored_counts,
        paused_runs,
        workspace,
        batch.values,
        batch.is_forward_filled,
        batch.time,
        batch.word_columns,
        batch.byte_columns,
        batch.causes,
        batch.expected,
    ):
        for run_index in paused_runs[:pause_count].tolist():
            on_pause(run_index)
    _idle_workspaces.append(workspace)
    return scored_counts
