"""The `ModelSummary` of a windowed stream. Its predictions come from the kernels that score rows."""

import dataclasses
from collections.abc import Mapping
from itertools import compress

import numpy as np

from streamdet.detection.adaptive.mixture import evaluate_block
from streamdet.detection.adaptive.seasonality import evaluate_season
from streamdet.detection.cause_columns import CHANNEL_NAMES, RANGE
from streamdet.detection.classic import evaluate_classic_model
from streamdet.detection.model_summary import Cluster, ModelSummary, Relation
from streamdet.detection.state.expected import write_expected
from streamdet.detection.state.features import read_values, update_features
from streamdet.detection.state.layout import DOWN, UP, Records
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.tiles import get_value
from streamdet.detection.state.views import get_blocks, get_stream, get_workspace
from streamdet.detection.windowed.pool import borrow_workspace
from streamdet.mcd.corrections import compute_chi_squared_threshold
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.records import FieldNames

OUTLINE_TAIL_PROBABILITY = 0.01
OUTLINE_POINT_COUNT = 49
MIN_CORRELATION = 0.5
_OUTLINE_ANGLES = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT)
_OUTLINE_RADIUS = np.sqrt(compute_chi_squared_threshold(2, OUTLINE_TAIL_PROBABILITY))
_OUTLINE_CIRCLE = _OUTLINE_RADIUS * np.array([np.cos(_OUTLINE_ANGLES), np.sin(_OUTLINE_ANGLES)])


@jit(allocates=False)
def _predict_rows(
    address: int,
    workspace: int,
    rows: Float64Array,
    times: Float64Array,
    masked_fields: Int64Array,
    predictions: Float64Array,
) -> None:
    """`rows` is [row, 2, field]: each row after its predecessor. Write the means and deviations."""
    stream = get_stream(address)
    work = get_workspace(workspace)
    for index in range(len(rows)):
        for values in rows[index]:
            read_values(stream, work, values)
            update_features(stream, work)
        for field in range(stream.config.field_count):
            work.conditional_mean[field] = np.nan
        for field in masked_fields:
            work.standardized[field] = np.nan
        if stream.config.is_classic:
            evaluate_classic_model(stream, work)
        else:
            for block in get_blocks(stream):
                evaluate_block(stream, work, block)
            evaluate_season(stream, work, times[index])
        write_expected(stream, work)
        for field in range(stream.config.field_count):
            predictions[0, index, field] = work.expected[field]
            predictions[1, index, field] = work.expected_deviation[field]


