"""Scores a log's rows, whose values are already standardised residuals of the template rates."""

import math

from streamdet.config.detector import DetectorSettings
from streamdet.detection.cause_columns import MAX_CAUSES
from streamdet.detection.row_scorer import RowScore, RowScorer
from streamdet.incidents.events import Cause, Incident
from streamdet.logs.buckets import LogAggregator
from streamdet.mcd.corrections import compute_chi_squared_threshold

DISTANCE_FLOOR = 0.1  # added to the squared distance, so that every score has a logarithm
MIN_SHARE = 0.1  # of the squared distance, for any cause but the first
MAX_EXAMPLE_COUNT = 3
AGGREGATOR_BYTES = 2 << 20  # the templates and their rates


class LogScorer(RowScorer):
    """The score is the sum of the squared residuals over its χ² threshold. Causes are reported by template.

    The rates are learnt by the aggregator, so call `attach_aggregator` before the first row.
    """

    _aggregator: LogAggregator
    _threshold: float

    def attach_aggregator(self, aggregator: LogAggregator) -> None:
        self._aggregator = aggregator
        self.apply_settings(self.settings)

    @staticmethod
    def estimate_bytes(field_count: int, settings: DetectorSettings) -> int:
        return RowScorer.estimate_bytes(field_count, settings) + AGGREGATOR_BYTES

    def score_row(self, values: list[float]) -> RowScore:
        if not any(values):
            return RowScore(DISTANCE_FLOOR / self._threshold, [], distance=0.0)
        residuals = {
            field: value
            for field, value in zip(self.fields, values, strict=True)
            if value and not self._is_suppressed(field, value)
        }
        squared_distance = sum(value**2 for value in residuals.values())
        causes: list[Cause] = []
        remainder = squared_distance
        for field, value in sorted(residuals.items(), key=lambda item: -item[1])[:MAX_CAUSES]:
            share = value**2 / squared_distance
            if causes and (share <= MIN_SHARE or 2 * remainder < self._threshold):
                break
            causes.append(Cause(field, share, value, expected=0.0))
            remainder -= value**2
        score = (squared_distance + DISTANCE_FLOOR) / self._threshold
        return RowScore(score, causes, distance=math.sqrt(squared_distance))

    def learn_row(self, values: list[float]) -> None:
        """The aggregator has already learnt the bucket."""

    def resolve_causes(self, causes: list[Cause], time: float | None) -> list[Cause]:
        by_template: dict[str, Cause] = {}
        for cause in causes:
            anomaly = self._aggregator.counter.find_anomaly(cause.field, cause.value, time)
            if anomaly is None:
                by_template[cause.field] = cause
            elif anomaly.template in by_template:  # a burst can also raise the volume
                by_template[anomaly.template].share += cause.share
            else:
                by_template[anomaly.template] = Cause(
                    anomaly.template, cause.share, anomaly.count, anomaly.expected, kind=cause.field
                )
        return sorted(by_template.values(), key=lambda cause: -cause.share)

    def apply_settings(self, settings: DetectorSettings) -> None:
        super().apply_settings(settings)
        self._threshold = compute_chi_squared_threshold(len(self.fields), settings.false_alarm_rate)
        self._update_aggregator_mode()

    def set_mode(self, *, is_frozen: bool, is_silenced: bool) -> None:
        super().set_mode(is_frozen=is_frozen, is_silenced=is_silenced)
        self._update_aggregator_mode()

    def accept(self) -> None:
        self._aggregator.counter.accept_rates()
        self.end_incident("accepted", "operator")

    def mark_normal(self, incident: Incident) -> None:
        residual = math.sqrt(incident.peak * self._threshold)
        for cause in incident.causes:
            self._aggregator.counter.mark_normal(
                cause.field, *_get_time_span(incident), residual, is_deficit=cause.value < cause.expected
            )
        if self.is_current_incident(incident):
            self.end_incident("accepted", "operator")

    def mark_fault(self, incident: Incident) -> None:
        for cause in incident.causes:
            self._aggregator.counter.mark_fault(cause.field, *_get_time_span(incident))

    def annotate_incident(self, incident: Incident) -> None:
        """Add each cause's details, and report an incident that ended by becoming normal as accepted."""
        for cause in incident.causes:
            self._add_log_details(cause, incident)
        if incident.event == "closed" and incident.reason is None and incident.first_time and incident.causes:
            counter = self._aggregator.counter
            if reason := counter.find_acceptance(incident.causes[0].field, *_get_time_span(incident)):
                incident.event = "accepted"
                incident.reason = reason

    def _add_log_details(self, cause: Cause, incident: Incident) -> None:
        """Set the template's total count and its examples, from the incident's first flag to its last."""
        if incident.first_time is None or incident.last_time is None:
            return
        cause.bucket_seconds = self._aggregator.bucket_seconds
        anomalies = self._aggregator.counter.list_anomalies(
            cause.field, incident.first_time, incident.last_time
        )
        if not anomalies:
            return
        # The first anomalies of a long incident are discarded before it closes, so its origin is saved.
        if self.state.model.get("first_row") != incident.first_row:
            self.state.model |= {"first_row": incident.first_row, "initial_counts": {}}
        initial_count = anomalies[0].cumulative_count - int(anomalies[0].count)
        initial_count = self.state.model["initial_counts"].setdefault(cause.field, initial_count)
        cause.total_count = max(anomalies[-1].cumulative_count - initial_count, 0)
        examples = dict.fromkeys(anomaly.example for anomaly in anomalies if anomaly.example)
        cause.examples = list(examples)[:MAX_EXAMPLE_COUNT]

    def _update_aggregator_mode(self) -> None:
        counter = self._aggregator.counter
        counter.is_learning = not (self.state.is_frozen or self.state.is_silenced)
        counter.is_auto_accepting = self.settings.accept_after not in ("never", "off")
        counter.season.is_enabled = self.settings.season == "auto"
        counter.season.timezone = self.settings.timezone

    def _is_suppressed(self, field: str, value: float) -> bool:
        """Apply `[detector.fields]`. A residual is never negative."""
        rule = self.settings.fields.get(field)
        return rule is not None and (rule.direction == "down" or value < rule.min_deviation)


def _get_time_span(incident: Incident) -> tuple[float, float]:
    return incident.first_time or 0.0, incident.time or 0.0
