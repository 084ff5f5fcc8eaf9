"""Slow wear: how far the window's mean has moved from where it was when the stream had settled."""

import math
from typing import Self

import numpy as np
from msgspec import Struct

from streamdet.detection.saved_array import SavedArray
from streamdet.detection.trend import PART_COUNT
from streamdet.numerics.array_types import BoolArray, Float64Array
from streamdet.numerics.simd import LANES
from streamdet.records import FieldNames

SETTLED_ROW_COUNT = 3584  # learnt rows after which the reference is taken
CURRENT_SHARE = 0.3  # The current mean is of this share of the window, the latest rows.
CLIP_QUANTILE = 0.01
RIDGE = 0.01
MAX_DEVIATION = 1000.0  # A field that was constant would otherwise be infinitely far.
MAX_NONLINEAR_SHARE = 0.1  # of the variance within the parts of the rows


def compute_clipped_mean(features: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return each field's winsorized mean, NaN without a value, and the winsorized rows."""
    ordered = features.T.copy()
    ordered.sort()
    counts = np.count_nonzero(ordered == ordered, axis=1)
    margins = (CLIP_QUANTILE * counts).astype(np.int64)
    fields = np.arange(features.shape[1])
    clipped = features.clip(ordered[fields, margins], ordered[fields, counts - 1 - margins])
    return clipped.sum(axis=0, where=clipped == clipped) / np.where(counts, counts, np.nan), clipped


def find_linear_fields(features: Float64Array) -> BoolArray:
    """Return the mask of the fields whose means over consecutive parts of the rows lie on a line."""
    part_length = len(features) // PART_COUNT
    if part_length == 0:
        return np.zeros(features.shape[1], bool)
    mean, clipped = compute_clipped_mean(features[: part_length * PART_COUNT])
    parts = np.nan_to_num(clipped - mean).reshape(PART_COUNT, part_length, -1)
    part_means = parts.mean(axis=1)
    positions = np.linspace(-1, 1, PART_COUNT)
    line = np.outer(positions, positions @ part_means) / (positions @ positions)
    return np.asarray((part_means - line).var(axis=0) < MAX_NONLINEAR_SHARE * parts.var(axis=1).mean(axis=0))


class DriftReference(Struct):
    """A mean, and a whitener for each block of fields."""

    fields: list[str]  # LANES for each block; "" in an unused lane
    mean: SavedArray
    whiteners: SavedArray

    @classmethod
    def _from_blocks(cls, blocks: list[tuple[list[str], Float64Array, Float64Array]]) -> Self:
        """Each block is its fields' names, their mean and their covariance."""
        names: list[str] = []
        means = np.zeros((len(blocks), LANES))
        whiteners = np.zeros((len(blocks), LANES, LANES))
        for index, (block_names, mean, covariance) in enumerate(blocks):
            size = len(block_names)
            scale = np.maximum(np.sqrt(covariance.diagonal()), 1e-10 * np.nan_to_num(abs(mean)) + 1e-30)
            correlation = covariance / np.outer(scale, scale)
            np.fill_diagonal(correlation, 1 + RIDGE)
            names += block_names + [""] * (LANES - size)
            means[index, :size] = mean
            whiteners[index, :size, :size] = np.linalg.inv(np.linalg.cholesky(correlation)) / scale
        return cls(names, SavedArray.from_array(means), SavedArray.from_array(whiteners))

    @classmethod
    def from_rows(cls, features: Float64Array, fields: FieldNames, blocks: list[list[int]]) -> Self:
        mean, clipped = compute_clipped_mean(features)
        value_counts = np.count_nonzero(features == features, axis=0).clip(min=1)
        centered = np.nan_to_num(clipped - mean) / np.sqrt(value_counts)
        return cls._from_blocks(
            [
                ([fields[field] for field in block], mean[block], centered[:, block].T @ centered[:, block])
                for block in blocks
            ]
        )

    @classmethod
    def from_covariance(cls, fields: list[str], mean: Float64Array, covariance: Float64Array) -> Self:
        """Consecutive fields form the blocks."""
        blocks = [slice(start, start + LANES) for start in range(0, len(fields), LANES)]
        return cls._from_blocks([(fields[block], mean[block], covariance[block, block]) for block in blocks])

    def get_arrays(self) -> tuple[Float64Array, Float64Array]:
        """Raise ValueError if their sizes are wrong."""
        block_count = len(self.fields) // LANES
        if len(self.fields) % LANES:
            raise ValueError(
                f"a drift reference has {len(self.fields)} lanes, which is not a multiple of {LANES}"
            )
        mean = self.mean.to_array(np.float64, (block_count, LANES))
        return mean, self.whiteners.to_array(np.float64, (block_count, LANES, LANES))

    def compute_distance(self, fields: FieldNames, mean: Float64Array) -> float:
        """Return the Mahalanobis distance of `mean`, over the fields that both have."""
        reference_mean, whiteners = self.get_arrays()
        mean_by_name = dict(zip(fields, mean.tolist(), strict=True))
        current = np.array([mean_by_name.get(name, np.nan) for name in self.fields])
        with np.errstate(all="ignore"):
            changes = current.reshape(reference_mean.shape) - reference_mean
            changes[np.isnan(changes)] = 0.0
            deviations = abs(np.matvec(whiteners, changes))
        return math.hypot(*np.minimum(deviations[deviations > 0], MAX_DEVIATION).tolist())