@dataclasses.dataclass(eq=False, kw_only=True)
class WindowedSummary(ModelSummary):
    _state: StreamState = dataclasses.field(repr=False)  # a preview

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        return self._list_clusters(self._state.blocks)

    def _list_clusters(self, blocks: Records) -> tuple[Cluster, ...]:
        state = self._state
        center = state.get_member(state.model_fields, "center")
        inverse_scale = state.get_member(state.model_fields, "inverse_scale")

        def create_cluster(
            fields: Int64Array, weight: float, location: Float64Array, precision: Float64Array
        ) -> Cluster:
            scale = 1 / inverse_scale[fields]
            covariance = np.linalg.inv(precision) * np.outer(scale, scale)
            return Cluster(
                tuple(self.fields[field] for field in fields),
                weight,
                center[fields] + location * scale,
                covariance,
            )

        if len(state.dense_model) and len(fields := np.flatnonzero(inverse_scale)):
            return (
                create_cluster(fields, 1.0, np.zeros(len(fields)), state.dense_model[np.ix_(fields, fields)]),
            )
        clusters = []
        for block in blocks:
            size = block["field_count"]
            members = state.clusters[block["first_cluster"] :][: block["cluster_count"]]
            for cluster in members[np.argsort(-members["weight"], kind="stable")]:
                weight = float(cluster["weight"] / members["weight"].sum())
                location = cluster["location"][:size]
                clusters.append(
                    create_cluster(
                        block["field_indices"][:size], weight, location, cluster["precision"][:size, :size]
                    )
                )
        return tuple(clusters)

    @property
    def thresholds(self) -> Mapping[str, Mapping[str, tuple[float, float]]]:
        thresholds = self._state.get_member(self._state.channels, "threshold").T.tolist()
        names = [*CHANNEL_NAMES[:RANGE], "range", *CHANNEL_NAMES[RANGE + 1 :]]
        return {
            field: {
                name: (-down, up)
                for name, down, up in zip(names, by_direction[DOWN], by_direction[UP], strict=True)
                if min(down, up) < np.inf
            }
            for field, by_direction in zip(self.fields, thresholds, strict=True)
        }

    def _predict(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array, masked_fields: list[int]
    ) -> Float64Array:
        predictions = np.full((2, *rows.shape), np.nan)
        if self._state.stream.is_ready:
            state = self._state.create_preview()
            # As in attribution, a field that is alone in its block selects its own cluster.
            lone_fields = state.blocks["field_indices"][state.blocks["field_count"] == 1, 0].tolist()
            state.stream.config.infers_clock_shift = False
            pairs = np.stack([previous_rows, rows], axis=1, dtype=np.float64)
            with borrow_workspace() as workspace:
                _predict_rows(
                    state.address,
                    workspace,
                    np.ascontiguousarray(pairs),
                    np.array(times, np.float64),
                    np.array([field for field in masked_fields if field not in lone_fields], np.int64),
                    predictions,
                )
        return predictions

    def compute_expected(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array, field_indices: list[int]
    ) -> tuple[Float64Array, Float64Array]:
        expected, deviation = self._predict(rows, times, previous_rows, field_indices)[:, :, field_indices]
        return expected, deviation

    def compute_max_residuals(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array
    ) -> Float64Array:
        expected, deviation = self._predict(rows, times, previous_rows, [])
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.nan_to_num(abs(rows - expected) / deviation).max(axis=0, initial=0))

    def compute_relation(
        self, rows: Float64Array, times: Float64Array, previous_rows: Float64Array, field_index: int
    ) -> Relation | None:
        """The outline is that of each cluster, with a NaN point between two."""
        block_index = int(get_value(self._state.model_fields, "block_index", field_index))
        block_clusters = self._list_clusters(self._state.blocks[block_index : block_index + 1])
        clusters = [cluster for cluster in block_clusters if self.fields[field_index] in cluster.fields]
        if not clusters:
            return None
        names = clusters[0].fields
        own = names.index(self.fields[field_index])
        mean = sum(cluster.weight * cluster.location for cluster in clusters)
        covariance = np.sum(
            [
                cluster.weight
                * (cluster.covariance + np.outer(cluster.location - mean, cluster.location - mean))
                for cluster in clusters
            ],
            axis=0,
        )
        deviations = np.sqrt(covariance.diagonal())
        correlations = abs(covariance[own]) / deviations / deviations[own]
        correlations[own] = 0
        other = int(correlations.argmax())
        if not correlations[other] >= MIN_CORRELATION:
            return None
        outlines = []
        for cluster in clusters:
            variances, axes = np.linalg.eigh(cluster.covariance[np.ix_([own, other], [own, other])])
            ellipse = (
                axes * np.sqrt(variances.clip(0)) @ _OUTLINE_CIRCLE + cluster.location[[own, other], None]
            )
            outlines += [ellipse, np.full((2, 1), np.nan)]
        pair = [field_index, self.fields.index(names[other])]
        is_counter = [self.fields[field] in self.counters for field in pair]
        features = np.where(is_counter, rows[:, pair] - previous_rows[:, pair], rows[:, pair])
        return Relation((pair[0], pair[1]), features.T, np.hstack(outlines[:-1]))


def find_missing_fields(state: StreamState, fields: FieldNames) -> FieldNames:
    """Return the fields that have had no value for much longer than is usual for them."""
    if not state.stream.has_missing_field:
        return ()
    return tuple(compress(fields, state.get_member(state.features, "is_missing")))


def summarize_model(state: StreamState, fields: FieldNames) -> WindowedSummary:
    def select_fields(tiles: Records, name: str) -> FieldNames:
        return tuple(compress(fields, state.get_member(tiles, name).tolist()))

    counters = select_fields(state.features, "is_counter")
    season_days = state.get_member(state.model_fields, "season_days").tolist()
    return WindowedSummary(
        fields=fields,
        unmodelled_fields=tuple(compress(fields, state.get_member(state.model_fields, "inverse_scale") == 0)),
        missing_fields=select_fields(state.features, "absent_row_count"),
        autoregressive_fields=counters,
        counters=counters,
        angles=select_fields(state.rules, "angle_period"),
        seasons={
            field: "daily" if days == 1 else "weekly"
            for field, days in zip(fields, season_days, strict=True)
            if days
        },
        _state=state.create_preview(),
    )
