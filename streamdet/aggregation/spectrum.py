"""Each channel's RMS in frequency bands, by Welch's method over Hann-windowed segments.

Each band's highest segment is excluded: where a lost buffer splices the signal, one segment leaks into every
band, which is not a fault of the machine. Peak and kurtosis still show a real impact.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from streamdet.numerics.array_types import Float64Array

OCTAVE_COUNT = 8
RATE_ESTIMATE_SAMPLE_COUNT = 256
MIN_SEGMENT_COUNT = 8  # per interval
MIN_SEGMENT_LENGTH = 16
MAX_SEGMENT_LENGTH = 4096
MIN_BIN_COUNT = 4  # in the lowest octave


class SpectrumState(Struct):
    sample_rate: float = 0.0
    initial_times: list[float] = []  # until the rate is estimated
    pending_samples: bytes = b""  # of the incomplete segment
    energies: bytes = b""  # [sum over segments or maximum, band, channel]
    segment_count: int = 0


class Spectrum:
    """`band_names` is empty until the sample rate is known, and if an interval has too few samples."""

    def __init__(
        self, channel_count: int, interval_seconds: float, band_edges: tuple[float, ...], state: SpectrumState
    ) -> None:
        self._channel_count = channel_count
        self._interval_seconds = interval_seconds
        self._band_edges = band_edges
        self._initial_times = list(state.initial_times)
        self._segment_count = state.segment_count
        self._set_sample_rate(state.sample_rate)
        pending_samples = np.frombuffer(state.pending_samples, "<f8").reshape(-1, channel_count)
        self._pending_count = len(pending_samples)
        self._segment[: self._pending_count] = pending_samples
        if state.energies:
            self._energies[:] = np.frombuffer(state.energies, "<f8").reshape(self._energies.shape)

    def export_state(self) -> SpectrumState:
        return SpectrumState(
            sample_rate=self._sample_rate,
            initial_times=list(self._initial_times),
            pending_samples=self._segment[: self._pending_count].astype("<f8").tobytes(),
            energies=self._energies.astype("<f8").tobytes(),
            segment_count=self._segment_count,
        )

    def add_samples(self, samples: Float64Array, times: Float64Array) -> None:
        while not self._sample_rate and len(samples):
            required_count = RATE_ESTIMATE_SAMPLE_COUNT - len(self._initial_times)
            self._initial_times += times[:required_count].tolist()
            samples = samples[required_count:]
            times = times[required_count:]
            if len(self._initial_times) == RATE_ESTIMATE_SAMPLE_COUNT:
                first_half, second_half = np.reshape(self._initial_times, (2, -1))
                half_duration = np.median(second_half - first_half)
                self._initial_times = []
                self._set_sample_rate(
                    float(f"{len(first_half) / half_duration:.4g}") if half_duration > 0 else 0.0
                )
        while self.band_names and len(samples):
            destination = self._segment[self._pending_count :][: len(samples)]
            destination[:] = samples[: len(destination)]
            samples = samples[len(destination) :]
            self._pending_count += len(destination)
            if self._pending_count == len(self._segment):
                self._accumulate_segment()

    def close_interval(self) -> Float64Array:
        """Return the RMS by [channel, band], and start the next interval."""
        sums, maxima = self._energies
        with np.errstate(all="ignore"):
            mean = (sums - maxima) / (self._segment_count - 1) if self._segment_count > 1 else sums * np.nan
        self._energies[:] = 0.0
        self._segment_count = self._pending_count = 0
        return np.sqrt(mean).T

    def _set_sample_rate(self, rate: float) -> None:
        sample_count = rate * self._interval_seconds
        max_length = np.clip(sample_count / MIN_SEGMENT_COUNT, MIN_SEGMENT_LENGTH, MAX_SEGMENT_LENGTH)
        length = 1 << int(np.log2(max_length))
        octaves = [
            rate / 2**power for power in range(OCTAVE_COUNT, 0, -1) if length >> power >= MIN_BIN_COUNT
        ]
        edges = self._band_edges or (0, *(float(f"{edge:.3g}") for edge in octaves))
        bands = list(pairwise(edges)) if sample_count >= 3 * MIN_SEGMENT_LENGTH else []
        self.band_names = tuple(f"band_{low:g}-{high:g}Hz" for low, high in bands)
        frequencies = np.arange(length // 2 + 1) * rate / length
        self._band_bins = [slice(*frequencies.searchsorted(band)) for band in bands]
        window = np.hanning(length + 1)[:-1, None]
        self._window = window * np.sqrt(2 / (length * (window**2).sum()))  # The bins sum to the variance.
        self._sample_rate = rate
        self._segment = np.empty((length, self._channel_count))
        self._energies = np.zeros((2, len(bands), self._channel_count))

    def _accumulate_segment(self) -> None:
        sums, maxima = self._energies
        with np.errstate(all="ignore"):  # A missing sample makes its channel's bands NaN.
            centered = self._segment - self._segment.mean(axis=0)
            power = abs(np.fft.rfft(centered * self._window, axis=0)) ** 2
            energies = np.array([power[bins].sum(axis=0) for bins in self._band_bins])
            sums += energies
        np.maximum(maxima, energies, out=maxima)
        self._segment_count += 1
        self._pending_count = 0
