"""Reads rows from Prometheus: one per stream and step, with one field per named query.

Step `i` is at `i * step` seconds after the epoch, so a row does not depend on when or in which range it
was read.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streamdet.client.prometheus_api import (
    RETRY_DELAYS_SECONDS,
    PrometheusClient,
    QueryExecutionError,
    QueryTimeoutError,
    Series,
)
from streamdet.config.schema import PrometheusSettings
from streamdet.errors import SettingsError, UnreadableFileError
from streamdet.ingest.files import Chunk, FileOptions, ReadDiagnostics
from streamdet.numerics.array_types import Float64Array
from streamdet.records import Block
from streamdet.timestamps.durations import parse_duration

INITIAL_RANGE_STEPS = 250
EMPTY_RANGE_STEPS = 2500  # After a range without series, when the stream count is still unknown.
MAX_RANGE_STEPS = 10_000  # Prometheus rejects more than 11,000.
MAX_RANGE_SAMPLES = 1_000_000  # Over all streams and queries.
_CREDENTIAL_HEADER = re.compile("auth|cookie|key|secret|token", re.IGNORECASE)


class PrometheusReader:
    """A ChunkReader whose iteration yields the rows of the last `settings.since`."""

    bytes_read = 0
    modification_time = None

    def __init__(self, settings: PrometheusSettings, options: FileOptions) -> None:
        if not settings.queries:
            raise SettingsError(
                "at least one query is required, such as --query 'load=avg by (job) (node_load1)'"
            )
        self._settings = settings
        self._client = PrometheusClient(settings)
        self._step_ms = round(1000 * parse_duration(settings.step))
        self._fields_without_series = set(settings.queries)
        self._fields_with_partial_responses: set[str] = set()
        self.path = self._client.url
        self.options = options
        self.step_seconds = self._step_ms / 1000
        self.is_strict = True  # If False, an unusable query result is a missing value instead of an error.
        self.diagnostics = ReadDiagnostics()
        self.diagnostics.properties["source"] = f"Prometheus, a row every {settings.step}"
        self.diagnostics.properties["fields"] = ", ".join(settings.queries)

    def get_source_key(self) -> tuple[object, ...]:
        """Return the settings that determine the rows. A stored checkpoint is named after their `repr`."""
        settings = self._settings
        queries = sorted(settings.queries.items())
        tenant_headers = sorted(
            item for item in settings.headers.items() if not _CREDENTIAL_HEADER.search(item[0])
        )
        return (
            self.path,
            self._step_ms,
            settings.stream_label,
            self.options.stream,
            queries,
            *tenant_headers,
        )

    def __iter__(self) -> Iterator[Chunk]:
        has_rows = False
        for _, chunk in self.read_chunks(self.get_available_steps()):
            if chunk.blocks:
                has_rows = True
                yield chunk
        if not has_rows:
            message = f"{self.path} has no values for the queries in the last {self._settings.since}"
            raise UnreadableFileError("; ".join([message, *self.diagnostics.format_warnings()]))

    def get_available_steps(self) -> range:
        """Return the steps of the last `since` that are at least `delay` old by the server's clock."""
        end_time = self._client.get_server_time() - parse_duration(self._settings.delay)
        last_step = int(end_time // self.step_seconds)
        history_step_count = int(parse_duration(self._settings.since) // self.step_seconds)
        return range(max(last_step - history_step_count, 0), last_step + 1)

    def read_chunks(
        self, steps: range, range_length: int = INITIAL_RANGE_STEPS
    ) -> Iterator[tuple[int, Chunk]]:
        """Yield `(next_step, chunk)` for consecutive ranges of `steps`, sized to the server's limits.

        `range_length` is the number of steps in the first request.
        """
        max_range_length = MAX_RANGE_STEPS
        while steps:
            range_steps = steps[:range_length]
            try:
                rows_by_stream = self._read_rows(range_steps)
            except QueryTimeoutError, QueryExecutionError:
                if len(range_steps) == 1:
                    raise
                range_length = max_range_length = len(range_steps) // 2
                continue
            samples_per_step = len(rows_by_stream) * len(self._settings.queries)
            range_length = (
                max(MAX_RANGE_SAMPLES // samples_per_step, 1) if samples_per_step else EMPTY_RANGE_STEPS
            )
            range_length = min(range_length, max_range_length)
            steps = steps[len(range_steps) :]
            yield range_steps.stop, self._create_chunk(rows_by_stream, range_steps)
        if self.is_strict:
            for field in sorted(self._fields_without_series):
                example = f"{field}={self._settings.queries[field]}"
                self.diagnostics.record_skipped("queries that returned no series", 1, example)

    def _read_rows(self, steps: range) -> dict[str, Float64Array]:
        """Return a matrix of steps by fields for each stream, with NaN for missing values."""
        shape = (len(steps), len(self._settings.queries))
        rows_by_stream: dict[str, Float64Array] = defaultdict(lambda: np.full(shape, np.nan))
        for column, field in enumerate(self._settings.queries):
            series_by_stream = defaultdict(list)
            for series in self._query_field(field, steps):
                series_by_stream[self._get_stream(field, series)].append(series)
            for stream, stream_series in series_by_stream.items():
                rows_by_stream[stream][:, column] = self._merge_series(field, stream, stream_series, steps)
        return rows_by_stream

    def _query_field(self, field: str, steps: range) -> list[Series]:
        """Return the series of the field's query, or none if the response is still partial after retries."""
        query = self._settings.queries[field]
        start_time = steps[0] * self.step_seconds
        end_time = steps[-1] * self.step_seconds
        # During a lasting outage, retrying every range would only delay the other queries.
        retry_delays = () if field in self._fields_with_partial_responses else RETRY_DELAYS_SECONDS
        for delay in (0, *retry_delays):
            time.sleep(delay)
            try:
                response = self._client.query_range(query, start_time, end_time, self._step_ms)
            except QueryExecutionError as error:
                if self.is_strict or len(steps) > 1:
                    raise
                self.diagnostics.record_skipped("steps missing because the query failed", 1, str(error))
                return []
            if response.partial_reason is None:
                self._fields_with_partial_responses.discard(field)
                if response.series:
                    self._fields_without_series.discard(field)
                return response.series
        self._fields_with_partial_responses.add(field)
        self._fields_without_series.discard(field)
        self.diagnostics.record_skipped(
            f"steps of {field!r} missing because the response was partial",
            len(steps),
            str(response.partial_reason),
        )
        return []

    def _get_stream(self, field: str, series: Series) -> str:
        label = self._settings.stream_label
        stream = series.metric.get(label, self.options.default_stream)
        if self.is_strict and label not in series.metric and not self.options.stream:
            self.diagnostics.record_skipped(
                f"series with no label {label!r}, assigned to stream {stream!r}", 1, field
            )
        return stream

    def _merge_series(
        self, field: str, stream: str, stream_series: list[Series], steps: range
    ) -> Float64Array:
        """Return one value per step. A step with a histogram or with several samples has no usable value."""
        values = np.full(len(steps), np.nan)
        sample_counts = np.zeros(len(steps), np.int64)
        for series in stream_series:
            if series.histograms:
                self._reject_values(
                    f"the query {field!r} returns native histograms; reduce them to numbers with "
                    "histogram_quantile(), histogram_avg() or histogram_count()",
                    step_count=len(series.histograms),
                )
            sample_times, sample_values = np.array(series.values, np.float64).reshape(-1, 2).T
            indices = np.rint(sample_times / self.step_seconds).astype(np.int64) - steps.start
            is_in_range = (indices >= 0) & (indices < len(steps))
            values[indices[is_in_range]] = sample_values[is_in_range]
            sample_counts[indices[is_in_range]] += 1
        if (is_ambiguous := sample_counts > 1).any():
            self._reject_values(
                f"the query {field!r} returns several series for the stream {stream!r}; aggregate them, "
                f"as in sum by ({self._settings.stream_label}) (...), or choose another --stream-label",
                step_count=int(is_ambiguous.sum()),
            )
            values[is_ambiguous] = np.nan
        return values

    def _reject_values(self, message: str, step_count: int) -> None:
        if self.is_strict:
            raise SettingsError(message)
        self.diagnostics.record_skipped("unusable values treated as missing", step_count, message)

    def _create_chunk(self, rows_by_stream: dict[str, Float64Array], steps: range) -> Chunk:
        """Drop the rows without values, and order the others by time and then by stream."""
        streams = sorted(rows_by_stream)
        fields = tuple(self._settings.queries)
        times = np.arange(steps.start, steps.stop) * self._step_ms / 1000
        has_values = np.zeros((len(steps), len(streams)), np.bool_)
        for stream_index, stream in enumerate(streams):
            has_values[:, stream_index] = np.isfinite(rows_by_stream[stream]).any(axis=1)
        row_indices = has_values.cumsum().reshape(has_values.shape) - 1

        chunk = Chunk(blocks=[], row_indices=[], labels=None)
        for stream_index, stream in enumerate(streams):
            if (mask := has_values[:, stream_index]).any():
                chunk.blocks.append(Block(stream, fields, rows_by_stream[stream][mask], times[mask]))
                chunk.row_indices.append(row_indices[mask, stream_index])
        return chunk
