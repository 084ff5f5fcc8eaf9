"""Counts events by template, and converts each closed bucket to a row of residuals."""

import math

import msgspec
import numpy as np
from msgspec import Struct

from streamdet.incidents.events import AcceptReason
from streamdet.logs import rate_model, recurrence
from streamdet.logs.levels import ERROR, INFO
from streamdet.logs.rate_model import (
    DEFICIT,
    LOG_FIELDS,
    REPORT_DTYPE,
    RISE,
    TOTAL_SERIES,
    VOLUME,
    BucketContext,
)
from streamdet.logs.redaction import create_example
from streamdet.logs.seasonal_volume import SeasonalVolume, SeasonState
from streamdet.logs.series import SERIES_DTYPE
from streamdet.logs.templates import MAX_TEMPLATE_COUNT, Template
from streamdet.numerics.array_types import Float64Array
from streamdet.records import Count

TOTAL_SERIES_TEXT = "(all lines)"
MAX_ANOMALY_COUNT = 2048
# Durations in buckets:
WARMUP_DURATION = 400  # Nothing is reported at first, when every template is new.
ERROR_NOVELTY_DURATION = 180
MESSAGE_NOVELTY_DURATION = 3
MIN_PERIOD_DURATION = 60
MAX_PERIOD_DURATION = 2160
# Releases are routine once this many have added INFO templates within RELEASE_WINDOW.
ROUTINE_RELEASE_COUNT = 3
MIN_RELEASE_SPACING = 4320
RELEASE_WINDOW = 260_000


class TemplateAnomaly(Struct, array_like=True, frozen=True):
    """The template and counts behind one nonzero value of a row."""

    time: float | None
    field: str
    residual: float
    template: str
    count: float
    expected: float
    cumulative_count: int = 0  # the template's events up to the end of this bucket
    example: str = ""  # its last line in this bucket, redacted


class CounterState(Struct):
    series: dict[str, bytes] = {}  # the columns of SERIES_DTYPE
    episodes: dict[str, bytes] = {}  # the columns of EPISODE_DTYPE
    season: SeasonState = msgspec.field(default_factory=SeasonState)
    bucket_count: Count = 0
    period_end_bucket: Count = MIN_PERIOD_DURATION
    last_release_bucket: Count = 0  # in which the last new INFO template appeared
    release_buckets: list[Count] = []
    anomalies: list[TemplateAnomaly] = []
    event_count: Count = 0  # in closed buckets
    examples: dict[int, str] = {}  # by slot, for the open bucket; redacted


