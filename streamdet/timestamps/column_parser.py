"""Parses the time columns of a table to epoch seconds."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
lazy import pyarrow

from streamdet.numerics.array_types import Float64Array
from streamdet.timestamps.calendar import (
    DEFAULT_NOW,
    create_date_order_error,
    expand_year,
    parse_month,
    select_nearest_time,
)
from streamdet.timestamps.column_formats import (
    TIMESTAMP_PATTERN,
    cast_numbers,
    classify_timestamp,
    normalize_timestamps,
)
from streamdet.timestamps.durations import SECONDS_PER_DAY
from streamdet.timestamps.epoch import infer_epoch_unit
from streamdet.timestamps.zones import find_header_timezone, load_timezone, parse_zone_suffix

_SAMPLE_SIZE = 20
_LEAP_YEAR = 2000  # Stands in for a missing year until it is resolved.
_SPREADSHEET_EPOCH_DAYS = 25_569  # The serial number of 1970-01-01.
_ELAPSED_UNITS_PER_SECOND = {
    "ms|msec|millis.*": 1e3,
    "[uµμ]s|micros.*": 1e6,
    "min.*": 1 / 60,
    "h|hours?": 1 / 3600,
}
_DATE_ORDER_NAMES = {"ymd": "year first", "dmy": "day first", "mdy": "month first"}


class TimestampColumnParser:
    """Parses consecutive frames of one table. A cell that is not a time becomes NaN.

    `columns` is one column, a date and a time of day, or a column for each of year, month, day and so on.
    Local times are in `timezone`, else in the zone that the column names or `header_text` state, else in
    UTC. `now` resolves a missing year.
    """

    def __init__(
        self,
        columns: list[str],
        *,
        timezone: str | None = None,
        date_order: str | None = None,
        header_text: str = "",
        now: float | None = None,
    ) -> None:
        self._columns = columns
        self._timezone = (
            timezone or find_header_timezone(" ".join(columns)) or find_header_timezone(header_text)
        )
        self._date_order = date_order
        self._now = now or DEFAULT_NOW
        self._previous_time = np.nan
        self._has_repeated_times = False
        self._has_serial_days: bool | None = None

    def describe_format(self) -> str:
        details = [
            " and ".join(self._columns),
            "spreadsheet serial days" if self._has_serial_days else None,
            _DATE_ORDER_NAMES.get(self._date_order or ""),
            self._timezone,
        ]
        return ", ".join(filter(None, details))

    def parse(self, frame: pl.DataFrame) -> Float64Array:
        column = frame[self._columns[0]]
        times = self._convert_datetimes(column) if column.dtype == pl.Datetime else self._parse_cells(frame)
        if (valid_times := times[np.isfinite(times)]).size:
            self._previous_time = valid_times[-1]
        return times

    def _parse_cells(self, frame: pl.DataFrame) -> Float64Array:
        parts = [frame[name].cast(pl.String) for name in self._columns]
        if len(parts) > 2:
            self._date_order = "ymd"
            integers = [part.str.strip_chars().str.strip_suffix(".0") for part in parts] + [pl.lit("0")] * 3
            cells = pl.select(pl.format("{}-{}-{} {}:{}:{}", *integers[:6])).to_series()
        else:
            cells = parts[0] if len(parts) == 1 else parts[0] + " " + parts[1]
        sample = cells.drop_nulls()
        sample_cells = sample.gather_every(len(sample) // _SAMPLE_SIZE + 1).to_list()
        kinds = Counter(map(classify_timestamp, sample_cells))
        if kinds[None] >= len(sample_cells) / 2 and not (kinds["datetime"] and ":" in "".join(sample_cells)):
            return self._convert_numbers(cast_numbers(cells))
        cells = normalize_timestamps(cells, sample_cells)
        if 2 * kinds["clock"] > len(sample_cells):
            return self._parse_clocks(cells)
        for zone in (None, "UTC"):  # Arrow parses ISO 8601 many times faster than TIMESTAMP_PATTERN matches.
            with suppress(pyarrow.ArrowInvalid):
                return self._convert_datetimes(
                    pl.Series(cells.to_arrow().cast(pyarrow.timestamp("ns", zone)))
                )
        return self._parse_datetimes(cells)

    def _convert_numbers(self, numbers: Float64Array) -> Float64Array:
        """Convert epoch numbers, elapsed times or spreadsheet serial days."""
        finite = numbers[np.isfinite(numbers)]
        if not finite.size or abs(median := float(np.median(finite))) >= 1e20:
            return np.full(len(numbers), np.nan)
        name = self._columns[0].lower()
        if self._has_serial_days is None:
            # Elapsed seconds start near zero, and have larger steps than fractions of a day.
            has_small_steps = np.ptp(finite) / len(numbers) < 0.09 and not re.search("[^a-z](m?s|sec)", name)
            is_in_range = 30_000 < finite.min() <= median < 70_000
            self._has_serial_days = bool(is_in_range and ("dat" in name or has_small_steps))
        if self._has_serial_days:
            return self._localize(np.round((numbers - _SPREADSHEET_EPOCH_DAYS) * SECONDS_PER_DAY, 3))
        for unit, units_per_second in _ELAPSED_UNITS_PER_SECOND.items():
            if re.search(rf"(^|[ _(\[])({unit})[)\]]?$", name) and median < 1e9 * max(units_per_second, 1):
                return numbers / units_per_second
        return numbers / infer_epoch_unit(median)

    def _convert_datetimes(self, datetimes: pl.Series) -> Float64Array:
        seconds = datetimes.dt.epoch("us").to_numpy() / 1e6
        return seconds if getattr(datetimes.dtype, "time_zone", None) else self._localize(seconds)

    def _parse_clocks(self, cells: pl.Series) -> Float64Array:
        """Times of day start on 1970-01-01. A step back of over 12 hours starts the next day."""
        groups = ("1970-01-01 " + cells).str.extract_groups(TIMESTAMP_PATTERN).struct.unnest()
        times = self._apply_zones(_compute_clock_seconds(groups) + _compute_midnights(groups, "ymd"), groups)
        return times + SECONDS_PER_DAY * _count_wraps(times, self._previous_time, period=SECONDS_PER_DAY)

    def _parse_datetimes(self, cells: pl.Series) -> Float64Array:
        groups = cells.str.extract_groups(TIMESTAMP_PATTERN).struct.unnest()
        clock_seconds = _compute_clock_seconds(groups)
        clock_seconds[clock_seconds >= 25 * 3600] = np.nan
        date_order = self._date_order or self._infer_date_order(groups, clock_seconds, cells)
        midnights = _compute_midnights(groups, date_order)
        if groups["part3"].count() == 0 and np.isfinite(midnights).any():
            midnights = _compute_midnights(groups, date_order, self._infer_years(midnights))
        return self._apply_zones(midnights + clock_seconds, groups)

    def _infer_date_order(self, groups: pl.DataFrame, clock_seconds: Float64Array, cells: pl.Series) -> str:
        """Choose the order with the fewest invalid dates, then the smallest total step between rows."""
        ambiguous_cells = cells.filter(groups["part1"].str.len_chars() != 4)
        if ambiguous_cells.is_empty():
            return "ymd"
        times = {order: _compute_midnights(groups, order) + clock_seconds for order in _DATE_ORDER_NAMES}
        invalid_counts = {order: np.isnan(times[order]).sum() for order in times}
        # In the wrong order, a step of one day becomes a step of a month or a year.
        previous_time = self._previous_time if groups["part3"].count() else np.nan
        step_sums = {order: np.nansum(abs(np.diff(times[order], prepend=previous_time))) for order in times}
        best, other = sorted(["dmy", "mdy"], key=lambda order: (invalid_counts[order], step_sums[order]))
        if invalid_counts["ymd"] <= invalid_counts[best] and 3 * step_sums["ymd"] < step_sums[best]:
            self._date_order = "ymd"
        elif invalid_counts[best] < invalid_counts[other] or 3 * step_sums[best] < step_sums[other]:
            self._date_order = best
        elif re.match(r"\s*\d+\.\d+\.", ambiguous_cells[0]):  # Dates with dots have the day first.
            self._date_order = "dmy"
        elif not np.array_equal(times[best], times[other], equal_nan=True):
            raise create_date_order_error(ambiguous_cells[0])
        return self._date_order or best

    def _infer_years(self, midnights: Float64Array) -> Float64Array:
        """Return the year of each date, given its midnight in _LEAP_YEAR."""
        previous_time = None if np.isnan(self._previous_time) else self._previous_time
        first_date = datetime.fromtimestamp(midnights[np.isfinite(midnights)][0], UTC)
        reference_year = datetime.fromtimestamp(previous_time or self._now, UTC).year
        years_by_time = {}
        for year in range(reference_year - 4, reference_year + 2):
            with suppress(ValueError):  # February 29
                years_by_time[first_date.replace(year=year).timestamp()] = year
        first_year = years_by_time[select_nearest_time(list(years_by_time), previous_time, self._now)]
        return first_year + _count_wraps(midnights, np.nan, period=366 * SECONDS_PER_DAY)

    def _apply_zones(self, local_times: Float64Array, groups: pl.DataFrame) -> Float64Array:
        def parse_offset(suffix: str) -> float:
            zone = parse_zone_suffix(suffix, self._timezone)
            return zone.utcoffset(None).total_seconds() if zone else np.nan

        offsets = _map_distinct(groups["zone"], parse_offset).to_numpy()
        return np.where(np.isnan(offsets), self._localize(local_times), local_times - offsets)

    def _localize(self, local_times: Float64Array) -> Float64Array:
        zone = load_timezone(self._timezone)
        if not isinstance(zone, ZoneInfo):
            return local_times + datetime(1970, 1, 1, tzinfo=zone).timestamp()
        naive = pl.Series(np.round(local_times * 1e6)).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
        times, fold_times = (
            naive.dt.replace_time_zone(zone.key, ambiguous=choice, non_existent="null").dt.epoch().to_numpy()
            / 1e6
            for choice in ("earliest", "latest")
        )
        # When daylight saving time ends, an hour repeats. Its second pass starts where time would step back.
        is_ambiguous = fold_times > times
        self._has_repeated_times |= bool((np.diff(times[~is_ambiguous]) == 0).any())
        valid_indices = np.flatnonzero(np.isfinite(times))
        for rank in np.flatnonzero(is_ambiguous[valid_indices]):
            index = valid_indices[rank]
            previous_time = times[valid_indices[rank - 1]] if rank else self._previous_time
            if times[index] < previous_time or (
                times[index] == previous_time and not self._has_repeated_times
            ):
                times[index] = fold_times[index]
        return np.asarray(times)


def _map_distinct(cells: pl.Series, convert: Callable[[str], float]) -> pl.Series:
    """Call `convert` once for each distinct value of `cells`. Nulls stay null."""
    distinct = cells.drop_nulls().unique()
    converted = pl.Series([convert(cell) for cell in distinct], dtype=pl.Float64)
    return cells.replace_strict(distinct, converted, default=None, return_dtype=pl.Float64)


def _compute_clock_seconds(groups: pl.DataFrame) -> Float64Array:
    hour, minute, second = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second")
    )
    is_afternoon = pl.col("meridiem").str.to_lowercase() == "p"
    hour = (hour % 12 + 12 * is_afternoon.cast(pl.Float64)).fill_null(hour)
    seconds = pl.when(minute < 60).then(3600 * hour + 60 * minute + second)
    return groups.select(seconds).to_series().to_numpy(writable=True)


def _compute_midnights(
    groups: pl.DataFrame, date_order: str, years: Float64Array | None = None
) -> Float64Array:
    """Return each date in epoch seconds. A four-digit first part is the year, whatever `date_order` is."""

    def parse_date(text: str) -> float:
        *parts, default_year = text.split()
        order = "ymd" if len(parts[0]) == 4 and parts[0].isdigit() else date_order
        fields = dict(zip(order if len(parts) == 3 else order.replace("y", ""), parts, strict=True))
        try:
            year = expand_year(int(fields.get("y", default_year)))
            return datetime(year, parse_month(fields["m"]), int(fields["d"]), tzinfo=UTC).timestamp()
        except ValueError:
            return np.nan

    default_years = pl.lit(_LEAP_YEAR if years is None else pl.Series(years.astype(int)))
    dates = pl.concat_str("part1", "part2", pl.col("part3").fill_null(""), default_years, separator=" ")
    return _map_distinct(groups.select(dates).to_series(), parse_date).to_numpy()


def _count_wraps(times: Float64Array, previous_time: float, period: float) -> Float64Array:
    """Return the periods to add to each of the cyclic `times` to bring it nearest to its predecessor."""
    wrap_counts = np.zeros(len(times))
    is_valid = np.isfinite(times)
    steps = np.diff(times[is_valid], prepend=previous_time)
    wrap_counts[is_valid] = -np.nancumsum(np.round(steps / period))
    return wrap_counts
