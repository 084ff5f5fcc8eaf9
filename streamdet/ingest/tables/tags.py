"""Detects tag columns, such as `host`, which separate the series that share a table."""

import re

import numpy as np
import polars as pl

from streamdet.numerics.array_types import Float64Array

_DEVICE = (
    "host|device|sensor|node|station|site|machine|instance|server|location|room|pod|container|asset|meter"
    "|turbine|inverter|equipment|signal|point|serial"
)
_ID_SUFFIX = r"[ _.]?(id|no\.?|nr\.?|number)"
_DEVICE_NAME = re.compile(rf"name|({_DEVICE})([ _.]?name)?")
_DEVICE_ID_NAME = re.compile(rf"({_DEVICE}){_ID_SUFFIX}")
_NUMERIC_TAG_NAME = re.compile(rf"{_DEVICE}|unit|index|[cg]pu|core|channel|.*{_ID_SUFFIX}")
_STATE_NAME = re.compile("stat(e|us)|mode$|alarm|event|quality|note|comment|message|flag")
_MIN_HISTORY_ROWS = 1000
_TIME = "\0time"
_STREAM = "\0stream"


class TagColumns:
    """Names the stream of each row from its tags.

    An export may list one series after another, so a column that is constant in the first frame is examined
    again when it changes. Its first value is then omitted from stream names, which therefore never change.
    """

    def __init__(self, text_columns: list[str], integer_columns: list[str]) -> None:
        self.names: list[str] = []
        self._text_columns = [name for name in text_columns if not _STATE_NAME.search(name.lower())]
        numeric_tags = [name for name in integer_columns if _NUMERIC_TAG_NAME.fullmatch(name.lower())]
        self.candidates = self._text_columns + numeric_tags
        self._history: pl.DataFrame | None = None
        # The values of the candidates that are constant in the first frame.
        self._first_values: dict[str, str | None] = {}

    def append_tags(self, streams: pl.Series, frame: pl.DataFrame, times: Float64Array) -> pl.Series:
        """Return names such as "cpu,host=web1". `streams` is null where a row names no stream."""
        if not self.candidates or frame.is_empty():
            return streams
        tags = frame[self.candidates].cast(pl.String).select(pl.all().str.strip_chars().replace("", None))
        self._update_names(tags.with_columns(pl.Series(_TIME, times), streams.alias(_STREAM)))
        if not self.names:
            return streams
        pairs = [f"{name}=" + tags[name].replace(self._first_values.get(name), None) for name in self.names]
        parts = [part.alias(str(index)) for index, part in enumerate([streams, *pairs])]
        names = pl.select(pl.concat_str(parts, separator=",", ignore_nulls=True)).to_series()
        return names.replace("", None)

    def _update_names(self, sample: pl.DataFrame) -> None:
        if self._history is None:
            self._first_values = {
                name: sample[name][0] for name in self.candidates if sample[name].n_unique() == 1
            }
            has_new_values = True
        else:
            unused = [(name, value) for name, value in self._first_values.items() if name not in self.names]
            has_new_values = any(sample[name].ne_missing(value).any() for name, value in unused)
            sample = pl.concat([self._history, sample])
        if self._history is None or len(self._history) < _MIN_HISTORY_ROWS:
            self._history = sample
        if has_new_values:
            candidates = [
                name
                for name in self.candidates
                if 1 < sample[name].n_unique() <= len(sample) / 2 and sample[name].count() > 0.9 * len(sample)
            ]
            tags = _find_repeating_tags(sample, candidates)
            tags = tags or self._find_alternating_devices(sample, candidates)
            self.names = sorted({*self.names, *tags})
        if len(self._history) >= _MIN_HISTORY_ROWS:
            self.candidates = [name for name in self.candidates if name in (*self.names, *self._first_values)]
            self._history = self._history.select(*self.candidates, _TIME, _STREAM)

    def _find_alternating_devices(self, sample: pl.DataFrame, candidates: list[str]) -> list[str]:
        """Devices with separate clocks share no times, but their rows alternate in time order."""
        for name in candidates:
            if name not in self._text_columns and _is_polled_in_bursts(sample[name], sample[_TIME]):
                return [name]
            is_device_name = name in self._text_columns and _DEVICE_NAME.fullmatch(name.lower())
            if is_device_name or _DEVICE_ID_NAME.fullmatch(name.lower()):
                devices = sample.sort(_STREAM, _TIME, maintain_order=True)[name]
                change_count = len(devices.rle()) - sample[_STREAM].n_unique()
                minority_row_count = len(sample) - devices.unique_counts().sort()[-1]
                if change_count > max(minority_row_count / 4, 2 * devices.n_unique()):
                    return [name]
        return []


def _is_polled_in_bursts(ids: pl.Series, times: pl.Series) -> bool:
    """Return whether `ids` is a repeating cycle whose rows are much closer in time than the cycles are."""
    period = ids.n_unique()
    steps = abs(np.diff(times.to_numpy()))
    return ids[period:].equals(ids[:-period]) and bool(np.quantile(steps, 0.25) < 0.1 * steps.mean())


def _find_repeating_tags(sample: pl.DataFrame, candidates: list[str]) -> list[str]:
    """Return the fewest columns that make repeated times unique, if their values recur at most times."""

    def count_duplicates(names: list[str]) -> int:
        return len(sample) - sample.n_unique([_STREAM, _TIME, *names])

    duplicate_count = count_duplicates([]) if candidates else 0
    tags: list[str] = []
    while duplicate_count > 1 and (unused := [name for name in candidates if name not in tags]):
        best = min(unused, key=lambda name: (count_duplicates([*tags, name]), sample[name].n_unique()))
        if count_duplicates([*tags, best]) >= count_duplicates(tags):
            break
        tags.append(best)
    if not tags or count_duplicates(tags) > 0.1 * duplicate_count:
        return []
    # A state or an event shares a time with another row only occasionally.
    series_sizes = sample.group_by(tags).len()["len"].sort()
    minority_row_count = len(sample) - series_sizes[-1]
    density = len(sample) / (len(series_sizes) * (len(sample) - duplicate_count))
    return tags if duplicate_count >= minority_row_count / 2 and density >= 0.25 else []
