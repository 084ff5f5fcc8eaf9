"""Drop-in replacements for scikit-learn's `MinCovDet` and `EllipticEnvelope`.

Only the search for the raw support is replaced. Parameters, correction, reweighting and scoring are
inherited, so each attribute keeps scikit-learn's definition.
"""

import math
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import pinvh
from sklearn import covariance
from sklearn.utils.validation import check_random_state, validate_data

from streamdet.mcd.conversion import convert_to_matrix
from streamdet.mcd.moments import create_subset_moments
from streamdet.mcd.search import SearchOptions, find_support

__all__ = ["EllipticEnvelope", "MinCovDet"]

RANK_TOLERANCE = 1e-8


class MinCovDet(covariance.MinCovDet):  # type: ignore[misc]
    """The minimum covariance determinant estimator; see `sklearn.covariance.MinCovDet` for its interface.

    >>> rows = np.random.default_rng(0).normal(size=(1000, 3))
    >>> rows[:300] += 8
    >>> bool(MinCovDet(random_state=0).fit(rows).support_[:300].any())
    False
    """

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Fit to `X`, of shape (n_samples, n_features). `y` is ignored."""
        self._validate_params()
        rows = validate_data(self, X, ensure_min_samples=2, dtype=[np.float64, np.float32])
        row_count, field_count = rows.shape
        if np.linalg.matrix_rank(rows.T @ rows, tol=RANK_TOLERANCE) < field_count:
            warnings.warn("The covariance matrix of X is not full rank", stacklevel=2)

        seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
        self.raw_support_ = find_support(
            convert_to_matrix(rows),
            self._get_subset_size(row_count, field_count),
            create_subset_moments(np.zeros(field_count)),
            SearchOptions(seed),
        )
        support_rows = rows[self.raw_support_]
        self.raw_location_ = np.zeros(field_count) if self.assume_centered else support_rows.mean(axis=0)
        self.raw_covariance_ = covariance.empirical_covariance(
            support_rows, assume_centered=self.assume_centered
        )

        # The inherited correction and reweighting read the raw estimate from `support_` and `dist_`.
        deviations = rows - self.raw_location_
        self.support_ = self.raw_support_
        self.dist_ = np.einsum("ij,ij->i", deviations @ pinvh(self.raw_covariance_), deviations)
        self.correct_covariance(rows)
        self.reweight_covariance(rows)
        return self

    def _get_subset_size(self, row_count: int, field_count: int) -> int:
        if self.support_fraction is None:
            return min(math.ceil((row_count + field_count + 1) / 2), row_count)
        subset_size = int(self.support_fraction * row_count)
        if subset_size < 2:
            raise ValueError(
                f"support_fraction={self.support_fraction} selects {subset_size} of {row_count} samples; "
                "at least 2 are required"
            )
        return subset_size


class EllipticEnvelope(covariance.EllipticEnvelope, MinCovDet):  # type: ignore[misc]
    """An outlier detector for Gaussian data; see `sklearn.covariance.EllipticEnvelope` for its interface.

    The inherited `fit` calls `super().fit`, which the order of the bases resolves to `MinCovDet` above.
    """
