"""Each stream's scores at several resolutions, in bounded memory. It also feeds attached `RowSamples`."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from streamdet.dashboard.samples import RowSamples
from streamdet.dashboard.series import ROW, VALUES, DownsampledSeries, add_batch, link_series
from streamdet.detection.verdicts import VerdictBatch
from streamdet.numerics.array_types import Float64Array

# Streams after the first HIGH_RESOLUTION_STREAM_COUNT get LOW_RESOLUTION_BUCKET_COUNT buckets in their first
# series, and half as many, each of twice the rows, in the others.
HIGH_RESOLUTION_STREAM_COUNT = 200
LOW_RESOLUTION_BUCKET_COUNT = 64


class ScoreHistory:
    """A stream has a series of its latest rows for each of `shifts`, followed by one of all its rows."""

    def __init__(self, bucket_count: int = 512, shifts: Sequence[int] = (0, 4, 8)) -> None:
        self._bucket_count = bucket_count
        self._shifts = shifts
        self._series: dict[str, list[DownsampledSeries]] = {}
        self._samples: dict[str, list[RowSamples]] = {}
        self._handles: dict[str, int] = {}

    def add_verdicts(self, batch: VerdictBatch) -> None:
        if self._samples:
            self._detach_misaligned_samples(batch)
        try:
            handles = np.fromiter(map(self._handles.__getitem__, batch.streams), np.int64, len(batch.streams))
        except KeyError:
            for stream in dict.fromkeys(batch.streams):
                if stream not in self._handles:
                    self._link_series(stream)
            return self.add_verdicts(batch)
        add_batch(handles, batch)

    def get_series(self, stream: str) -> list[DownsampledSeries]:
        return self._series.get(stream, [])

    def get_buckets_since(self, stream: str, first_row: int) -> Float64Array:
        """Return the rows from `first_row` on that any of the stream's series holds, by row number."""
        merged = np.empty((0, VALUES))
        # A finer series holds all that a coarser one has of its rows.
        for series in sorted(self.get_series(stream), key=attrgetter("rows_per_bucket")):
            buckets = series.get_buckets(first_row)
            end = buckets[:, ROW].searchsorted(merged[0, ROW]) if len(merged) else None
            merged = np.concatenate([buckets[:end], merged])
            if len(merged) and merged[0, ROW] <= first_row:
                break
        return merged

    def attach_samples(self, stream: str, samples: RowSamples) -> None:
        self._samples.setdefault(stream, []).append(samples)
        self._link_series(stream)

    def detach_samples(self, stream: str, samples: RowSamples) -> None:
        if samples in self._samples.get(stream, ()):
            self._samples[stream].remove(samples)
            if not self._samples[stream]:
                del self._samples[stream]
            self._link_series(stream)

    def remove_stream(self, stream: str) -> None:
        for by_stream in (self._handles, self._series, self._samples):
            by_stream.pop(stream, None)

    def _create_series(self) -> list[DownsampledSeries]:
        bucket_count = self._bucket_count
        if len(self._series) < HIGH_RESOLUTION_STREAM_COUNT:
            latest = [DownsampledSeries(bucket_count, shift=shift) for shift in self._shifts]
        else:
            bucket_count = LOW_RESOLUTION_BUCKET_COUNT // 2
            latest = [
                DownsampledSeries(LOW_RESOLUTION_BUCKET_COUNT, shift=shift) for shift in self._shifts[:1]
            ]
            latest += [DownsampledSeries(bucket_count, shift=shift + 1) for shift in self._shifts[1:]]
        return [*latest, DownsampledSeries(bucket_count, keeps_all=True)]

    def _link_series(self, stream: str) -> None:
        if stream not in self._series:
            self._series[stream] = self._create_series()
        sample_series = [series for samples in self._samples.get(stream, ()) for series in samples.series]
        self._handles[stream] = link_series(self._series[stream] + sample_series)

    def _detach_misaligned_samples(self, batch: VerdictBatch) -> None:
        """Samples copy values by column index, so they end when a stream's fields are reordered."""
        if self._samples.keys().isdisjoint(batch.streams):
            return
        fields_by_stream = dict(zip(batch.streams, batch.fields, strict=True))
        for stream in fields_by_stream.keys() & self._samples.keys():
            for samples in list(self._samples[stream]):
                sampled_fields = samples.model.fields
                if fields_by_stream[stream][: len(sampled_fields)] != sampled_fields:
                    self.detach_samples(stream, samples)
