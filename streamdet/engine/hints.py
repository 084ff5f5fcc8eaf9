"""Warnings about settings that do not suit the traffic."""

import difflib
import re
from collections.abc import Collection, Iterator

from streamdet.aggregation import IntervalAggregator
from streamdet.engine.stream import Stream

MIN_SINGLE_FIELD_STREAMS = 3
MIN_ROW_COUNT = 10


def get_single_field_warnings(streams: Collection[Stream]) -> Iterator[str]:
    names = [
        stream.name
        for stream in streams
        if len(stream.fields) == 1
        and (not isinstance(stream.aggregator, IntervalAggregator) or len(stream.aggregator.fields) == 1)
    ]
    if len(names) >= max(MIN_SINGLE_FIELD_STREAMS, len(streams) / 2):
        pattern, match_count = re.subn(r"[^/.:=]+([/.:])[^/.:]+$", r"{stream}\1{field}", names[0])
        yield (
            f"{len(names):,} streams, such as {names[0]!r}, have one field each. To judge a machine's fields "
            f'together, set mapping.pattern (such as "{pattern if match_count else "{stream}_{field}"}") '
            "and detector.interval"
        )


def get_unused_rule_warnings(streams: Collection[Stream]) -> Iterator[str]:
    """Report each `[detector.fields.NAME]` whose name is a field of no stream."""
    fields = {name for stream in streams for name in stream.fields}
    rule_names = {name for stream in streams for name in stream.settings.fields}
    for name in sorted(rule_names - fields):
        for nearest in difflib.get_close_matches(name, fields, n=1, cutoff=0):
            yield f"detector.fields names {name!r}, which no stream has; the nearest field is {nearest!r}"


def get_stream_warnings(stream: Stream) -> Iterator[str]:
    aggregator = stream.aggregator
    status = stream.scorer.get_status()
    if (rule := stream.settings.active_when) and status.row_count and status.lacks_active_field:
        yield f"active_when needs the field {rule.field!r}; without it every row is scored"
    if isinstance(aggregator, IntervalAggregator):
        if late_count := aggregator.late_row_count:
            yield f"{late_count:,} values came after their interval had closed, and count in a later one"
        if aggregator.lacks_bands:
            yield "bands need a time for each sample, and 48 samples or more in an interval"
    elif status.row_count > MIN_ROW_COUNT and len(stream.fields) > 1 and _count_latest_values(stream) == 1:
        yield "the last row had one value; if fields come one at a time, set detector.interval and max_age"


def _count_latest_values(stream: Stream) -> int:
    return len(stream.fields) - len(stream.scorer.summarize_model().missing_fields)