class TemplateCounter:
    """The caller records each event of the open bucket, in containers that are faster than an array.

    Attributes:
        is_auto_accepting: Whether a lasting or recurring burst or silence becomes normal.
        counts: The event count by slot.
        last_lines: The last line by slot. It is redacted only when it is reported or saved.
        example_lines: The lines that became examples since the caller last cleared this set.
    """

    def __init__(self, state: CounterState, templates: list[Template], bucket_seconds: int) -> None:
        self.is_learning = True
        self.is_auto_accepting = True
        self.last_lines = dict(state.examples)
        self.example_lines: set[str] = set()
        self.season = SeasonalVolume(state.season, bucket_seconds)
        self._state = state
        self._bucket_seconds = bucket_seconds
        # An episode begins at a smaller residual than an incident does, and so up to this much earlier.
        self._episode_lead_seconds = recurrence.MAX_IDLE_DURATION * bucket_seconds
        self._templates_by_slot = {template.slot: template for template in templates}
        self._table = np.zeros(MAX_TEMPLATE_COUNT + 1, SERIES_DTYPE)
        series_count = max(len(state.series.get("count", b"")) // 8, 1)
        self._episodes = np.zeros((len(self._table), len((RISE, DEFICIT))), recurrence.EPISODE_DTYPE)
        _load_columns(self._table[:series_count], state.series)
        _load_columns(self._episodes[:series_count], state.episodes)
        self.counts: list[float] = self._table["count"][1:series_count].tolist()
        if not self._templates_by_slot.keys() <= set(range(len(self.counts))):
            raise ValueError(f"a template's slot is outside the {len(self.counts)} stored series")

    def update_state(self) -> None:
        table = self._get_used_table()
        table["count"][1:] = self.counts
        self._state.examples = {slot: create_example(line) for slot, line in self.last_lines.items()}
        self._state.series = _dump_columns(table)
        self._state.episodes = _dump_columns(self._episodes[: len(table)])

    def add_template(self, template: Template) -> None:
        state = self._state
        self._templates_by_slot[template.slot] = template
        if template.slot == len(self.counts):
            self.counts.append(0.0)
        series = self._table[template.slot + 1]
        series["level"] = template.level
        if state.bucket_count < WARMUP_DURATION:
            return
        is_error = template.level == ERROR
        series["novelty_remaining"] = ERROR_NOVELTY_DURATION if is_error else MESSAGE_NOVELTY_DURATION
        if template.level == INFO:
            series["probation_remaining"] = rate_model.PROBATION_DURATION
            state.last_release_bucket = state.bucket_count
            releases = state.release_buckets
            if not releases or state.bucket_count - releases[-1] >= MIN_RELEASE_SPACING:
                state.release_buckets = [*releases, state.bucket_count][-ROUTINE_RELEASE_COUNT:]

    def remove_template(self, template: Template) -> None:
        if survivor := template.merged_into:
            self.counts[survivor.slot] += self.counts[template.slot]
            self._table["age"][survivor.slot + 1] = 0  # It now matches more messages, so its rate is unknown.
            probation = self._table["probation_remaining"]
            probation[survivor.slot + 1] = max(probation[survivor.slot + 1], probation[template.slot + 1])
        self._table[template.slot + 1] = 0
        self._episodes[template.slot + 1] = 0
        self.counts[template.slot] = 0.0
        self.last_lines.pop(template.slot, None)
        del self._templates_by_slot[template.slot]

    def accept_rates(self) -> None:
        if rate_model.accept_rates(self._get_used_table()):
            self.season.clear()

    def find_anomaly(self, field: str, residual: float, time: float | None = None) -> TemplateAnomaly | None:
        """Return the anomaly in `field` with this residual, else the latest one, at or before `time`."""
        latest = None
        for anomaly in reversed(self._state.anomalies):
            if anomaly.field == field and not (time and anomaly.time and anomaly.time > time):
                if not residual or math.isclose(anomaly.residual, residual, rel_tol=1e-6):
                    return anomaly
                latest = latest or anomaly
        return latest

    def list_anomalies(self, template: str, first_time: float, last_time: float) -> list[TemplateAnomaly]:
        """Return the stored anomalies of `template` in the buckets from `first_time` to `last_time`."""
        return [
            anomaly
            for anomaly in self._state.anomalies
            if anomaly.template == template and anomaly.time and first_time <= anomaly.time <= last_time
        ]

    def find_acceptance(self, text: str, start_time: float, end_time: float) -> AcceptReason | None:
        """Return why the deviation of the template `text` became normal between the two times, if it did."""
        for index in self._find_series(text):
            if start_time <= self._table["acceptance_time"][index] <= end_time:
                return "lasting"
            earliest_time = start_time - self._episode_lead_seconds
            if any(earliest_time <= time <= end_time for time in self._episodes["routine_since"][index]):
                return "recurring"
        return None

    def mark_normal(
        self, text: str, start_time: float, end_time: float, residual: float, *, is_deficit: bool
    ) -> None:
        """Make routine the deviation of the template `text`, and of the total, between the two times.

        `residual` is the incident's peak, which stands in for an episode that is no longer stored.
        """
        indices = self._find_series(text)
        for index in {*indices, TOTAL_SERIES}:
            self._episodes["is_marked_fault"][index] = False
            episode = self._episodes[index, DEFICIT if is_deficit else RISE]
            start_times = np.append(episode["past_start_times"], episode["start_time"])
            peaks = np.append(episode["past_peaks"], episode["peak"])
            is_within = (start_time - self._episode_lead_seconds <= start_times) & (start_times <= end_time)
            peak = peaks[is_within].max(initial=residual if index in indices else 0.0)
            episode["marked_peak"] = max(episode["marked_peak"], peak)

    def mark_fault(self, text: str, start_time: float, end_time: float) -> None:
        """Stop accepting deviations of the template `text`, and undo an acceptance between the two times."""
        for index in self._find_series(text):
            self._episodes[index] = 0
            self._episodes["is_marked_fault"][index] = True
            series = self._table[index]
            if start_time <= series["acceptance_time"] <= end_time:
                series["rate"] = series["rate_before_acceptance"]
                series["age"] = series["active_duration"] = rate_model.ACCEPTANCE_DURATION

    def _find_series(self, text: str) -> list[int]:
        """Return the series with this template text; it may occur at several levels."""
        if text == TOTAL_SERIES_TEXT:
            return [TOTAL_SERIES]
        slots = [slot for slot, template in self._templates_by_slot.items() if template.text == text]
        return [slot + 1 for slot in slots]

    def close_buckets(self, times: list[float | None], *, is_excluded: bool) -> Float64Array:
        """Close the open bucket and the empty ones after it. Return a row for each start time in `times`."""
        state = self._state
        is_learning = self.is_learning and not is_excluded
        reports = np.zeros((len(times), len(LOG_FIELDS)), REPORT_DTYPE)
        first_bucket = state.bucket_count
        is_reported = False
        while (start := state.bucket_count - first_bucket) < len(times):
            time = times[start]
            run_length = max(state.period_end_bucket - state.bucket_count, 1)
            if time is not None:
                run_length = min(run_length, self.season.select_slot(time))
            is_reported |= self._score_run(time, reports[start : start + run_length], is_learning)
        rows: Float64Array = reports["residual"]
        if is_reported:
            rows[: max(WARMUP_DURATION - first_bucket, 0)] = 0.0
            for bucket, field in zip(*rows.nonzero(), strict=True):
                self._record_anomaly(times[bucket], LOG_FIELDS[field], reports[bucket, field].item())
            del state.anomalies[:-MAX_ANOMALY_COUNT]
        self.last_lines.clear()
        return rows

    def _score_run(self, time: float | None, reports: rate_model.RecordArray, is_learning: bool) -> bool:
        """Score buckets within one period and one seasonal slot. Return whether anything is reported."""
        state = self._state
        table = self._get_used_table()
        if event_count := sum(self.counts):
            table["count"][1:] = self.counts
            self.counts[:] = [0.0] * len(self.counts)
        context = self._create_context(time, is_learning)
        is_reported = rate_model.score_buckets(table, self._episodes, context, reports)
        state.event_count += int(event_count)
        state.bucket_count += len(reports)
        if is_learning and time is not None:
            is_anomalous = is_reported and bool(reports["residual"][:, VOLUME].any())
            self.season.add_buckets(event_count, len(reports), is_anomalous=is_anomalous)
            if event_count < context.seasonal_minimum and table["acceptance_time"][TOTAL_SERIES] == time:
                self.season.clear()
        if state.bucket_count >= state.period_end_bucket:
            recurrence.end_period(self._episodes[: len(table)])
            duration = min(max(state.bucket_count // 8, MIN_PERIOD_DURATION), MAX_PERIOD_DURATION)
            state.period_end_bucket += duration
        return is_reported

    def _record_anomaly(
        self, time: float | None, field: str, report: tuple[float, int, float, float]
    ) -> None:
        residual, series_index, count, expected = report
        if series_index == TOTAL_SERIES:
            text = TOTAL_SERIES_TEXT
            cumulative_count = self._state.event_count
            line = next(reversed(self.last_lines.values()), "")
        else:
            template = self._templates_by_slot[series_index - 1]
            text = template.text
            cumulative_count = template.event_count
            line = self.last_lines.get(template.slot, "")
        example = create_example(line) if count else ""
        self.example_lines.add(line)
        self._state.anomalies.append(
            TemplateAnomaly(time, field, residual, text, count, expected, cumulative_count, example)
        )

    def _get_used_table(self) -> rate_model.RecordArray:
        return self._table[: len(self.counts) + 1]

    def _create_context(self, time: float | None, is_learning: bool) -> BucketContext:
        state = self._state
        has_routine_releases = len(state.release_buckets) == ROUTINE_RELEASE_COUNT
        seasonal_minimum, seasonal_maximum = self.season.get_range()
        return BucketContext(
            time=float(state.bucket_count * self._bucket_seconds) if time is None else time,
            bucket_seconds=self._bucket_seconds,
            bucket_number=state.bucket_count,
            is_learning=is_learning,
            is_auto_accepting=is_learning and self.is_auto_accepting,
            routine_release_end=state.release_buckets[0] + RELEASE_WINDOW if has_routine_releases else 0,
            last_release_bucket=state.last_release_bucket,
            seasonal_minimum=seasonal_minimum,
            seasonal_maximum=seasonal_maximum,
        )


def _dump_columns(table: rate_model.RecordArray) -> dict[str, bytes]:
    return {name: table[name].tobytes() for name in table.dtype.names or ()}


def _load_columns(table: rate_model.RecordArray, columns: dict[str, bytes]) -> None:
    """Raise ValueError for an unknown name or a wrong size. An absent column stays zero."""
    for name, column in columns.items():
        table[name] = np.frombuffer(column, "<f8").reshape(table[name].shape)
