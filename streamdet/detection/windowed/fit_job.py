"""A fit as a job: it owns a copy of its inputs, and can run on any thread."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdet.config.detector import DetectorSettings
from streamdet.detection.adaptive.mixture_fit import fit_adaptive_model
from streamdet.detection.classic import fit_classic_model
from streamdet.detection.state.stream_state import Model
from streamdet.detection.state.tiles import get_member
from streamdet.detection.trend import MAX_STEADY_SHARE
from streamdet.detection.windowed.drift import (
    CURRENT_SHARE,
    DriftReference,
    compute_clipped_mean,
    find_linear_fields,
)
from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.simd import LANES
from streamdet.records import FieldNames


class FitInputs(NamedTuple):
    features: Float64Array  # the window, in row order
    angle_period: Float64Array
    first_normal_index: int  # Drift is measured on the rows from this index on.
    needs_reference: bool


class FitResult(NamedTuple):
    model: Model
    mean: Float64Array  # for drift
    reference: DriftReference | None


@dataclass(eq=False)
class FitJob:
    fields: FieldNames
    settings: DetectorSettings
    inputs: FitInputs | None  # None once it is done, since the activation may be hours later
    result: FitResult | None = None  # A failure leaves none.

    @property
    def is_done(self) -> bool:
        return self.inputs is None

    def run(self) -> None:
        try:
            if self.inputs:
                self.result = self._fit(self.inputs)
        finally:
            self.inputs = None

    def _fit(self, inputs: FitInputs) -> FitResult:
        field_count = len(self.fields)
        fit_model = fit_classic_model if self.settings.method == "classic" else fit_adaptive_model
        model = fit_model(inputs.features, inputs.angle_period, self.settings)
        normal_features = inputs.features[inputs.first_normal_index :]
        if not len(normal_features):
            return FitResult(model, np.full(field_count, np.nan), None)
        reference = None
        if inputs.needs_reference:
            blocks = self._list_steady_blocks(model, normal_features, inputs.angle_period)
            reference = DriftReference.from_rows(normal_features, self.fields, blocks)
        latest_features = normal_features[-max(int(CURRENT_SHARE * len(inputs.features)), 1) :]
        return FitResult(model, compute_clipped_mean(latest_features)[0], reference)

    def _list_steady_blocks(
        self, model: Model, features: Float64Array, angle_period: Float64Array
    ) -> list[list[int]]:
        """Return, by block, the fields that have a level to drift from: a leak has one, but not a walk."""
        field_count = len(self.fields)
        is_steady = get_member(model.model_fields, "trend_share", field_count) <= MAX_STEADY_SHARE
        is_steady |= find_linear_fields(features)
        is_steady &= get_member(model.model_fields, "inverse_scale", field_count) > 0
        is_steady &= angle_period == 0
        blocks = [block["field_indices"][: block["field_count"]] for block in model.blocks]
        blocks = blocks or np.split(np.arange(field_count), range(LANES, field_count, LANES))
        return [steady for block in blocks if (steady := block[is_steady[block]].tolist())]
