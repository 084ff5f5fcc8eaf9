"""Keeps the history of a log's total count by time of day, and looks up its seasonal baseline."""

import math
from datetime import datetime

import numpy as np
from msgspec import Struct

from streamdet.detection.seasonal_baseline import HISTORY_DAYS, fit_seasonal_baseline
from streamdet.timestamps.durations import SECONDS_PER_DAY
from streamdet.timestamps.epoch import MAX_EPOCH_SECONDS
from streamdet.timestamps.zones import load_timezone, validate_timezone

MIN_SLOT_SECONDS = 900
EPOCH_WEEKDAY = 3  # 1970-01-01 was a Thursday, and Monday is 0.


class SeasonState(Struct):
    """A slot is a fixed part of the day, of one or more buckets. Counts are means per bucket."""

    history: dict[int, list[float]] = {}  # by local day, in order of use; NaN for a slot that was not learnt
    baseline: list[float] = []  # by slot of the week, from Monday; empty without a season
    log_timezone: str | None = None  # of the log's timestamps; applies unless the settings name a zone
    slot_number: int = 0  # of the open slot, in local time since the epoch
    slot_start: float = math.inf
    slot_event_count: float = 0.0
    slot_bucket_count: int = 0
    is_slot_anomalous: bool = False


class SeasonalVolume:
    def __init__(self, state: SeasonState, bucket_seconds: int) -> None:
        self.is_enabled = True
        self.timezone: str | None = None
        self._state = state
        self._bucket_seconds = bucket_seconds
        self._slots_per_day = max(SECONDS_PER_DAY // max(bucket_seconds, MIN_SLOT_SECONDS), 1)
        self._slot_seconds = SECONDS_PER_DAY / self._slots_per_day
        slot_counts = {len(state.baseline) / 7, *map(len, state.history.values())}
        if not slot_counts <= {0, self._slots_per_day} or [] in state.history.values():
            raise ValueError(f"the stored season does not have {self._slots_per_day} slots per day")
        validate_timezone(state.log_timezone)
        self._update_range()

    def select_slot(self, time: float) -> int:
        """Open the slot that contains `time`, and return how many buckets from `time` on start in it."""
        state = self._state
        if not 0 <= time - state.slot_start < self._slot_seconds:
            self._close_slot()
            zone = load_timezone(self.timezone or state.log_timezone)
            offset = datetime.fromtimestamp(min(max(time, 0), MAX_EPOCH_SECONDS), zone).utcoffset()
            slot_number, seconds = divmod(
                time + (offset.total_seconds() if offset else 0), self._slot_seconds
            )
            if slot_number // self._slots_per_day != state.slot_number // self._slots_per_day:
                self._fit_baseline()
            state.slot_number = int(slot_number)
            state.slot_start = time - seconds
            self._update_range()
        return max(math.ceil((state.slot_start + self._slot_seconds - time) / self._bucket_seconds), 1)

    def get_range(self) -> tuple[float, float]:
        """Return the baseline's minimum and maximum over the open slot and its neighbours; NaN if unknown."""
        return self._range if self.is_enabled else (math.nan, math.nan)

    def add_buckets(self, event_count: float, bucket_count: int, *, is_anomalous: bool) -> None:
        state = self._state
        state.slot_event_count += event_count
        state.slot_bucket_count += bucket_count
        state.is_slot_anomalous |= is_anomalous

    def clear(self) -> None:
        """Discard the history, after a lower volume has become normal."""
        self._state.history = {}
        self._state.baseline = []
        self._update_range()

    def _close_slot(self) -> None:
        """Without a baseline, anomalous slots are learnt too: they may be the season itself."""
        state = self._state
        if state.slot_bucket_count and (math.isnan(self._range[0]) or not state.is_slot_anomalous):
            day, slot = divmod(state.slot_number, self._slots_per_day)
            state.history[day] = state.history.pop(day, [math.nan] * self._slots_per_day)
            state.history[day][slot] = state.slot_event_count / state.slot_bucket_count
            if len(state.history) > HISTORY_DAYS:
                del state.history[next(iter(state.history))]
        state.slot_event_count = 0.0
        state.slot_bucket_count = 0
        state.is_slot_anomalous = False

    def _fit_baseline(self) -> None:
        state = self._state
        days = list(reversed(state.history))
        means = np.array([state.history[day] for day in days])[..., None]
        if np.count_nonzero(~np.isnan(means)) > self._slots_per_day:
            weekdays = (np.array(days) + EPOCH_WEEKDAY) % 7
            baseline = fit_seasonal_baseline(means, half_ranges=np.zeros_like(means), weekdays=weekdays)
            state.baseline = baseline.mean.ravel().tolist() if baseline.period_days[0] else []

    def _update_range(self) -> None:
        """The neighbouring slots allow for a sharp edge that comes a little early or late."""
        baseline = self._state.baseline or [math.nan]
        index = self._state.slot_number + EPOCH_WEEKDAY * self._slots_per_day
        values = np.array([baseline[(index + offset) % len(baseline)] for offset in (-1, 0, 1)])
        self._range = float(values.min()), float(values.max())
