"""Turns the engine's output into incident records, each with the rows for its plot."""

from collections.abc import Mapping
from typing import NamedTuple

from streamdet.dashboard.samples import CONTEXT_ROWS, Excerpt, RowSamples
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.engine.output import EngineOutput, IncidentEvent
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord
from streamdet.incidents.registry import IncidentRegistry

# Beyond this total, the plot of a new incident ends with the batch that opened it.
MAX_SAMPLE_BYTES = 64 << 20


class IncidentUpdate(NamedTuple):
    record: IncidentRecord
    excerpt: Excerpt | None = None  # None leaves the stored plot unchanged


class IncidentHistory:
    """Without `scores`, updates have no excerpts. Each `now` is the wall-clock time."""

    def __init__(
        self, streams: Mapping[str, Stream], registry: IncidentRegistry, scores: ScoreHistory | None
    ) -> None:
        self.registry = registry
        self._streams = streams
        self._scores = scores
        self._samples: dict[str, RowSamples] = {}  # by the id of an open incident
        self._sample_bytes = 0

    def add_output(self, output: EngineOutput, now: float) -> list[IncidentUpdate]:
        """Return one update for each incident event, in order."""
        # Sampling starts and ends before the verdicts are added, since they include the incidents' rows.
        records = [self._add_event(event, now) for event in output.incident_events]
        if self._scores:
            for batch in output.verdicts:
                self._scores.add_verdicts(batch)
        final_records = {record.id: record for record in records}
        updates = [
            self.create_update(record) if record is final_records[record.id] else IncidentUpdate(record)
            for record in records
        ]
        for record in final_records.values():
            if not record.is_open:
                self._stop_sampling(record)
        for record in reversed(records):
            if self._sample_bytes > MAX_SAMPLE_BYTES:
                self._stop_sampling(record)
        return updates

    def restore_stream(self, stream: Stream, now: float) -> list[IncidentUpdate]:
        """Return the records of the unconfirmed change and the open incident of a stream from a snapshot."""
        updates = []
        if change := stream.incidents.unconfirmed_change:
            updates.append(IncidentUpdate(self.registry.restore_incident(stream.name, change, now)))
        if incident := stream.scorer.get_open_incident():
            record = self.registry.restore_incident(stream.name, incident, now)
            updates.append(IncidentUpdate(record))
            if self._sample_bytes < MAX_SAMPLE_BYTES:
                model = stream.scorer.summarize_model()
                self._start_sampling(record, RowSamples(model, stream.scorer.row_count, is_continuation=True))
        return updates

    def refresh_record(self, record: IncidentRecord, now: float) -> IncidentRecord:
        """Return the latest version of `record`, with the scorer's current description if it is open."""
        stream = self._streams.get(record.stream)
        if record.is_open and stream and (incident := stream.scorer.get_open_incident()):
            self.registry.update_open_incident(record.stream, incident, now)
        latest = self.registry.find_record(record.stream, record.incident)
        return latest if latest and latest.id == record.id else record

    def is_sampling(self, record: IncidentRecord) -> bool:
        return record.id in self._samples

    def create_update(self, record: IncidentRecord) -> IncidentUpdate:
        samples = self._samples.get(record.id)
        return IncidentUpdate(record, samples.create_excerpt() if samples else None)

    def _add_event(self, event: IncidentEvent, now: float) -> IncidentRecord:
        incident = event.incident
        stream = self._streams.get(event.stream)
        row_interval_seconds = stream.scorer.get_status().mean_interval_seconds if stream else 0.0
        record = self.registry.add_event(event.stream, incident, now, row_interval_seconds)
        if self._scores and event.context and record.id not in self._samples:
            samples = RowSamples(event.context.model, incident.first_row)
            score_buckets = self._scores.get_buckets_since(event.stream, incident.first_row - CONTEXT_ROWS)
            samples.add_past_rows(score_buckets, event.context)
            self._start_sampling(record, samples)
        if not record.is_open and record.id in self._samples:
            self._samples[record.id].set_last_row(incident.row)
        return record

    def _start_sampling(self, record: IncidentRecord, samples: RowSamples) -> None:
        if self._scores:
            self._scores.attach_samples(record.stream, samples)
            self._samples[record.id] = samples
            self._sample_bytes += samples.nbytes

    def _stop_sampling(self, record: IncidentRecord) -> None:
        if self._scores and (samples := self._samples.pop(record.id, None)):
            self._scores.detach_samples(record.stream, samples)
            self._sample_bytes -= samples.nbytes
