"""`replay --report`: the page as one file, with its data embedded."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from streamdet.cli.replay.backtest import Fault
from streamdet.cli.replay.runner import ReplayRunner
from streamdet.cli.replay.score_details import COLUMNS, ScoreDetails
from streamdet.cli.replay.summary import Summary
from streamdet.dashboard import views
from streamdet.dashboard.html import render_report
from streamdet.dashboard.plots import Json, decode_plot, has_plottable_times, round_scores
from streamdet.engine.model_description import describe_model
from streamdet.engine.stream import Stream
from streamdet.errors import SettingsError
from streamdet.incidents.record import IncidentRecord
from streamdet.ingest.files import ChunkReader
from streamdet.numerics.array_types import Float64Array
from streamdet.storage.incident_store import IncidentStore

# Streams are ranked by their incidents and faults, and incidents by their flag count.
MAX_LISTED_STREAMS = 2000
MAX_PLOTTED_STREAMS = 50  # and those of plotted incidents
MAX_LISTED_INCIDENTS = 5000
MAX_LISTED_FAULTS = 5000
MAX_PLOTTED_INCIDENT_ROWS = 40_000
_SCORE_SCHEMA = pl.Schema(zip(COLUMNS, (pl.Int64, pl.Float64, pl.Float64), strict=True))


class Report:
    def __init__(
        self, runner: ReplayRunner, store: IncidentStore, summary: Summary, *, has_labels: bool
    ) -> None:
        self.score_details = ScoreDetails()
        self._runner = runner
        self._store = store
        self._summary = summary
        self._has_labels = has_labels

    def write(self, path: Path, readers: Sequence[ChunkReader], sweep_table: list[list[str]] | None) -> None:
        data = self._build_data() | {"files": list(map(_describe_file, readers)), "sweep": sweep_table}
        try:
            path.write_bytes(render_report(data))
        except OSError as error:
            raise SettingsError(f"--report: cannot write {path}: {error.strerror}") from None

    def _build_data(self) -> Json:
        runner = self._runner
        all_faults = runner.backtest.faults
        all_records = sorted(runner.records.values(), key=lambda record: -record.incident.flags)
        records = all_records[:MAX_LISTED_INCIDENTS]
        incident_counts = Counter(record.stream for record in records)
        priorities = incident_counts + Counter(fault.stream for fault in all_faults)
        all_streams = sorted(
            runner.engine.streams.values(),
            key=lambda stream: (-priorities[stream.name], -stream.scorer.get_status().flag_count),
        )
        streams = all_streams[:MAX_LISTED_STREAMS]

        plots = self._load_plots(records)
        plotted_names = {stream.name for stream in streams[:MAX_PLOTTED_STREAMS]}
        plotted_names.update(runner.records[incident_id].stream for incident_id in plots)
        score_details = self.score_details.partition_by_stream()
        notes = list(self._summary.format_input_warnings())
        for noun, items, limit in (
            ("streams", all_streams, MAX_LISTED_STREAMS),
            ("incidents", all_records, MAX_LISTED_INCIDENTS),
            ("faults", all_faults, MAX_LISTED_FAULTS),
        ):
            if len(items) > limit:
                notes.append(f"only {limit:,} of the {len(items):,} {noun} are listed")
        faults = list(map(self._describe_fault, all_faults[:MAX_LISTED_FAULTS]))
        return {
            "properties": self._summary.format_properties(),
            "notes": notes,
            "stream_count": len(all_streams),
            "streams": [self._describe_stream(stream, incident_counts[stream.name]) for stream in streams],
            "stream_details": [
                self._describe_scores(name, plots, score_details.get(name)) for name in sorted(plotted_names)
            ],
            "incidents": self._describe_incidents(records),
            "plots": plots,
            "faults": faults if self._has_labels else None,
        }

    def _load_plots(self, records: list[IncidentRecord]) -> dict[str, Json]:
        plots = {}
        row_count = 0
        for record in records:
            if row_count < MAX_PLOTTED_INCIDENT_ROWS and (encoded_plot := self._store.get_plot(record.id)):
                plots[record.id] = decode_plot(encoded_plot)
                row_count += len(plots[record.id]["rows"])
        return plots

    def _describe_stream(self, stream: Stream, incident_count: int) -> Json:
        all_series = self._runner.scores.get_series(stream.name)
        description = views.describe_stream(stream, all_series[-1] if all_series else None)
        return description | {"incident_count": incident_count}

    def _describe_incidents(self, records: list[IncidentRecord]) -> list[Json]:
        groups = self._store.summarize_groups(records)
        incidents = [views.describe_incident(record, groups) for record in records]
        if self._has_labels:
            for incident in incidents:
                incident["is_true"] = incident["id"] in self._runner.backtest.true_incident_ids
        return incidents

    def _describe_fault(self, fault: Fault) -> Json:
        keys = (
            "stream",
            "first_row",
            "last_row",
            "first_time",
            "last_time",
            "peak",
            "delay_rows",
            "delay_seconds",
        )
        plotter = self._runner.fault_plotter
        plot = plotter.plots.get((fault.stream, fault.first_row)) if plotter and not fault.incident else None
        return {key: getattr(fault, key) for key in keys} | {
            "was_scored": fault.peak is not None,
            "incident": fault.incident.id if fault.incident else None,
            "plot": plot,
        }

    def _describe_scores(self, name: str, plots: dict[str, Json], details: pl.DataFrame | None) -> Json:
        """Merge the stream's downsampled series, its incidents' plots and `details` into one series."""
        frames = [details] if details is not None else []
        for series in self._runner.scores.get_series(name)[-1:]:
            frames.append(pl.DataFrame(series.get_buckets(), schema=COLUMNS, orient="row"))
        for incident_id, plot in plots.items():
            if self._runner.records[incident_id].stream == name:
                columns = (plot["rows"], plot["times"] or [None] * len(plot["rows"]), plot["scores"])
                frames.append(pl.DataFrame(columns, schema=_SCORE_SCHEMA, orient="col"))
        scores = pl.concat([_SCORE_SCHEMA.to_frame(), *(frame.cast(_SCORE_SCHEMA) for frame in frames)])
        scores = scores.unique("row", keep="first").sort("row")
        faults = self._runner.backtest.faults_by_stream.get(name, [])
        fault_rows = np.array([(fault.first_row, fault.last_row) for fault in faults], float).ravel()
        fault_times = np.array([(fault.first_time, fault.last_time) for fault in faults], float).ravel()
        return {
            "name": name,
            "model_notes": describe_model(self._runner.engine.streams[name].scorer.summarize_model()),
            "positions": encode_positions(scores["row"].to_numpy(), scores["time"].to_numpy()),
            "scores": round_scores(scores["score"].to_numpy()),
            "fault_bounds": encode_positions(fault_rows, fault_times),
        }


def encode_positions(rows: Float64Array, times: Float64Array) -> Json:
    """Delta-encode row numbers and times, which then compress to almost nothing."""
    microsecond_deltas = None
    if has_plottable_times(times):
        microsecond_deltas = np.diff((times * 1e6).round().astype(np.int64), prepend=0).tolist()
    return {
        "row_deltas": np.diff(rows.astype(np.int64), prepend=0).tolist(),
        "microsecond_deltas": microsecond_deltas,
    }


def _describe_file(reader: ChunkReader) -> Json:
    """A report may be shared, so it omits the directory."""
    name = "standard input" if reader.path == "-" else Path(reader.path).name
    return {
        "name": name.encode(errors="replace").decode(),
        "properties": reader.diagnostics.properties,
        "warnings": reader.diagnostics.format_warnings(),
    }
