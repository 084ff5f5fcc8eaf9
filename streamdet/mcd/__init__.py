"""The minimum covariance determinant (MCD) estimator of location and covariance."""

from streamdet.mcd.estimator import fast_mcd
from streamdet.mcd.fit import Fit

__all__ = ["Fit", "fast_mcd"]
