import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from streamdet import fast_mcd
from tests.mcd import naive

seeds = st.integers(0, 10_000)
shapes = st.sampled_from([(60, 1), (80, 3), (400, 6), (900, 4), (4000, 10)])


def generate_normal_rows(seed, shape):
    return np.random.default_rng(seed).normal(size=shape)


@given(seeds, shapes)
def test_fit_is_affine_equivariant(seed, shape):
    row_count, field_count = shape
    rows = generate_normal_rows(seed, shape)
    rows[: row_count // 5] += 6
    rotation, _ = np.linalg.qr(generate_normal_rows(seed + 1, (field_count, field_count)))
    transform = rotation * np.geomspace(1, 30, field_count)
    original = fast_mcd(rows)
    transformed = fast_mcd(rows @ transform + 100)
    np.testing.assert_allclose(transformed.location, original.location @ transform + 100)
    np.testing.assert_allclose(
        transformed.covariance, transform.T @ original.covariance @ transform, atol=1e-7
    )


@given(seeds, shapes)
def test_scaling_by_powers_of_two_gives_identical_distances(seed, shape):
    rows = generate_normal_rows(seed, shape)
    scaled_rows = rows * 2.0 ** np.linspace(-40, 40, shape[1]).round()
    np.testing.assert_array_equal(
        fast_mcd(rows).distances(rows), fast_mcd(scaled_rows).distances(scaled_rows)
    )


@given(seeds, st.sampled_from([(300, 2), (1000, 8), (5000, 20)]), st.sampled_from([10, 1e6, 1e200]))
def test_fit_excludes_forty_percent_contamination(seed, shape, outlier_offset):
    rows = generate_normal_rows(seed, shape)
    outlier_count = int(0.4 * len(rows))
    rows[:outlier_count] += outlier_offset
    fit = fast_mcd(rows, seed=seed)
    assert not fit.support[:outlier_count].any()
    np.testing.assert_allclose(fit.location, rows[outlier_count:].mean(axis=0), atol=0.1)


def test_same_seed_gives_identical_covariance():
    rows = generate_normal_rows(0, (3000, 5))
    np.testing.assert_array_equal(fast_mcd(rows, seed=4).covariance, fast_mcd(rows, seed=4).covariance)


@pytest.mark.parametrize("reweight", [False, True])
@pytest.mark.parametrize(("row_count", "field_count"), [(40, 1), (50, 2), (60, 4), (5000, 3)])
def test_corrected_covariance_has_the_expected_scale(row_count, field_count, reweight):
    samples = (generate_normal_rows(seed, (row_count, field_count)) for seed in range(150))
    fits = [fast_mcd(rows, reweight=reweight, initial_subset_count=100) for rows in samples]
    mean_scale = np.mean([np.linalg.det(fit.covariance) ** (1 / field_count) for fit in fits])
    # The published factors leave small reweighted fits biased low; R's covMcd gives these scales.
    expected_scale = {(50, True): 0.84, (60, True): 0.82}.get((row_count, reweight), 1)
    tolerance = 0.15 if row_count < 100 and expected_scale == 1 else 0.03
    assert mean_scale == pytest.approx(expected_scale, abs=tolerance)


def test_full_support_gives_the_sample_covariance_and_its_p_values():
    rows = generate_normal_rows(0, (200, 3))
    fit = fast_mcd(rows, support_fraction=1, reweight=False)
    np.testing.assert_allclose(fit.covariance, np.cov(rows.T))
    np.testing.assert_allclose(fit.precision, np.linalg.inv(np.cov(rows.T)))
    np.testing.assert_allclose(fit.p_values(rows), chi2.sf(naive.compute_squared_distances(rows, rows), 3))


def test_warm_start_reaches_the_cold_start_determinant():
    rows = generate_normal_rows(0, (3300, 6))
    rows[::5] += 7
    warm_fit = fast_mcd(rows[300:], start=fast_mcd(rows[:3000]))
    assert warm_fit.log_determinant < fast_mcd(rows[300:]).log_determinant + 0.02


def test_warm_start_from_a_minority_cluster_converges_to_the_majority():
    rows = generate_normal_rows(0, (1000, 4))
    rows[350:] += 20
    np.testing.assert_allclose(fast_mcd(rows, start=fast_mcd(rows[:350])).location, 20, atol=0.2)


SINGULAR_TRANSFORMS = {
    "constant": lambda rows: np.c_[rows[:, :3], np.full(len(rows), 7.0)],
    "zero": lambda rows: np.c_[rows[:, :3], np.zeros(len(rows))],
    "duplicated": lambda rows: rows[:, [0, 1, 2, 0]],
    "collinear": lambda rows: np.c_[rows[:, :3], rows[:, 0] - 2 * rows[:, 1]],
    "mostly identical": lambda rows: np.where(np.arange(len(rows))[:, None] < 0.6 * len(rows), 1.5, rows),
    "fewer rows than fields": lambda rows: rows[:3],
    "one row": lambda rows: rows[:1],
}


@pytest.mark.filterwarnings("ignore:the covariance is singular")
@pytest.mark.parametrize("row_count", [100, 2000])
@pytest.mark.parametrize("transform_name", SINGULAR_TRANSFORMS)
def test_row_outside_a_singular_subspace_has_a_large_distance(transform_name, row_count):
    rows = SINGULAR_TRANSFORMS[transform_name](generate_normal_rows(0, (row_count, 4)))
    fit = fast_mcd(rows)
    assert fit.rank < 4
    assert np.isfinite(fit.precision).all()
    assert np.median(fit.distances(rows)) < 3
    assert fit.distances(rows[0] + [0, 0, 0, 0.1]) > 100


@pytest.mark.parametrize(
    ("rows", "options", "expected_message"),
    [
        (np.empty((0, 2)), {}, "rows is empty"),
        ([[1, 2], [3, np.nan]], {}, "row 1, field 1 is nan"),
        (np.zeros((2, 2, 2)), {}, r"got shape \(2, 2, 2\)"),
        (np.eye(3), {"support_fraction": 0.2}, "between 0.5 and 1"),
    ],
)
def test_invalid_argument_raises_with_its_cause(rows, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        fast_mcd(rows, **options)


def test_classical_distances_on_diamonds_match_the_reference(public_data):
    rows = np.loadtxt(public_data / "reference/diamonds.csv.gz", delimiter=",", skiprows=1)
    fit = fast_mcd(rows, support_fraction=1, reweight=False)
    np.testing.assert_allclose(fit.distances(rows[:3]), [1.30761617, 1.88151452, 3.56581283], atol=1e-8)
    assert (fit.p_values(rows) < 0.01).sum() == 2677


@pytest.mark.parametrize("name", ["hbk", "starsCYG", "bushfire", "wood", "milk"])
def test_classic_data_sets_match_robustbase(public_data, name):
    expected = json.loads((public_data / "reference/robustbase.json").read_text())[name]
    expected_outliers = set(expected["outlier_rows"])
    rows = np.loadtxt(public_data / f"reference/{name}.csv", delimiter=",", skiprows=1)
    fits = sorted((fast_mcd(rows, seed=seed) for seed in range(5)), key=lambda fit: fit.log_determinant)
    median_fit = fits[2]
    assert median_fit.support.sum() == expected["h"]
    assert naive.compute_log_determinant(rows[median_fit.support]) <= expected["log_det"] + 0.05
    p_values = median_fit.p_values(rows)
    extreme_outliers = set(np.flatnonzero(p_values < 1e-4))
    assert extreme_outliers and extreme_outliers <= expected_outliers
    assert len(expected_outliers ^ set(np.flatnonzero(p_values < 0.025))) <= 3
