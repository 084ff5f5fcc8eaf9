"""Downsamples a stream's rows to a fixed number of buckets. Each bucket holds its highest-scoring row.

The series of one stream form a linked list of memory addresses, so that one kernel call can update those
of all streams in a batch. Callers treat an address as an opaque handle.
"""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from streamdet.detection.verdicts import VerdictBatch
from streamdet.numerics.addresses import create_array_view
from streamdet.numerics.array_types import Float64Array, Int64Array, get_address
from streamdet.numerics.jit import jit

# The columns of a bucket. VALUES starts its row's values, which those of the previous row follow.
ROW, TIME, SCORE, VALUES = range(4)
# The header's entries. A bucket spans 2**_SHIFT rows.
_HEADER_SIZE = 7
_NEXT_ADDRESS, _FIRST_ROW, _LAST_ROW, _SHIFT, _BUCKET_COUNT, _FIELD_COUNT, _KEEPS_ALL = range(_HEADER_SIZE)
_ITEM_BYTES = 8
_NONE = -1
_MAX_ROW = 2**62


class DownsampledSeries:
    """`bucket_count` is a power of two, and a bucket initially spans 2**`shift` rows.

    When all buckets are used, a series with `keeps_all` merges them in pairs, and any other overwrites the
    oldest. Rows before `first_row` are ignored; by default the series starts at the first row it receives.
    """

    __slots__ = ("_memory",)

    def __init__(
        self,
        bucket_count: int,
        *,
        shift: int = 0,
        keeps_all: bool = False,
        field_count: int = 0,
        first_row: int = _NONE,
    ) -> None:
        # One extra bucket holds the values of the latest row.
        self._memory = np.full(_HEADER_SIZE + (bucket_count + 1) * (VALUES + 2 * field_count), np.nan)
        self._header[:] = 0, first_row, _MAX_ROW, shift, bucket_count, field_count, keeps_all
        self._buckets[:, ROW] = _NONE

    @property
    def _address(self) -> int:
        return get_address(self._memory)

    @property
    def _header(self) -> Int64Array:
        return self._memory[:_HEADER_SIZE].view(np.int64)

    @property
    def _buckets(self) -> Float64Array:
        return self._memory[_HEADER_SIZE:].reshape(self._header[_BUCKET_COUNT] + 1, -1)

    @property
    def nbytes(self) -> int:
        return self._memory.nbytes

    @property
    def rows_per_bucket(self) -> int:
        return 1 << int(self._header[_SHIFT])

    def get_buckets(self, first_row: int = 0) -> Float64Array:
        """Return a copy of the used buckets from `first_row` on, by row number."""
        buckets = self._buckets
        (indices,) = (buckets[:, ROW] >= max(first_row, 0)).nonzero()
        return buckets.take(indices[buckets[:, ROW][indices].argsort(kind="stable")], axis=0)

    def set_last_row(self, row: int) -> None:
        """Ignore any further rows after `row`."""
        self._header[_LAST_ROW] = row

    def add_buckets(self, buckets: Float64Array) -> None:
        """Add rows that precede all others, in ascending order. The series must have a `first_row`."""
        _add_buckets(self._address, np.ascontiguousarray(buckets))


def link_series(series: Sequence[DownsampledSeries]) -> int:
    """Return a handle for `add_batch`. The caller must keep `series` alive while it uses the handle."""
    for current, following in zip_longest(series, series[1:]):
        current._header[_NEXT_ADDRESS] = following._address if following else 0
    return series[0]._address


def add_batch(handles: Int64Array, batch: VerdictBatch) -> None:
    """Add each run of `batch` to the series of its entry in `handles`."""
    # Contiguous arrays only, so that one compiled signature serves every batch.
    row_counts = np.ascontiguousarray(batch.row_counts)
    times = np.ascontiguousarray(batch.time)
    _add_runs(handles, row_counts, batch.field_counts, batch.values, batch.row, times, batch.score)


def precompile_kernels() -> None:
    integers = np.empty(0, np.int64)
    floats = np.empty(0)
    _add_runs(integers, integers, integers, floats, integers, floats, floats)
    DownsampledSeries(bucket_count=2).add_buckets(np.empty((0, VALUES)))


@jit(allocates=False, inline=True)
def _get_views(address: int) -> tuple[Int64Array, Float64Array]:
    header = create_array_view(address, (_HEADER_SIZE,), np.int64)
    shape = (header[_BUCKET_COUNT] + 1, VALUES + 2 * header[_FIELD_COUNT])
    return header, create_array_view(address + _ITEM_BYTES * _HEADER_SIZE, shape, np.float64)


@jit(allocates=False, inline=True)
def _exceeds_bucket(score: float, bucket: Float64Array) -> bool:
    return bool(score > bucket[SCORE] or np.isnan(bucket[SCORE]))


