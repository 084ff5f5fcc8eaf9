"""A stream's state and its reasons, as `streamdet status` reports them."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.protocol import ScorerStatus
from streamdet.engine.hints import get_stream_warnings
from streamdet.engine.stream import Stream
from streamdet.timestamps.durations import format_duration, parse_duration
from streamdet.timestamps.epoch import format_rfc3339

# Without `quiet_after`, a stream is quiet after QUIET_GAPS mean arrival gaps, and at least MIN_QUIET_SECONDS.
MIN_QUIET_SECONDS = 300.0
QUIET_GAPS = 10
TRAINING_COMPARISON_ROWS = 50_000  # live rows are compared with a replayed history for this long
INTERVAL_TOLERANCE = 2.0  # the ratio of their mean intervals from which there is a warning
MAX_LISTED_FIELDS = 5


class StreamStatus(Struct):
    """The field names are the keys of `status --json`."""

    stream: str
    state: str
    fields: int
    rows: int
    flags: int
    refits: int
    drift: float
    notes: list[str]


def is_quiet(stream: Stream, status: ScorerStatus) -> bool:
    counters = stream.counters
    if quiet_after := stream.settings.quiet_after:
        limit_seconds = parse_duration(quiet_after)
    else:
        limit_seconds = max(MIN_QUIET_SECONDS, QUIET_GAPS * counters.mean_arrival_gap_seconds)
    return counters.idle_seconds > limit_seconds and not status.is_off


def get_status(stream: Stream) -> StreamStatus:
    status = stream.scorer.get_status()
    states = dict(_describe_states(stream, status))
    return StreamStatus(
        stream=stream.name,
        state=next(iter(states), "scoring"),
        fields=len(stream.fields),
        rows=status.row_count,
        flags=status.flag_count,
        refits=status.refit_count,
        drift=status.drift,
        notes=[*states.values(), *_get_data_warnings(stream, status), *get_stream_warnings(stream)],
    )


def _describe_states(stream: Stream, status: ScorerStatus) -> Iterator[tuple[str, str]]:
    """Yield each state that applies, with its note. The first is the one shown."""
    counters = stream.counters
    if status.is_silenced:
        suffix = ", then learns afresh" if counters.reset_after_silence else ""
        yield "silenced", f"silenced until {format_rfc3339(counters.silenced_until)}{suffix}"
    if incident := stream.scorer.get_open_incident():
        fields = ", ".join(cause.field for cause in incident.causes)
        yield "incident", f"incident open since row {incident.first_row:,}, in {fields}"
    if (rule := stream.settings.active_when) and status.is_off:
        reason = "settling after a start" if status.is_settling else f"{rule.field} is outside active_when"
        yield "off", f"off: {reason}, so nothing is scored or learnt"
    if is_quiet(stream, status):
        yield "quiet", f"no {'line' if stream.log else 'row'} for {format_duration(counters.idle_seconds)}"
    if status.is_frozen:
        yield "frozen", "frozen: nothing is learnt until `thaw`"
    if not status.is_ready:
        remaining_count = max(status.warmup_row_count - status.learnt_count, 0)
        yield "warming up", f"not scoring: warm-up needs {remaining_count:,} more rows"
    if stream.backlog:
        yield "waiting", "rows are waiting for a fit"


def _get_data_warnings(stream: Stream, status: ScorerStatus) -> Iterator[str]:
    model = stream.scorer.summarize_model()
    if change := stream.incidents.unconfirmed_change:
        fields = ", ".join(cause.field for cause in change.causes)
        yield (
            f"a change in {fields} was accepted automatically at row {change.row:,}; confirm it with `accept`"
        )
    if status.is_ready and model.unmodelled_fields:
        yield f"too few values to score {format_fields(model.unmodelled_fields)}"
    if status.missing_fields:
        yield f"gone missing: {format_fields(status.missing_fields)}"
    yield from model.notes
    if lost_row_count := stream.counters.lost_row_count:
        yield f"{lost_row_count:,} rows never came, going by the producer's seq"
    if status.late_row_count:
        yield f"{status.late_row_count:,} rows came with an earlier time than one before them"
    yield from _compare_with_training(stream, status, model)


def _compare_with_training(stream: Stream, status: ScorerStatus, model: ModelSummary) -> Iterator[str]:
    training = stream.counters.training
    if not training or stream.log or not 0 < status.row_count - training.row_count < TRAINING_COMPARISON_ROWS:
        return
    if new_fields := [name for name in stream.fields if name not in training.fields]:
        yield f"live rows have fields that the replayed history lacks: {format_fields(new_fields)}"
    present_fields = set(stream.fields).difference(model.missing_fields)
    if absent_fields := [name for name in training.fields if name not in present_fields]:
        yield f"the last live row lacks fields of the replayed history: {format_fields(absent_fields)}"
    live_seconds = status.mean_interval_seconds if status.has_time else stream.counters.seconds_per_row
    replayed_seconds = training.mean_interval_seconds
    shorter, longer = sorted((live_seconds, replayed_seconds))
    if shorter and longer >= INTERVAL_TOLERANCE * shorter:
        yield (
            f"live rows come every {format_duration(live_seconds)}, "
            f"but the replayed history's came every {format_duration(replayed_seconds)}"
        )


def format_fields(names: Sequence[str]) -> str:
    unlisted_count = len(names) - MAX_LISTED_FIELDS
    return ", ".join(names[:MAX_LISTED_FIELDS]) + (
        f" and {unlisted_count} more" if unlisted_count > 0 else ""
    )
