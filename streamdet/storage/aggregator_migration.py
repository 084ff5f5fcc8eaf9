"""Converts the log and interval state of format 1 to the current types."""

import re

import numpy as np
from numpy.typing import NDArray

from streamdet.aggregation import IntervalState
from streamdet.aggregation.spectrum import SpectrumState
from streamdet.logs import LogState, Template
from streamdet.logs.counter import CounterState, TemplateAnomaly
from streamdet.logs.masking import MASK, mask_words
from streamdet.logs.messages import Message
from streamdet.logs.parser import ParserState
from streamdet.logs.redaction import redact_and_mask
from streamdet.logs.templates import Words, find_pair_value, format_words
from streamdet.storage import format_1
from streamdet.timestamps.line_parser import LogTimestampState

_SPLIT_PAIR = re.compile(r"(?<=\S)= (?!\S+=(?: |$))")  # `key=` and its value, unless that is the next key
# The current name of each column of `tally.table`.
_SERIES_NAMES = (
    *("count", "level", "age", "rate", "dispersion", "residual_ewma"),
    *("deficit_deviance", "deficit_expected", "deficit_duration", "active_duration", "anomalous_duration"),
    *("novelty_remaining", "novelty_hold_remaining", "probation_remaining"),
)
_SERIES_DTYPE = np.dtype([*((name, "<f8") for name in _SERIES_NAMES), ("noise_peaks", "<f8", (2, 4))])


def migrate_aggregator(stored: format_1.Log | format_1.Intervals | None) -> LogState | IntervalState | None:
    if isinstance(stored, format_1.Log):
        return _migrate_log(stored)
    return _migrate_intervals(stored) if stored else None


def _migrate_intervals(stored: format_1.Intervals) -> IntervalState:
    """CLOCK_DTYPE and ACCUMULATOR_DTYPE have the column order of `clock` and `sums`."""
    spectrum = stored.spectrum
    return IntervalState(
        fields=stored.fields,
        clock=np.array(stored.clock, "<f8").tobytes(),
        accumulators=stored.sums,
        spectrum=SpectrumState(
            sample_rate=spectrum.rate,
            initial_times=spectrum.times,
            pending_samples=spectrum.waiting,
            energies=spectrum.energies,
            segment_count=spectrum.segments,
        ),
        input_count=stored.events,
        idle_deadline=stored.due,
    )


def _migrate_log(stored: format_1.Log) -> LogState:
    stamps = stored.stamps
    table = np.frombuffer(stored.tally.table, _SERIES_DTYPE).copy()
    templates = _migrate_templates(stored.templates, table)
    future_event = None
    if stored.ahead:
        time, (level, words, trace_role) = stored.ahead
        future_event = time, Message(level, _redact_template(" ".join(words)), trace_role), ""
    return LogState(
        parser=ParserState(
            timestamps=LogTimestampState(stamps.form, stamps.head, stamps.tail, stamps.minute, stamps.doubt),
            last_event_time=stored.latest,
            has_event=stored.events > 0,
            in_error_context=stored.in_trouble,
        ),
        counter=_migrate_counter(stored.tally, table, stored.events),
        templates=templates,
        event_count=stored.events,
        bucket_start=stored.start,
        has_timestamps=stored.stamped,
        last_event_time=stored.latest,
        last_arrival_time=stored.heard,
        consecutive_late_count=stored.late_lines,
        pending_future_event=future_event,
    )


def redact_template_text(text: str) -> str:
    return format_words(_redact_template(text))


def _redact_template(text: str) -> Words:
    """Return the words that the message behind a stored template has after redaction."""
    message = _SPLIT_PAIR.sub("=", text).replace(MASK, "0")
    words = tuple(redact_and_mask(message))
    # If masking removed a quote, the words after the first value may be the rest of that value.
    value_index = find_pair_value(words)
    if value_index and any(" ".join(words).count(quote) % 2 for quote in "\"'"):
        return words[: value_index + 1]
    return tuple(text.split()) if words == tuple(mask_words(message)) else words


def _migrate_templates(stored_templates: list[format_1.Template], table: NDArray[np.void]) -> list[Template]:
    """Redact the templates. Merge those that become equal, and their series in `table`."""
    templates: dict[tuple[int, Words], Template] = {}
    for stored in sorted(stored_templates, key=lambda template: -template.events):
        words = _redact_template(" ".join(stored.words))
        if survivor := templates.get((stored.level, words)):
            survivor.event_count += stored.events
            for name in ("count", "rate"):
                table[name][survivor.slot + 1] += table[name][stored.slot + 1]
            table[stored.slot + 1] = 0
            continue
        templates[stored.level, words] = Template(
            slot=stored.slot,
            level=stored.level,
            words=words,
            variable_indices=stored.variables if len(words) == len(stored.words) else (),
            event_count=stored.events,
            last_event_number=stored.last_event,
            is_provisional=find_pair_value(words) > 0,
        )
    return sorted(templates.values(), key=lambda template: template.slot)


def _migrate_counter(stored: format_1.Tally, table: NDArray[np.void], event_count: int) -> CounterState:
    anomalies = []
    for finding in stored.findings:
        text = redact_template_text(finding.template)
        anomalies.append(
            TemplateAnomaly(finding.time, finding.field, finding.value, text, finding.count, finding.expected)
        )
    return CounterState(
        series={name: table[name].tobytes() for name in _SERIES_NAMES if len(table)},
        episodes={"noise_peaks": table["noise_peaks"].tobytes()} if len(table) else {},
        bucket_count=stored.buckets,
        period_end_bucket=stored.period_end,
        last_release_bucket=stored.last_new,
        release_buckets=stored.releases,
        anomalies=anomalies,
        event_count=event_count,
    )
