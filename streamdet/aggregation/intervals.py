"""Applies the `interval` setting to one stream: values in, one row per interval out."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field

from streamdet.aggregation.accumulators import (
    ACCUMULATOR_DTYPE,
    CLOCK_DTYPE,
    PARAMETER_DTYPE,
    STATISTIC_NAMES,
    RecordArray,
    accumulate_rows,
    create_accumulators,
    create_clock,
)
from streamdet.aggregation.spectrum import OCTAVE_COUNT, Spectrum, SpectrumState
from streamdet.config.detector import DetectorSettings
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Block, Count, FieldNames, RejectedInputError
from streamdet.timestamps.durations import parse_duration

MAX_BLOCK_ROWS = 64
ALLOWED_LATENESS_SECONDS = 30.0  # for a message that has a time
MAX_CACHED_NAME_COUNT = 2048
_NO_FIELD_INDICES = np.empty(0, np.int64)
_EMPTY_ROW = np.empty((1, 0))


class IntervalState(Struct, tag="intervals"):
    fields: FieldNames = ()
    clock: bytes = field(default_factory=lambda: create_clock().tobytes())  # CLOCK_DTYPE
    accumulators: bytes = b""  # ACCUMULATOR_DTYPE
    spectrum: SpectrumState = field(default_factory=SpectrumState)
    input_count: Count = 0
    idle_deadline: float | None = None  # the arrival time after which the clock advances without input


def count_derived_fields(settings: DetectorSettings) -> int:
    """Return the maximum number of output fields for one input field."""
    band_count = len(settings.bands) - 1 if settings.bands else OCTAVE_COUNT
    return sum(band_count if name == "bands" else 1 for name in settings.aggregate)


class IntervalAggregator:
    """`fields` are the input fields, sorted so that rows do not depend on their order of arrival."""

    def __init__(self, name: str, settings: DetectorSettings, state: IntervalState | None = None) -> None:
        state = state or IntervalState()
        self.name = name
        self.input_count = state.input_count
        self._settings = settings
        self._idle_deadline = state.idle_deadline
        self._clock = np.frombuffer(state.clock, CLOCK_DTYPE).reshape(1).copy()
        statistics = [STATISTIC_NAMES.index(name) for name in settings.aggregate if name != "bands"]
        self._statistics = np.array(statistics, np.int64)
        accumulators = np.frombuffer(state.accumulators, ACCUMULATOR_DTYPE).reshape(len(state.fields))
        self._set_fields(state.fields, accumulators.copy(), state.spectrum)

    @property
    def late_row_count(self) -> int:
        return int(self._clock["late_row_count"][0])

    @property
    def lacks_bands(self) -> bool:
        return self._spectrum is not None and not self._spectrum.band_names

    def export_state(self) -> IntervalState:
        return IntervalState(
            fields=self.fields,
            clock=self._clock.tobytes(),
            accumulators=self._accumulators.tobytes(),
            spectrum=self._spectrum.export_state() if self._spectrum else SpectrumState(),
            input_count=self.input_count,
            idle_deadline=self._idle_deadline,
        )

    def find_new_fields(self, names: FieldNames) -> FieldNames:
        if names in self._index_cache:
            return ()
        return tuple(name for name in names if name not in self._field_indices)

    def add_rows(
        self, names: FieldNames, rows: Float64Array, times: Float64Array | None, arrival_time: float | None
    ) -> Iterator[Block]:
        """Yield the intervals that `rows` close. A row without a time uses `arrival_time`."""
        has_times = times is not None and not (
            math.isnan(times[0]) if len(times) == 1 else np.isnan(times).any()
        )
        if times is None or not has_times:
            if arrival_time is None:
                detail = f"stream {self.name!r}: interval requires a time for each row"
                raise RejectedInputError("bad_time", detail, len(rows))
            times = (
                np.full(len(rows), arrival_time) if times is None else np.nan_to_num(times, nan=arrival_time)
            )
        field_indices = self._index_cache.get(names)
        if field_indices is None:
            yield from self._advance_clock(times[0])
            field_indices = self._register_fields(names)
        self.input_count += len(rows)
        allowed_lateness = ALLOWED_LATENESS_SECONDS if has_times else 0
        self._idle_deadline = None if arrival_time is None else arrival_time + allowed_lateness
        yield from self._accumulate(field_indices, rows, times)

    def advance_time(self, now: float) -> Iterator[Block]:
        if self._idle_deadline is not None and now > self._idle_deadline and self.fields:
            yield from self._advance_clock(self._clock["max_time"][0] + now - self._idle_deadline)

    def reset_arrival_time(self, now: float) -> None:
        self._idle_deadline = now + ALLOWED_LATENESS_SECONDS

    def finish(self) -> Iterator[Block]:
        clock = self._clock[0]
        if clock["row_count"]:
            yield from self._advance_clock(
                (clock["interval_number"] + 1.5) * self._settings.get_interval_seconds()
            )

    def _advance_clock(self, time: float) -> Iterator[Block]:
        return self._accumulate(_NO_FIELD_INDICES, _EMPTY_ROW, np.array([time]))

    def _accumulate(
        self, field_indices: Int64Array, rows: Float64Array, times: Float64Array
    ) -> Iterator[Block]:
        while True:
            consumed_count, closed_count = accumulate_rows(
                self._clock,
                self._accumulators,
                self._parameters,
                self._statistics,
                field_indices,
                rows,
                times,
                self._closed_rows,
                self._is_forward_filled,
            )
            if self._spectrum and len(field_indices) and consumed_count:
                samples = np.full((consumed_count, len(self.fields)), np.nan)
                samples[:, field_indices] = rows[:consumed_count]
                self._spectrum.add_samples(samples, times[:consumed_count])
            if closed_count and len((block := self._create_block(closed_count)).rows):
                yield block
            if consumed_count == len(times):
                return
            rows = rows[consumed_count:]
            times = times[consumed_count:]

    def _create_block(self, closed_count: int) -> Block:
        names = self._output_fields
        rows = self._closed_rows[:closed_count, :-1]
        times = self._closed_rows[:closed_count, -1]
        is_filled = self._is_forward_filled[:closed_count]
        if self._spectrum:
            band_fields = tuple(
                f"{name}.{band}" for name in self.fields for band in self._spectrum.band_names
            )
            names += band_fields
            rows = np.append(rows, self._spectrum.close_interval())[None]
            is_filled = np.pad(is_filled, [(0, 0), (0, len(band_fields))])
        is_kept = ~(np.isnan(times) | np.isnan(rows).all(axis=1))
        return Block(self.name, names, rows[is_kept], times[is_kept], is_forward_filled=is_filled[is_kept])

    def _register_fields(self, names: FieldNames) -> Int64Array:
        """Add the new fields among `names`, and return the index of each name in `fields`."""
        if new_fields := self.find_new_fields(names):
            fields = (*self.fields, *new_fields)
            order = sorted(range(len(fields)), key=lambda index: (len(fields[index]), fields[index]))
            accumulators = np.concatenate([self._accumulators, create_accumulators(len(new_fields))])
            self._set_fields(tuple(fields[index] for index in order), accumulators[order], SpectrumState())
        if len(self._index_cache) * len(names) > MAX_CACHED_NAME_COUNT:
            self._index_cache.clear()
        self._index_cache[names] = np.array([self._field_indices[name] for name in names])
        return self._index_cache[names]

    def _set_fields(self, fields: FieldNames, accumulators: RecordArray, spectrum: SpectrumState) -> None:
        settings = self._settings
        self.fields = fields
        self._accumulators = accumulators
        self._field_indices = {name: index for index, name in enumerate(fields)}
        self._index_cache: dict[FieldNames, Int64Array] = {}

        is_waveform = not {"mean", "last"}.issuperset(settings.aggregate)
        has_suffix = is_waveform or len(self._statistics) > 1
        suffixes = (
            [f".{STATISTIC_NAMES[statistic]}" for statistic in self._statistics] if has_suffix else [""]
        )
        self._output_fields = tuple(name + suffix for name in fields for suffix in suffixes)

        seconds = settings.get_interval_seconds()
        rule = settings.active_when
        activity = (self._field_indices.get(rule.field, -1), rule.above, rule.below) if rule else (-1, 0, 0)
        max_age = parse_duration(settings.max_age or "0s")
        self._parameters = np.array([(seconds, max_age, is_waveform, *activity)], PARAMETER_DTYPE)

        has_bands = "bands" in settings.aggregate and fields
        self._spectrum = Spectrum(len(fields), seconds, settings.bands, spectrum) if has_bands else None
        capacity = 1 if self._spectrum else MAX_BLOCK_ROWS  # The spectrum must be closed with each interval.
        self._closed_rows = np.empty((capacity, len(self._output_fields) + 1))
        self._is_forward_filled = np.empty((capacity, len(self._output_fields)), np.uint8)