@jit(allocates=False, inline=True)
def _merge_pairs(header: Int64Array, buckets: Float64Array) -> None:
    for target in range(header[_BUCKET_COUNT]):
        source = 2 * target
        if source >= header[_BUCKET_COUNT]:
            buckets[target, ROW] = _NONE
            buckets[target, SCORE] = np.nan
            continue
        if buckets[source + 1, ROW] != _NONE and _exceeds_bucket(buckets[source + 1, SCORE], buckets[source]):
            source += 1
        for column in range(buckets.shape[1]):
            buckets[target, column] = buckets[source, column]
    header[_SHIFT] += 1


@jit(allocates=False, inline=True)
def _select_bucket(header: Int64Array, buckets: Float64Array, row: int, score: float) -> int:
    """Return the index of the bucket that the row replaces, or _NONE."""
    if not header[_FIRST_ROW] <= row <= header[_LAST_ROW]:
        return _NONE
    row_offset = row - header[_FIRST_ROW]
    while header[_KEEPS_ALL] and row_offset >> header[_SHIFT] >= header[_BUCKET_COUNT]:
        _merge_pairs(header, buckets)
    bucket_number = row_offset >> header[_SHIFT]
    index = bucket_number & (header[_BUCKET_COUNT] - 1)
    is_stale = buckets[index, ROW] < header[_FIRST_ROW] + (bucket_number << header[_SHIFT])
    return int(index) if is_stale or _exceeds_bucket(score, buckets[index]) else _NONE


@jit(nogil=False)
def _add_buckets(address: int, new_buckets: Float64Array) -> None:
    header, buckets = _get_views(address)
    for bucket in new_buckets:
        index = _select_bucket(header, buckets, int(bucket[ROW]), bucket[SCORE])
        if index != _NONE:
            for column in range(buckets.shape[1]):
                buckets[index, column] = bucket[column]
        for column in range(VALUES, VALUES + header[_FIELD_COUNT]):
            buckets[-1, column] = bucket[column]


@jit(allocates=False, inline=True)
def _find_max_index(scores: Float64Array) -> int:
    """NaN is lower than any score."""
    max_index = 0
    max_score = -np.inf
    for index in range(len(scores)):
        if scores[index] > max_score:
            max_index = index
            max_score = scores[index]
    return max_index


@jit(allocates=False, inline=True)
def _add_run(
    address: int, first_row: int, values: Float64Array, times: Float64Array, scores: Float64Array
) -> int:
    """Add consecutive rows to one series, a bucket at a time. Return the address of the next series."""
    header, buckets = _get_views(address)
    if header[_FIRST_ROW] == _NONE:
        header[_FIRST_ROW] = first_row
    field_count = header[_FIELD_COUNT]
    copied_field_count = min(field_count, values.shape[1])
    start = max(header[_FIRST_ROW] - first_row, 0)
    end = min(header[_LAST_ROW] + 1 - first_row, len(scores))
    if not header[_KEEPS_ALL]:
        start = max(
            start, end - (header[_BUCKET_COUNT] << header[_SHIFT])
        )  # earlier rows would be overwritten
    while start < end:
        rows_per_bucket = 1 << header[_SHIFT]
        offset_in_bucket = (first_row + start - header[_FIRST_ROW]) & (rows_per_bucket - 1)
        bucket_end = min(start + rows_per_bucket - offset_in_bucket, end)
        peak = start + _find_max_index(scores[start:bucket_end])
        start = bucket_end
        index = _select_bucket(header, buckets, first_row + peak, scores[peak])
        if index == _NONE:
            continue
        bucket = buckets[index]
        bucket[ROW] = first_row + peak
        bucket[TIME] = times[peak]
        bucket[SCORE] = scores[peak]
        for field in range(copied_field_count):
            previous_value = values[peak - 1, field] if peak else buckets[-1, VALUES + field]
            bucket[VALUES + field] = values[peak, field]
            bucket[VALUES + field_count + field] = previous_value
    for field in range(copied_field_count):
        buckets[-1, VALUES + field] = values[len(scores) - 1, field]
    return int(header[_NEXT_ADDRESS])


@jit(allocates=False, nogil=False)
def _add_runs(
    handles: Int64Array,
    row_counts: Int64Array,
    field_counts: Int64Array,
    values: Float64Array,
    rows: Int64Array,
    times: Float64Array,
    scores: Float64Array,
) -> None:
    start = 0
    values_address = np.int64(values.ctypes.data)
    for run in range(len(handles)):
        end = start + row_counts[run]
        run_values = create_array_view(values_address, (row_counts[run], field_counts[run]), np.float64)
        address = handles[run]
        while address and start < end:
            address = _add_run(address, rows[start], run_values, times[start:end], scores[start:end])
        start = end
        values_address += _ITEM_BYTES * run_values.size
