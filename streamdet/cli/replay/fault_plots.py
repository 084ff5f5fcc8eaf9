"""Plots the fields of labelled faults that no incident caught, for the report."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamdet.cli.replay.backtest import is_caught_by
from streamdet.dashboard.plots import Json, build_plot_data
from streamdet.dashboard.samples import CONTEXT_ROWS, RowSamples
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.dashboard.series import ROW
from streamdet.dashboard.views import create_context
from streamdet.engine.stream import Stream
from streamdet.incidents.registry import IncidentRegistry
from streamdet.numerics.array_types import Float64Array

MARGIN_ROWS = 32  # plotted before and after a short fault
# These limits bound the time spent and the size of the report.
MAX_SAMPLED_FAULTS = 5000
MAX_PLOTTED_VALUES = 150_000
MAX_FIELDS_PER_PLOT = 4


@dataclass(eq=False)
class _SampledFault:
    stream: Stream
    first_row: int
    samples: RowSamples
    last_row: int | None = None  # None while the fault lasts


class FaultPlotter:
    def __init__(
        self, streams: Mapping[str, Stream], scores: ScoreHistory, registry: IncidentRegistry
    ) -> None:
        self.plots: dict[tuple[str, int], Json] = {}  # by stream and first row
        self._streams = streams
        self._scores = scores
        self._registry = registry
        self._faulty_streams: dict[str, _SampledFault | None] = {}  # whose latest row is labelled as faulty
        self._sampled_faults: list[_SampledFault] = []
        self._sampled_count = 0
        self._plotted_value_count = 0

    @property
    def _is_full(self) -> bool:
        return self._sampled_count >= MAX_SAMPLED_FAULTS or self._plotted_value_count >= MAX_PLOTTED_VALUES

    def find_fault_starts(self, labels: Float64Array) -> list[int]:
        """Return the indices above 0 at which `labels` must be split for `prepare_rows`."""
        is_faulty = np.nan_to_num(labels) != 0
        starts = np.flatnonzero(is_faulty[1:] & ~is_faulty[:-1]) + 1
        return [] if self._is_full else starts[: MAX_SAMPLED_FAULTS - self._sampled_count].tolist()

    def prepare_rows(self, stream_name: str, labels: Float64Array) -> None:
        """Start or end sampling for the stream's next rows, before they are scored."""
        is_faulty = np.nan_to_num(labels) != 0
        stream = self._streams.get(stream_name)
        if is_faulty[0] and stream_name not in self._faulty_streams:
            self._faulty_streams[stream_name] = (
                self._start_sampling(stream) if stream and not self._is_full else None
            )
        if not is_faulty.all() and (fault := self._faulty_streams.pop(stream_name, None)):
            fault.last_row = fault.stream.scorer.row_count + int(is_faulty.argmin()) - 1
            fault.samples.set_last_row(fault.last_row + MARGIN_ROWS)

    def finish_faults(self, *, is_end_of_input: bool = False) -> None:
        """Stop sampling the faults whose rows have all been scored, and plot those that were missed."""
        for fault in list(self._sampled_faults):
            row_count = fault.stream.scorer.row_count
            last_row = row_count - 1 if fault.last_row is None else fault.last_row
            if is_end_of_input or row_count > last_row + MARGIN_ROWS:
                self._sampled_faults.remove(fault)
                self._scores.detach_samples(fault.stream.name, fault.samples)
                latest = self._registry.latest.get(fault.stream.name)
                if not (latest and is_caught_by(latest, fault.first_row, last_row)):
                    self._plot_fault(fault, last_row)

    def _start_sampling(self, stream: Stream) -> _SampledFault:
        first_row = stream.scorer.row_count
        context = create_context(stream, CONTEXT_ROWS + 1)
        fault = _SampledFault(stream, first_row, RowSamples(context.model, first_row))
        fault.samples.add_past_rows(
            self._scores.get_buckets_since(stream.name, first_row - CONTEXT_ROWS), context
        )
        self._scores.attach_samples(stream.name, fault.samples)
        self._sampled_faults.append(fault)
        self._sampled_count += 1
        return fault

    def _plot_fault(self, fault: _SampledFault, last_row: int) -> None:
        excerpt = fault.samples.create_excerpt()
        rows = excerpt.buckets[:, ROW]
        excerpt = excerpt._replace(
            buckets=excerpt.buckets[rows >= fault.first_row - max(MARGIN_ROWS, last_row - fault.first_row)]
        )
        plot = build_plot_data(excerpt, cause_fields=None, max_field_count=MAX_FIELDS_PER_PLOT)
        self.plots[fault.stream.name, fault.first_row] = plot
        self._plotted_value_count += len(plot["rows"]) * len(plot["fields"])
