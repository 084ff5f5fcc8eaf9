"""The time buckets of a stream's recent days, in 16 bits a number.

A day is float32 [bucket, 2, field]: each bucket's mean and half range, or NaN. It is stored as float16
deviations from each field's median on that day, in proportion to the largest of them. That keeps 11 bits of
every deviation, in any unit. Once a day has too wide a range for that, the store uses float32.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.seasonal_baseline import HISTORY_DAYS
from streamdet.detection.state.layout import MEAN
from streamdet.numerics.array_types import BoolArray, Float64Array

MAX_CODE = 2.0**15
MIN_CODE = float(np.finfo(np.float16).smallest_normal)
MIN_ENCODED_BUCKET_COUNT = 144  # A shorter day is small, and encoding it would take longer than scoring it.
_EMPTY = np.zeros(0)

type Buckets = NDArray[np.float32]


def create_buckets(bucket_count: int, field_count: int) -> Buckets:
    return np.full((bucket_count, 2, field_count), np.nan, np.float32)


def _normalize_day(buckets: Buckets) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the codes before rounding, and each field's center and scale."""
    deviations = buckets.astype(np.float64)
    deviations[np.isinf(buckets)] = np.nan
    means = np.sort(deviations[:, MEAN], axis=0)
    center = means[(means == means).sum(axis=0) // 2, np.arange(means.shape[1])]
    deviations[:, MEAN] -= center
    max_deviation = np.fmax.reduce(abs(deviations), axis=(0, 1))
    scale = np.where(max_deviation > 0, max_deviation / MAX_CODE, 1.0)
    return deviations / scale, center, scale


class DayStore:
    """Holds at most HISTORY_DAYS days. Its arrays are allocated for all of them with the first."""

    __slots__ = ("centers", "codes", "scales", "slot_by_day")

    codes: NDArray[Any]  # [slot, bucket, 2, field]
    centers: Float64Array  # [slot, field]
    scales: Float64Array

    def __init__(self) -> None:
        self.slot_by_day: dict[int, int] = {}  # in order of use
        self.clear()

    def __len__(self) -> int:
        return len(self.slot_by_day)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.centers.nbytes + self.scales.nbytes

    def allocate(self, bucket_count: int, field_count: int, *, is_float32: bool = False) -> None:
        dtype = np.float32 if is_float32 or bucket_count < MIN_ENCODED_BUCKET_COUNT else np.float16
        self.codes = np.zeros((HISTORY_DAYS, bucket_count, 2, field_count), dtype)
        self.centers = np.zeros((HISTORY_DAYS, field_count))
        self.scales = np.ones((HISTORY_DAYS, field_count))

    def clear(self) -> None:
        self.slot_by_day.clear()
        self.codes = self.centers = self.scales = _EMPTY

    def select_day(self, day: int) -> Buckets:
        """Make `day` the current one, and return a copy of its buckets for `write_current_day`.

        A new day replaces the least recently selected, so a wrong time costs one day and not all of them.
        """
        slots = self.slot_by_day
        if day in slots:
            slots[day] = slots.pop(day)
            return np.asarray(self._read_slots([slots[day]])[0], np.float32)
        slots[day] = len(slots) if len(slots) < HISTORY_DAYS else slots.pop(next(iter(slots)))
        return create_buckets(self.codes.shape[1], self.codes.shape[-1])

    def write_current_day(self, buckets: Buckets) -> None:
        slot = next(reversed(self.slot_by_day.values()))
        if self.codes.dtype == np.float16:
            codes, self.centers[slot], self.scales[slot] = _normalize_day(buckets)
            magnitudes = abs(codes)
            if not np.count_nonzero((magnitudes > 0) & (magnitudes < MIN_CODE)):
                self.codes[slot] = codes
                return
            self.codes = self.codes.astype(np.float32)
        self.codes[slot] = buckets
        self.centers[slot] = 0.0
        self.scales[slot] = 1.0

    def read_days(self) -> tuple[list[int], Float64Array]:
        """Return the days, the current one first, and their buckets as [day, bucket, 2, field]."""
        days = list(reversed(self.slot_by_day))
        return days, self._read_slots([self.slot_by_day[day] for day in days])

    def forget_fields(self, is_forgotten: BoolArray) -> None:
        if self:
            self.codes[..., is_forgotten] = np.nan

    def _read_slots(self, slots: list[int]) -> Float64Array:
        buckets = self.codes[slots] * self.scales[slots, None, None]
        buckets[:, :, MEAN] += self.centers[slots, None]
        return np.asarray(buckets)
