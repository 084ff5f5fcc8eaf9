"""The JSON that describes streams and incidents, for the live page and the report.

The functions that take a `Stream` must run on the thread that owns it.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamdet.dashboard.plots import Json, build_score_data, round_scores
from streamdet.dashboard.samples import CONTEXT_ROWS, Excerpt, append_values
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.dashboard.series import SCORE, DownsampledSeries
from streamdet.engine.output import IncidentContext
from streamdet.engine.status_table import STATES, StatusTable
from streamdet.engine.stream import Stream
from streamdet.incidents.record import IncidentRecord
from streamdet.storage.incident_store import GroupSummary

SPARKLINE_POINT_COUNT = 48
LATEST_ROW_COUNT = CONTEXT_ROWS


def describe_incident(record: IncidentRecord, groups: Mapping[str, GroupSummary]) -> Json:
    """Return an entry of /api/incidents, which docs/incidents.md documents."""
    group = groups.get(record.group) or GroupSummary(1, record.id, record.stream)
    return record.to_message() | {
        "onset": record.onset,
        "opened_at": record.opened_at,
        "ended_at": record.ended_at,
        "group_size": group.size,
        "group_first_id": group.first_id,
        "group_first_stream": group.first_stream,
    }


def describe_interval(record: IncidentRecord) -> Json:
    keys = ("event", "first_row", "last_row", "first_time", "last_time")
    return {key: getattr(record.incident, key) for key in keys}


def describe_stream(stream: Stream, sparkline_series: DownsampledSeries | None) -> Json:
    table = StatusTable([stream])
    status = stream.scorer.get_status()
    incident = stream.scorer.get_open_incident() or stream.incidents.unconfirmed_change
    return {
        "name": stream.name,
        "state": STATES[table.get_state_indices()[0]],
        "score": round_scores(table.score)[0],
        "row_count": status.row_count,
        "flag_count": status.flag_count,
        "field_count": len(stream.fields),
        "drift": status.drift,
        "is_frozen": status.is_frozen,
        "idle_seconds": stream.counters.idle_seconds,
        "learnt_count": status.learnt_count,
        "warmup_count": stream.settings.get_warmup_rows(len(stream.fields)),
        "sparkline": _compute_sparkline(sparkline_series) if sparkline_series else [],
        "cause": incident.causes[0].field if incident and incident.causes else None,
    }


def describe_series(series: DownsampledSeries) -> Json:
    return build_score_data(series.get_buckets()) | {"rows_per_bucket": series.rows_per_bucket}


def create_context(stream: Stream, row_count: int) -> IncidentContext:
    """Return the stream's current model and its last `row_count` rows."""
    end_row = stream.scorer.row_count
    first_row = max(end_row - row_count, 0)
    values = stream.scorer.get_rows(np.arange(first_row, end_row))
    return IncidentContext(stream.scorer.summarize_model(), first_row, values)


def create_latest_excerpt(stream: Stream, scores: ScoreHistory) -> Excerpt:
    context = create_context(stream, LATEST_ROW_COUNT + 1)
    is_retained = ~np.isnan(context.values).all(axis=1)  # A wide stream retains fewer rows.
    first_retained_row = context.first_row + (int(is_retained.argmax()) if is_retained.any() else 0)
    first_row = max(first_retained_row, stream.scorer.row_count - LATEST_ROW_COUNT)
    score_buckets = scores.get_buckets_since(stream.name, first_row)
    return Excerpt(context.model, append_values(score_buckets, context))


def _compute_sparkline(series: DownsampledSeries) -> list[float]:
    scores = series.get_buckets()[:, SCORE]
    scores_per_point = max(math.ceil(len(scores) / SPARKLINE_POINT_COUNT), 1)
    return round_scores(np.fmax.reduceat(scores, np.arange(0, len(scores), scores_per_point)))
