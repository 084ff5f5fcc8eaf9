"""Feeds a file's chunks to an engine, and collects its verdicts and incidents."""

import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamdet.cli.replay.backtest import Backtest
from streamdet.cli.replay.exclusion import ExcludingSink, Period
from streamdet.cli.replay.fault_plots import FaultPlotter
from streamdet.config.schema import Settings
from streamdet.dashboard.incident_history import IncidentHistory, IncidentUpdate
from streamdet.dashboard.plots import build_incident_plot, encode_plot
from streamdet.dashboard.samples import CONTEXT_ROWS
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.detection.verdicts import VerdictBatch
from streamdet.engine.engine import Engine
from streamdet.errors import SettingsError, UnreadableFileError
from streamdet.incidents.record import IncidentRecord
from streamdet.incidents.registry import IncidentRegistry
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.files import Chunk, ChunkReader
from streamdet.logs import Template
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Block, LogLines, RejectedInputError, RowSink
from streamdet.storage.incident_store import IncidentStore

SCORE_BUCKET_COUNT = 2048


class ReplayRunner:
    """Fits run inline, so each chunk's verdicts are complete when `process_chunk` returns.

    With a `store`, incidents are saved to it with their plots. `plots_faults` also plots missed faults.
    """

    def __init__(
        self,
        settings: Settings,
        excluded_periods: Sequence[Period] = (),
        store: IncidentStore | None = None,
        *,
        plots_faults: bool = False,
    ) -> None:
        self.engine = Engine(settings, context_rows=CONTEXT_ROWS if store else 0)
        self.records: dict[str, IncidentRecord] = {}  # by id, in order of opening
        self.rejection_messages: dict[str, str] = {}  # the first for each reason
        self.event_templates: list[Template] | None = None  # if set, it receives each log event's template
        self.backtest = Backtest()
        self.scores = ScoreHistory(SCORE_BUCKET_COUNT, shifts=(0,))
        self.exclusion = ExcludingSink(self.engine, excluded_periods) if excluded_periods else None
        registry = IncidentRegistry(is_live=False)
        self.fault_plotter = (
            FaultPlotter(self.engine.streams, self.scores, registry) if plots_faults else None
        )
        self._history = IncidentHistory(self.engine.streams, registry, self.scores if store else None)
        self._sink: RowSink = self.exclusion or self.engine
        self._store = store
        self._frames: list[pl.DataFrame] = []

    def process_chunk(self, chunk: Chunk, reader: ChunkReader) -> pl.DataFrame:
        """Return the verdicts in the file's order, with a `label` column if the chunk has labels."""
        if chunk.lines is not None:
            self._add_log_lines(chunk.lines, reader)
        if chunk.messages:
            frames = [msgspec.json.encode(chunk.messages.header), chunk.messages.data]
            MessageDecoder().decode([frames], self._sink, reader.options.mapping)
        scored_indices: list[Int64Array] = []  # of each accepted block's rows within the chunk
        is_aggregated = False
        for file_block, row_indices in zip(chunk.blocks, chunk.row_indices, strict=True):
            labels = None if chunk.labels is None else chunk.labels[row_indices]
            for block in reader.options.mapping.map_block(file_block):
                rejected_count = self.engine.rejected.total()
                self._add_block(block, labels)
                if self.engine.rejected.total() == rejected_count:
                    scored_indices.append(row_indices)
                    is_aggregated |= self.engine.streams[block.stream].aggregator is not None
        if is_aggregated and chunk.labels is not None:
            raise SettingsError("--label applies to a file's own rows, which detector.interval replaces")

        verdicts = self._collect_verdicts()
        if is_aggregated or not scored_indices or verdicts.is_empty():
            return verdicts
        row_indices = np.concatenate(scored_indices)
        if chunk.labels is not None:
            verdicts = verdicts.with_columns(label=chunk.labels[row_indices])
            self.backtest.add_verdicts(verdicts)
        return verdicts if len(scored_indices) == 1 else verdicts[np.argsort(row_indices, kind="stable")]

    def finish_input(self) -> pl.DataFrame:
        """Return the verdicts of the aggregators' last intervals, and update the open incidents' records."""
        self.engine.finish_input()
        if self.exclusion:
            self.exclusion.thaw_streams()
        verdicts = self._collect_verdicts()
        open_records = [record for record in self.records.values() if record.is_open]
        refreshed_records = [self._history.refresh_record(record, time.time()) for record in open_records]
        self._save_updates([self._history.create_update(record) for record in refreshed_records])
        if self.fault_plotter:
            self.fault_plotter.finish_faults(is_end_of_input=True)
        self.backtest.match_incidents(self.records.values())
        return verdicts

    def end_incidents(self) -> None:
        """Close open incidents and confirm accepted changes, so that a daemon raises no alert for them."""
        for stream in self.engine.streams.values():
            self.engine.close_incident(stream, "replayed")
            stream.incidents.unconfirmed_change = None
        self._process_output()

    def _add_block(self, block: Block, labels: Float64Array | None) -> None:
        if not self.fault_plotter or labels is None:
            return self._sink.add_block(block)
        # The block is split where a fault starts, so that its plot has the model of that moment.
        self._process_output()
        fault_starts = self.fault_plotter.find_fault_starts(labels)
        for start, end in pairwise([0, *fault_starts, len(labels)]):
            self.fault_plotter.prepare_rows(block.stream, labels[start:end])
            self._sink.add_block(block.slice_rows(slice(start, end)))
            self._process_output()
            self.fault_plotter.finish_faults()

    def _add_log_lines(self, lines: list[str], reader: ChunkReader) -> None:
        options = reader.options
        try:
            stream = self.engine.registry.get_or_create_log(options.default_stream)
        except RejectedInputError as rejection:
            raise UnreadableFileError(f"{reader.path} is a log: {rejection}") from None
        assert stream.log
        stream.log.reference_time = reader.modification_time or time.time()
        stream.log.event_templates = self.event_templates
        self._sink.add_lines(LogLines(stream.name, lines, options.timezone, options.date_order))

    def _collect_verdicts(self) -> pl.DataFrame:
        self._process_output()
        frames = self._frames
        self._frames = []
        return pl.concat(frames, rechunk=True) if frames else pl.DataFrame()

    def _process_output(self) -> None:
        output = self.engine.flush()
        self._frames += map(_convert_to_frame, output.verdicts)
        self._save_updates(self._history.add_output(output, time.time()), skips_open_plots=True)
        for rejection in output.rejections:
            self.rejection_messages.setdefault(rejection.reason, str(rejection))

    def _save_updates(self, updates: list[IncidentUpdate], *, skips_open_plots: bool = False) -> None:
        records = [update.record for update in updates]
        self.records |= {record.id: record for record in records}
        if self._store and updates:
            plots = [
                (record.id, encode_plot(plot))
                for record, excerpt in updates
                if not (skips_open_plots and record.is_open and self._history.is_sampling(record))
                and (plot := build_incident_plot(record, excerpt, stored_plot=None))
            ]
            self._store.save(records, plots)


def _convert_to_frame(batch: VerdictBatch) -> pl.DataFrame:
    flagged_indices = np.flatnonzero(batch.flag)
    leading_causes = pl.Series(batch.get_leading_causes()[flagged_indices].tolist(), dtype=pl.String)
    no_causes = pl.Series([None], dtype=pl.String).new_from_index(0, len(batch))
    columns: dict[str, Any] = {
        "row": batch.row,
        "time": batch.time,
        "stream": pl.Series(batch.streams, dtype=pl.String).gather(batch.get_run_indices()),
        "score": batch.score,
        "flag": batch.flag.view(np.uint8),
        "incident": batch.incident.view(np.uint8),
        "distance": batch.distance,
        "cause": no_causes.scatter(flagged_indices, leading_causes),
    }
    frame = pl.DataFrame([pl.Series(name, column, nan_to_null=True) for name, column in columns.items()])
    return frame if batch.input_indices is None else frame[np.argsort(batch.input_indices)]
