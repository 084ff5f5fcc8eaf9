"""Modes, curves and angles need no settings."""

import numpy as np
import pytest

from benchmarks.generated import generate_gaussian
from benchmarks.generated_systems import create_times, generate_amplifier, generate_fan, generate_heading
from streamdet import Detector
from tests.detection.streams import find_opened

SEEDS = range(4)


def test_gaussian_rows_have_one_cluster_with_their_moments():
    for seed in SEEDS:
        detector = Detector()
        detector.process(10 + 2 * generate_gaussian(np.random.default_rng(seed), 5000))
        clusters = detector.model.clusters
        assert sorted(field for cluster in clusters for field in cluster.fields) == list(detector.fields)
        for cluster in clusters:
            assert cluster.weight == 1
            assert cluster.location == pytest.approx(10, abs=0.3)
            assert cluster.covariance.diagonal() == pytest.approx(4, rel=0.2)


def test_each_fan_speed_has_a_cluster():
    for seed in SEEDS:
        detector = Detector()
        detector.process(generate_fan(seed, 10_000))
        speeds = np.array(
            [cluster.location[0] for cluster in detector.model.clusters if "f1" in cluster.fields]
        )
        assert all(abs(speeds - speed).min() < 10 for speed in (600, 1050, 1500))


@pytest.mark.parametrize("generate", [generate_fan, generate_amplifier, generate_heading])
def test_false_incident_rate_on_modes_curves_and_angles(generate):
    times = create_times(16_000, interval_seconds=10)
    runs = [Detector().process(generate(seed, len(times)), times) for seed in SEEDS]
    assert np.mean([len(find_opened(verdicts, 8000)) for verdicts in runs]) <= 0.5
    assert np.mean([verdicts.flag[8000:] for verdicts in runs]) <= 0.003


@pytest.mark.parametrize(
    "faulty_row",
    [[1050, 14, 3.6], [1050, 14, 8], [825, 11, 1.33]],
    ids=["power 30% high", "power of another speed", "between two speeds"],
)
def test_fault_within_the_range_of_the_modes_opens_an_incident(faulty_row):
    is_caught = []
    for seed in SEEDS:
        rows = generate_fan(seed, 10_100)
        rows[10_000:] = np.random.default_rng(seed).normal(faulty_row, [5, 0.15, 0.06], (100, 3))
        is_caught.append(bool(find_opened(Detector().process(rows, create_times(len(rows), 10)), 10_000)))
    assert np.mean(is_caught) >= 0.75


def test_expected_comes_from_the_current_mode():
    for seed in SEEDS:
        rows = generate_fan(seed, 10_050)
        rows[10_000:] = np.random.default_rng(seed).normal([1050, 14, 5], [5, 0.15, 0.06], (50, 3))
        cause = Detector().process(rows).causes(-1)[0]
        assert (cause.field, cause.expected) == ("f3", pytest.approx(8 * 0.7**3, abs=0.2))


def test_row_off_the_curve_opens_an_incident():
    """The faulty rows lie on the regression line, where one ellipsoid would score them lowest."""
    is_caught = []
    for seed in SEEDS:
        rows = generate_amplifier(seed, 10_060)
        rows[10_000:] = np.random.default_rng(seed).normal([1, 0.5], [0.1, 0.02], (60, 2))
        is_caught.append(bool(find_opened(Detector().process(rows), 10_000)))
    assert np.mean(is_caught) >= 0.75


@pytest.mark.parametrize("fields", [{}, {"f1": {"period": 360}}], ids=["inferred", "period"])
def test_reversed_heading_opens_an_incident_and_north_is_expected(fields):
    for seed in SEEDS:
        rows = generate_heading(seed, 8060)
        rows[8000:, 0] = (rows[8000:, 0] + 180) % 360
        (incident,) = find_opened(Detector(fields=fields).process(rows), 8000)
        assert incident.causes[0].field == "f1"
        assert abs((incident.causes[0].expected + 180) % 360 - 180) < 45
