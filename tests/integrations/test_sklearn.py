import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import covariance
from sklearn.utils.estimator_checks import check_estimator

from streamdet.integrations import sklearn as integration
from streamdet.integrations.sklearn import EllipticEnvelope, MinCovDet
from tests.daemons import create_environment
from tests.mcd import naive

UPSTREAM_TEST_SCRIPT = """
import sys, pytest, sklearn.covariance
from streamdet.integrations.sklearn import EllipticEnvelope, MinCovDet
sklearn.covariance.MinCovDet = MinCovDet
sklearn.covariance.EllipticEnvelope = EllipticEnvelope
modules = [f"sklearn.covariance.tests.test_{name}" for name in ("robust_covariance", "elliptic_envelope")]
# The excluded test expects a warning about a numerical failure of scikit-learn's own C-step.
options = ["-p", "no:cacheprovider", "-k", "not test_mcd_increasing_det_warning"]
exit_code = pytest.main([*options, "--pyargs", *modules])
assert sys.modules[modules[0]].MinCovDet is MinCovDet
assert sys.modules[modules[1]].EllipticEnvelope is EllipticEnvelope
sys.exit(exit_code)
"""


def generate_contaminated_rows(row_count, field_count):
    rows = np.random.default_rng(0).normal(size=(row_count, field_count))
    rows[: row_count // 5] += 8
    return rows


@pytest.mark.parametrize("estimator_class", [MinCovDet, EllipticEnvelope])
def test_estimator_passes_check_estimator(estimator_class):
    results = check_estimator(estimator_class(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_installed_scikit_learn_tests_pass_with_the_classes_replaced(tmp_path):
    result = subprocess.run(
        [sys.executable, "-c", UPSTREAM_TEST_SCRIPT],
        cwd=tmp_path,
        env=create_environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("class_name", ["MinCovDet", "EllipticEnvelope"])
@pytest.mark.parametrize("parameters", [{}, {"assume_centered": True}, {"store_precision": False}])
def test_attributes_equal_scikit_learns_when_the_best_subset_is_unambiguous(class_name, parameters):
    frame = pd.DataFrame(generate_contaminated_rows(200, 3), columns=["a", "b", "c"])
    parameters = {"support_fraction": 0.8, "random_state": 0, **parameters}
    expected = getattr(covariance, class_name)(**parameters).fit(frame)
    actual = getattr(integration, class_name)(**parameters).fit(frame)
    assert vars(actual).keys() == vars(expected).keys()
    for name, expected_value in vars(expected).items():
        assert getattr(actual, name) == pytest.approx(expected_value), name
    np.testing.assert_allclose(actual.mahalanobis(frame), expected.mahalanobis(frame))


@pytest.mark.parametrize("support_fraction", [None, 0.3])
@pytest.mark.parametrize("shape", [(101, 1), (100, 4), (700, 2)])
def test_raw_support_has_scikit_learns_size_and_no_larger_determinant(shape, support_fraction):
    rows = generate_contaminated_rows(*shape)
    expected = covariance.MinCovDet(support_fraction=support_fraction, random_state=0).fit(rows).raw_support_
    actual = MinCovDet(support_fraction=support_fraction, random_state=0).fit(rows).raw_support_
    assert actual.sum() == expected.sum()
    assert naive.compute_log_determinant(rows[actual]) < naive.compute_log_determinant(rows[expected]) + 0.02


def test_elliptic_envelope_does_not_run_scikit_learns_search(monkeypatch):
    monkeypatch.delattr(covariance.MinCovDet, "fit")
    labels = EllipticEnvelope(contamination=0.2).fit_predict(generate_contaminated_rows(500, 3))
    assert labels.tolist() == [-1] * 100 + [1] * 400
