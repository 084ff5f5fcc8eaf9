"""Builds the JSON of a plot, which the page draws and the incident store keeps.

| key         | value                                                                                  |
| rows        | row numbers; every other list has one entry for each, and null for an unknown value    |
| times       | epoch seconds, or null if any row has no time                                          |
| scores      |                                                                                        |
| fields      | objects with name, values and, if modelled, expected, deviations and is_autoregressive |
| field_count | of the stream                                                                          |
| relation    | optional: two objects, y then x, with name, is_change, values and ellipse              |
"""

import math
from typing import Any

import msgspec
import numpy as np
from isal import isal_zlib

from streamdet.dashboard.samples import BUCKET_COUNT, CONTEXT_ROWS, Excerpt
from streamdet.dashboard.series import ROW, SCORE, TIME, VALUES
from streamdet.incidents.record import IncidentRecord
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit

type Json = dict[str, Any]

MAX_PLOTTED_FIELDS = 8
MAX_PLOTTED_MAGNITUDE = 1e30
# The range of epoch seconds that a browser can show as a date.
MIN_PLOTTED_TIME = -6e10
MAX_PLOTTED_TIME = 2e11
_ROW_LIST_KEYS = ("rows", "times", "scores", "values", "expected", "deviations")


@jit(allocates=False, nogil=False)
def _round_in_place(numbers: Float64Array, digit_count: int) -> None:
    for index in range(len(numbers)):
        number = numbers[index]
        decimals = digit_count - 1 - np.floor(np.log10(abs(number)))
        # A positive power of ten is exact up to 1e22, so that the result has a short decimal form.
        scale = 10.0 ** abs(decimals)
        rounded = np.rint(number * scale) / scale if decimals > 0 else np.rint(number / scale) * scale
        if math.isfinite(rounded):
            numbers[index] = rounded


def round_significant(numbers: Float64Array, digit_count: int = 9) -> list[float]:
    rounded = np.array(numbers, np.float64)
    _round_in_place(rounded, digit_count)
    result: list[float] = rounded.tolist()
    return result


def has_plottable_times(times: Float64Array) -> bool:
    return bool(((times > MIN_PLOTTED_TIME) & (times < MAX_PLOTTED_TIME)).all())


def round_scores(scores: Float64Array) -> list[float]:
    return round_significant(np.minimum(scores, MAX_PLOTTED_MAGNITUDE), digit_count=3)


def build_score_data(buckets: Float64Array) -> Json:
    times = buckets[:, TIME]
    return {
        "rows": buckets[:, ROW].astype(np.int64).tolist(),
        "times": times.round(6).tolist() if has_plottable_times(times) else None,
        "scores": round_scores(buckets[:, SCORE]),
    }


def build_plot_data(
    excerpt: Excerpt, cause_fields: list[str] | None, max_field_count: int = MAX_PLOTTED_FIELDS
) -> Json:
    """Plot `cause_fields` or, if it is None, the `max_field_count` fields with the largest residuals."""
    model = excerpt.model
    all_values = excerpt.buckets[:, VALUES:]
    rows, previous_rows = np.hsplit(np.where(abs(all_values) < MAX_PLOTTED_MAGNITUDE, all_values, np.nan), 2)
    inputs = (rows, excerpt.buckets[:, TIME], previous_rows)
    if cause_fields is None:
        ranking = np.argsort(-model.compute_max_residuals(*inputs), kind="stable")
        field_indices = sorted(ranking[:max_field_count].tolist())
    else:
        field_indices = [model.fields.index(name) for name in cause_fields if name in model.fields]
    fields = {
        index: {"name": model.fields[index], "values": round_significant(rows[:, index])}
        for index in field_indices
        if not np.isnan(rows[:, index]).all()
    }

    modelled_indices = [index for index in fields if model.fields[index] not in model.unmodelled_fields]
    # Causes are predicted jointly, so that one faulty field does not distort another's expected value.
    is_joint = bool(cause_fields and modelled_indices)
    for predicted_indices in [modelled_indices] if is_joint else [[index] for index in modelled_indices]:
        expected, deviations = model.compute_expected(*inputs, predicted_indices)
        for column, index in enumerate(predicted_indices):
            if not np.isnan(expected[:, column]).all():
                fields[index] |= {
                    "expected": round_significant(expected[:, column]),
                    "deviations": round_significant(deviations[:, column], digit_count=3),
                    "is_autoregressive": model.fields[index] in model.autoregressive_fields,
                }

    plot = build_score_data(excerpt.buckets) | {
        "fields": list(fields.values()),
        "field_count": len(model.fields),
    }
    if is_joint and (relation := model.compute_relation(*inputs, modelled_indices[0])):
        plot["relation"] = [
            {
                "name": model.fields[index],
                "is_change": model.fields[index] in model.autoregressive_fields,
                "values": round_significant(features),
                "ellipse": round_significant(outline),
            }
            for index, features, outline in zip(
                relation.field_indices, relation.features, relation.outline, strict=True
            )
        ]
    return plot


def build_incident_plot(
    record: IncidentRecord, excerpt: Excerpt | None, stored_plot: bytes | None
) -> Json | None:
    """Plot the causes of `record` from `excerpt`, and from `stored_plot` for any rows before a restart."""
    if excerpt is None or not len(excerpt.buckets):
        return decode_plot(stored_plot) if stored_plot else None
    plot = build_plot_data(excerpt, [cause.field for cause in record.incident.causes])
    return _prepend_plot(decode_plot(stored_plot), plot) if excerpt.is_continuation and stored_plot else plot


def encode_plot(plot: Json) -> bytes:
    return isal_zlib.compress(msgspec.json.encode(plot), level=1)


def decode_plot(data: bytes) -> Json:
    plot: Json = msgspec.json.decode(isal_zlib.decompress(data))
    return plot


def _prepend_plot(earlier: Json, later: Json) -> Json:
    """Return `later`, preceded by at most CONTEXT_ROWS + BUCKET_COUNT of the earlier rows of `earlier`."""
    earlier_count = sum(row < later["rows"][0] for row in earlier["rows"])
    step = max(math.ceil(earlier_count / (CONTEXT_ROWS + BUCKET_COUNT)), 1)

    def concatenate_lists(earlier_part: Json, later_part: Json) -> Json:
        return later_part | {
            key: (earlier_part.get(key) or [None] * earlier_count)[:earlier_count:step] + later_part[key]
            for key in _ROW_LIST_KEYS
            if later_part.get(key)
        }

    plot = concatenate_lists(earlier, later)
    if earlier["times"] is None:
        plot["times"] = None
    for key in {"fields", "relation"} & later.keys():
        earlier_fields = {field["name"]: field for field in earlier.get(key, ())}
        plot[key] = [concatenate_lists(earlier_fields.get(field["name"], {}), field) for field in later[key]]
    return plot
