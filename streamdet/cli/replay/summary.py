"""The summary that `replay` prints, whose properties the report repeats."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import polars as pl

from streamdet.cli.formatting import format_message, format_time, print_line, print_warning
from streamdet.cli.replay.backtest import Fault, format_delay
from streamdet.cli.replay.evaluation import RowMetrics
from streamdet.cli.replay.runner import ReplayRunner
from streamdet.engine.hints import get_single_field_warnings, get_stream_warnings, get_unused_rule_warnings
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord
from streamdet.ingest.files import ChunkReader
from streamdet.timestamps.durations import SECONDS_PER_DAY
from streamdet.timestamps.epoch import format_rfc3339

MAX_LISTED = 10  # incidents, streams, fields or warnings
MAX_LISTED_WITH_LABELS = 1000  # faults or incidents


class Summary:
    def __init__(self, runner: ReplayRunner, *, has_labels: bool) -> None:
        self._runner = runner
        self._row_metrics = RowMetrics() if has_labels else None
        self._time_ranges: dict[str, tuple[float, float]] = {}  # by stream
        self._scored_count = 0

    @property
    def _streams(self) -> list[Stream]:
        return list(self._runner.engine.streams.values())

    @property
    def row_count(self) -> int:
        return sum(stream.scorer.row_count for stream in self._streams)

    @property
    def time_range(self) -> tuple[float, float] | None:
        if not self._time_ranges:
            return None
        starts, ends = zip(*self._time_ranges.values(), strict=True)
        return min(starts), max(ends)

    def add_verdicts(self, verdicts: pl.DataFrame) -> None:
        self._scored_count += verdicts["score"].count()
        time_ranges = (
            verdicts.drop_nulls("time").group_by("stream").agg(start=pl.min("time"), end=pl.max("time"))
        )
        for name, start, end in time_ranges.iter_rows():
            previous_start, previous_end = self._time_ranges.get(name, (start, end))
            self._time_ranges[name] = (min(previous_start, start), max(previous_end, end))
        if self._row_metrics:
            self._row_metrics.add_rows(verdicts["score"].to_numpy(), verdicts["label"].to_numpy())

    def format_input_warnings(self) -> Iterator[str]:
        runner = self._runner
        for reason, message in runner.rejection_messages.items():
            yield f"{runner.engine.rejected[reason]:,} rows were refused: {message}"
        if runner.exclusion and not runner.exclusion.excluded_count:
            yield "--exclude matched no row; a time without an offset is in --timezone, else UTC"

    def format_properties(self) -> dict[str, str]:
        streams = self._streams
        fields = list(dict.fromkeys(name for stream in streams for name in stream.fields))
        has_active_when = any(stream.settings.active_when for stream in streams)
        unscored_count = self.row_count - self._scored_count
        listed_fields = fields if len(fields) <= MAX_LISTED else [*fields[:MAX_LISTED], "…"]
        unscored_reason = "warm-up or off" if has_active_when else "warm-up"
        properties = {
            "streams": f"{len(streams):,}",
            "fields": f"{len(fields):,}: {', '.join(listed_fields)}",
            "rows": f"{self.row_count:,}, of which {unscored_count:,} were {unscored_reason}",
        }
        logs = [stream.log for stream in streams if stream.log]
        if logs:
            event_count = sum(log.input_count for log in logs)
            properties["log"] = (
                f"{event_count:,} events of {sum(log.template_count for log in logs):,} templates"
            )
        if time_range := self.time_range:
            properties["times"] = " to ".join(map(format_rfc3339, time_range))
        if self._runner.exclusion:
            unit = "buckets" if logs else "rows"
            properties["excluded"] = f"{self._runner.exclusion.excluded_count:,} {unit} were not learnt"
        return properties | self._format_detections(streams) | self._format_quality()

    def print_summary(self, readers: Sequence[ChunkReader]) -> None:
        streams = self._streams
        for reader in readers:
            print_line(reader.path)
            _print_properties(reader.diagnostics.properties, indent="  ")
            for warning in reader.diagnostics.format_warnings():
                print_warning(f"{reader.path}: {warning}")
        for warning in (*self.format_input_warnings(), *islice(_format_stream_warnings(streams), MAX_LISTED)):
            print_warning(warning)
        _print_properties(self.format_properties())
        if len(streams) > 1:
            _print_properties(self._format_worst_streams(streams), indent="  ")
        limit = MAX_LISTED_WITH_LABELS if self._row_metrics else MAX_LISTED
        faults = self._runner.backtest.faults
        _print_list([_format_fault(fault) for fault in faults[:limit]], len(faults), "faults")
        records = list(self._runner.records.values())
        _print_list([self._format_incident(record) for record in records[:limit]], len(records), "incidents")

    def _format_detections(self, streams: list[Stream]) -> dict[str, str]:
        if not self._scored_count:
            warmup_count = streams[0].settings.get_warmup_rows(len(streams[0].fields))
            return {
                "flags": f"none, since scoring starts after {warmup_count} rows of a stream (detector.warmup)"
            }
        flag_count = sum(stream.scorer.get_status().flag_count for stream in streams)
        properties = {
            "flags": f"{flag_count:,} ({flag_count / self._scored_count:.2%} of scored rows)",
            "incidents": self._format_incident_rate(len(self._runner.records), streams),
        }
        if accepted_count := sum(stream.incidents.accepted_count for stream in streams):
            properties["accepted"] = f"{accepted_count:,} changes taken as the new normal"
        return properties

    def _format_quality(self) -> dict[str, str]:
        if not self._row_metrics:
            return {}
        backtest = self._runner.backtest
        incident_count = len(self._runner.records)
        properties = {"faults caught": f"{len(backtest.caught_faults):,} of {len(backtest.faults):,}"}
        if backtest.caught_faults:
            properties["median delay"] = backtest.format_median_delay()
        properties["false incidents"] = (
            f"{incident_count - len(backtest.true_incident_ids):,} of {incident_count:,}"
        )
        return properties | self._row_metrics.format_properties()

    def _format_worst_streams(self, streams: list[Stream]) -> dict[str, str]:
        incident_counts = Counter(record.stream for record in self._runner.records.values())
        properties = {}
        for stream in sorted(streams, key=lambda stream: -incident_counts[stream.name])[:MAX_LISTED]:
            incident_rate = self._format_incident_rate(incident_counts[stream.name], [stream])
            flag_count = stream.scorer.get_status().flag_count
            properties[stream.name] = f"flags {flag_count:,}, incidents {incident_rate}"
        return properties

    def _format_incident_rate(self, incident_count: int, streams: list[Stream]) -> str:
        time_ranges = [
            self._time_ranges[stream.name] for stream in streams if stream.name in self._time_ranges
        ]
        if stream_days := sum(end - start for start, end in time_ranges) / SECONDS_PER_DAY:
            return f"{incident_count:,} ({incident_count / stream_days:,.2f} per stream per day)"
        row_count = max(sum(stream.scorer.row_count for stream in streams), 1)
        return f"{incident_count:,} ({10_000 * incident_count / row_count:.2f} per 10,000 rows)"

    def _format_incident(self, record: IncidentRecord) -> str:
        line = format_message(record.to_message() | {"time": record.incident.first_time, "id": None})
        if not self._row_metrics:
            return line
        return f"{line}  [{'true' if record.id in self._runner.backtest.true_incident_ids else 'false'}]"


def _format_stream_warnings(streams: list[Stream]) -> Iterator[str]:
    yield from (
        stream.log.ambiguity_warning for stream in streams if stream.log and stream.log.ambiguity_warning
    )
    yield from get_single_field_warnings(streams)
    yield from get_unused_rule_warnings(streams)
    for stream in streams:
        yield from (f"{stream.name}: {warning}" for warning in get_stream_warnings(stream))


def _format_fault(fault: Fault) -> str:
    if fault.delay_rows is not None:
        outcome = "caught"
        detail = f"delay {format_delay(fault.delay_rows, fault.delay_seconds)}"
    else:
        outcome = "missed"
        detail = "not scored" if fault.peak is None else f"peak {fault.peak:.2f}"
    time = "" if fault.first_time is None else f"{format_time(fault.first_time)}  "
    return f"{time}{fault.stream}  FAULT {outcome}, rows {fault.first_row}-{fault.last_row}, {detail}"


def _print_list(lines: list[str], total_count: int, noun: str) -> None:
    for line in lines:
        print_line(line)
    if total_count > len(lines):
        print_line(f"… and {total_count - len(lines):,} more {noun}")


def _print_properties(properties: dict[str, str], indent: str = "") -> None:
    name_width = max(map(len, properties), default=0) + 1
    for name, value in properties.items():
        print_line(f"{indent}{name + ':':<{name_width}} {value}")
