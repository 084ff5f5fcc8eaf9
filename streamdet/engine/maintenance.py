"""What elapsed time does to a stream: idle time, arrival rate, the recent peak score and expiry."""

from streamdet.engine.stream import Stream
from streamdet.timestamps.durations import parse_duration

PEAK_PERIOD_SECONDS = 60.0  # `streamdet_score` is the highest score of the current and the previous period
GAP_SMOOTHING = 0.2
SAVES_PER_LIFETIME = 100  # so that an idle stream still expires under a daemon that restarts often


def update_activity(stream: Stream, monotonic_time: float) -> None:
    counters = stream.counters
    arrival_count = stream.arrival_count
    elapsed_seconds = monotonic_time - stream.checked_at if stream.checked_at else 0.0
    idle_seconds = counters.idle_seconds + elapsed_seconds
    if arrival_count == stream.checked_arrival_count:
        save_interval_seconds = _get_lifetime_seconds(stream) / SAVES_PER_LIFETIME
        if idle_seconds // save_interval_seconds != counters.idle_seconds // save_interval_seconds:
            stream.mark_unsaved()
        counters.idle_seconds = idle_seconds
    else:
        counters.idle_seconds = 0.0
        counters.mean_arrival_gap_seconds += GAP_SMOOTHING * (
            idle_seconds - counters.mean_arrival_gap_seconds
        )
        if elapsed_seconds and stream.checked_arrival_count >= 0:
            new_arrival_count = max(arrival_count - stream.checked_arrival_count, 1)
            counters.seconds_per_row = counters.mean_arrival_gap_seconds / new_arrival_count
    if monotonic_time // PEAK_PERIOD_SECONDS != (monotonic_time - elapsed_seconds) // PEAK_PERIOD_SECONDS:
        stream.previous_peak_score = stream.scorer.take_peak_score() or stream.previous_peak_score
    stream.checked_at = monotonic_time
    stream.checked_arrival_count = arrival_count


def is_expired(stream: Stream) -> bool:
    return stream.counters.idle_seconds > _get_lifetime_seconds(stream) and not stream.backlog


def _get_lifetime_seconds(stream: Stream) -> float:
    return max(parse_duration(stream.settings.expire_after), 1e-3)
