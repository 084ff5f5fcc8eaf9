"""What a model has learnt, in sentences for `streamdet status STREAM` and the stream's page."""

import math
from collections.abc import Iterator

import numpy as np

from streamdet.detection.model_summary import Cluster, ModelSummary
from streamdet.engine.status import MAX_LISTED_FIELDS, format_fields
from streamdet.numerics.array_types import Float64Array
from streamdet.records import FieldNames

MAX_DESCRIBED_GROUPS = 8
MAX_DESCRIBED_MODES = 4
MAX_FIELDS_PER_MODE = 2
MIN_DEVIATION = 1e-11  # a field with a smaller one is described as constant


def describe_model(model: ModelSummary) -> list[str]:
    """Any thread may call this. A model that is not fitted yet gives no sentence."""
    clusters_by_fields: dict[FieldNames, list[Cluster]] = {}
    for cluster in model.clusters:
        clusters_by_fields.setdefault(cluster.fields, []).append(cluster)
    groups = sorted(
        clusters_by_fields.values(), key=lambda clusters: (-len(clusters), -len(clusters[0].fields))
    )
    sentences = [_describe_group(clusters, model) for clusters in groups[:MAX_DESCRIBED_GROUPS]]
    if omitted_count := sum(len(clusters[0].fields) for clusters in groups[MAX_DESCRIBED_GROUPS:]):
        sentences.append(f"{omitted_count:,} more fields are modelled too")
    return [*sentences, *_describe_field_kinds(model)] if groups else []


def _describe_group(clusters: list[Cluster], model: ModelSummary) -> str:
    """`clusters` are the modes of one group of correlated fields, the most common first."""
    fields = clusters[0].fields
    if len(clusters) == 1:
        prefix = f"{format_fields(fields)} are modelled together; " if len(fields) > 1 else ""
        field_indices = list(range(min(len(fields), MAX_LISTED_FIELDS)))
        return f"{prefix}usually {_describe_location(clusters[0], field_indices, model)}"
    # Modes are described by the fields that separate them most, in units of the spread within a mode.
    deviations = np.max([_compute_deviations(cluster) for cluster in clusters], axis=0)
    separations = np.ptp([cluster.location for cluster in clusters], axis=0) / deviations
    field_indices = sorted(np.argsort(-separations)[:MAX_FIELDS_PER_MODE].tolist())
    modes = [
        f"{_describe_location(cluster, field_indices, model)} ({cluster.weight:.0%} of rows)"
        for cluster in clusters[:MAX_DESCRIBED_MODES]
    ]
    suffix = "; …" * (len(clusters) > MAX_DESCRIBED_MODES)
    return f"{len(clusters)} modes in {format_fields(fields)}: {'; '.join(modes)}{suffix}"


def _describe_location(cluster: Cluster, field_indices: list[int], model: ModelSummary) -> str:
    """Give each field's location and standard deviation, both rounded to two digits of the latter."""
    deviations = _compute_deviations(cluster)
    parts = []
    for index in field_indices:
        field = cluster.fields[index]
        deviation = float(f"{deviations[index]:.2g}")
        location = round(float(cluster.location[index]), 1 - math.floor(math.log10(deviation))) + 0.0
        spread = f" ± {deviation:g}" if deviation > MIN_DEVIATION else ""
        parts.append(f"{field} = {location:.10g}{spread}" + " a row" * (field in model.counters))
    return ", ".join(parts)


def _compute_deviations(cluster: Cluster) -> Float64Array:
    variances = np.nan_to_num(cluster.covariance.diagonal())
    return np.sqrt(variances.clip(min=MIN_DEVIATION**2))


def _describe_field_kinds(model: ModelSummary) -> Iterator[str]:
    for season in ("daily", "weekly"):
        if fields := [field for field, period in model.seasons.items() if period == season]:
            yield f"a {season} pattern in {format_fields(fields)}"
    if model.counters:
        yield f"counters, judged by their increase: {format_fields(model.counters)}"
    if model.angles:
        yield f"angles that wrap around: {format_fields(model.angles)}"
