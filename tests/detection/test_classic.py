import numpy as np
import pytest

from streamdet import Detector
from tests.detection.streams import generate_normal_rows


def test_distance_is_mahalanobis_and_threshold_is_chi_squared():
    rows = generate_normal_rows(30_000, field_count=4)
    verdicts = Detector("classic", false_alarm_rate=0.01).process(rows)
    assert verdicts.flag[5000:].mean() == pytest.approx(0.01, abs=0.003)
    exact_distances = np.linalg.norm(rows[5000:], axis=1)
    np.testing.assert_allclose(verdicts.distance[5000:], exact_distances, rtol=0.12, atol=0.1)
