"""`streamdet replay`: the daemon's engine, driven by files."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from msgspec.structs import replace
from tqdm import tqdm

from streamdet.cli.formatting import print_line, print_table
from streamdet.cli.replay.exclusion import parse_period
from streamdet.cli.replay.report import Report
from streamdet.cli.replay.runner import ReplayRunner
from streamdet.cli.replay.summary import Summary
from streamdet.cli.replay.sweep import Sweep
from streamdet.cli.replay.writers import (
    VERDICT_SUFFIXES,
    VerdictWriter,
    validate_output_path,
    write_templates,
)
from streamdet.config.schema import Settings
from streamdet.daemon.precompile import report_compilation
from streamdet.engine.stream import TrainingSummary
from streamdet.errors import SettingsError, UnreadableFileError
from streamdet.ingest.files import Chunk, ChunkReader
from streamdet.ingest.files.parquet import read_parquet_timezone
from streamdet.storage.incident_store import IncidentStore
from streamdet.storage.snapshot import capture_snapshot, encode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """Each field is the command-line option of that name."""

    output: Path | None = None
    report: Path | None = None
    templates: Path | None = None
    save_state: Path | None = None
    exclude: tuple[str, ...] = ()
    sweep: bool = False

    def validate_paths(self, input_paths: Sequence[str]) -> None:
        for option, path, suffixes in (
            ("--output", self.output, VERDICT_SUFFIXES),
            ("--report", self.report, (".html", ".htm")),
            ("--templates", self.templates, (".csv",)),
        ):
            if path:
                validate_output_path(option, path, suffixes, input_paths)


def run_replay(readers: Sequence[ChunkReader], settings: Settings, options: ReplayOptions) -> None:
    options.validate_paths([reader.path for reader in readers])
    settings = _fill_timezone(settings, readers[0])
    has_labels = readers[0].options.label is not None
    excluded_periods = [parse_period(text, readers[0].options.timezone) for text in options.exclude]
    with ExitStack() as stack:
        snapshot_store = options.save_state and stack.enter_context(
            closing(SnapshotStore(options.save_state))
        )
        writer = options.output and stack.enter_context(closing(VerdictWriter(options.output)))
        needs_plots = options.report or options.save_state
        incident_store = stack.enter_context(IncidentStore(directory=None)) if needs_plots else None
        stack.enter_context(report_compilation(lambda text: tqdm.write(text, file=sys.stderr)))

        runner = ReplayRunner(
            settings, excluded_periods, incident_store, plots_faults=has_labels and bool(options.report)
        )
        runner.event_templates = [] if options.templates else None
        sweep = Sweep(settings, excluded_periods, has_labels=has_labels) if options.sweep else None
        summary = Summary(runner, has_labels=has_labels)
        report = (
            Report(runner, incident_store, summary, has_labels=has_labels)
            if options.report and incident_store
            else None
        )

        for verdicts in _score_files(readers, runner, sweep):
            if verdicts.is_empty():
                continue
            summary.add_verdicts(verdicts)
            if report:
                report.score_details.add_verdicts(verdicts)
            if writer:
                writer.write(verdicts)
        if options.templates:
            write_templates(options.templates, runner.event_templates or [])
        if not summary.row_count:
            reasons = "; ".join(runner.rejection_messages.values()) or "the settings leave no field"
            raise UnreadableFileError(f"every row was refused: {reasons}")

        summary.print_summary(readers)
        sweep_table = sweep.build_table(summary.time_range, summary.row_count) if sweep else None
        if sweep_table:
            print_table(sweep_table)
        if report and options.report:
            report.write(options.report, readers, sweep_table)
        if snapshot_store and incident_store:
            _save_state(runner, snapshot_store, incident_store)


def _fill_timezone(settings: Settings, reader: ChunkReader) -> Settings:
    """Default `detector.timezone` to --timezone, else to the zone of a Parquet file's times."""
    timezone = settings.detector.timezone or reader.options.timezone or read_parquet_timezone(reader.path)
    return replace(settings, detector=replace(settings.detector, timezone=timezone))


def _score_files(
    readers: Sequence[ChunkReader], runner: ReplayRunner, sweep: Sweep | None
) -> Iterator[pl.DataFrame]:
    for reader in readers:
        path = Path(reader.path)
        size_bytes = path.stat().st_size if path.is_file() else None
        # `disable=None` shows the bar only on a terminal.
        with tqdm(
            total=size_bytes, unit="B", unit_scale=True, leave=False, disable=None if size_bytes else True
        ) as progress:
            for chunk in _prefetch_chunks(reader) if size_bytes else reader:
                yield runner.process_chunk(chunk, reader)
                if sweep:
                    sweep.process_chunk(chunk, reader)
                progress.update(reader.bytes_read - progress.n)
    yield runner.finish_input()


def _prefetch_chunks(reader: ChunkReader) -> Iterator[Chunk]:
    """Parse the next chunk on another thread while the current one is scored."""
    chunks = iter(reader)
    with ThreadPoolExecutor(max_workers=1, thread_name_prefix="reader") as executor:
        next_chunk = executor.submit(next, chunks, None)
        while chunk := next_chunk.result():
            next_chunk = executor.submit(next, chunks, None)
            yield chunk


def _save_state(runner: ReplayRunner, snapshot_store: SnapshotStore, incident_store: IncidentStore) -> None:
    streams = runner.engine.streams
    for name in streams:
        if snapshot_store.has_snapshot(name):
            raise SettingsError(f"{snapshot_store.path} already holds the stream {name!r}; nothing was saved")
    runner.end_incidents()
    with IncidentStore(snapshot_store.path) as target:
        incident_store.copy_streams(list(streams), target)
    for stream in streams.values():
        status = stream.scorer.get_status()
        stream.counters.training = TrainingSummary(
            stream.fields, status.mean_interval_seconds, status.row_count
        )
        snapshot_store.stage(stream.name, encode_snapshot(capture_snapshot(stream)))
    snapshot_store.commit(list(streams))
    print_line(f"saved the state of {len(streams):,} streams in {snapshot_store.path}")
