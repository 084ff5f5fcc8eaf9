import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdet import fast_mcd
from streamdet.mcd.c_step import run_c_steps
from streamdet.mcd.initialization import draw_random_subsets
from streamdet.mcd.moments import compute_squared_distances, create_subset_moments, fit_subset
from tests.mcd import naive

seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 20))
def test_subset_fit_and_distances_match_the_reference(seed, field_count):
    rows = np.random.default_rng(seed).normal(1e6, size=(150, field_count))
    subset = np.arange(3, 150, 2)
    moments = create_subset_moments(np.zeros(field_count))
    log_determinant, _ = fit_subset(rows, subset, moments)
    assert log_determinant == pytest.approx(naive.compute_log_determinant(rows[subset]), abs=1e-7)
    actual = compute_squared_distances(rows, moments.location, moments.whitener)
    np.testing.assert_allclose(
        actual, naive.compute_squared_distances(rows, rows[subset]), rtol=1e-6, atol=1e-8
    )


def run_c_steps_from(rows, initial_subset, max_steps):
    moments = create_subset_moments(np.zeros(rows.shape[1]))
    [subset], [log_determinant] = run_c_steps(
        rows, np.arange(len(rows)), initial_subset[None, :], 110, moments, max_steps, tolerance=1e-12
    )
    return subset, log_determinant


@given(seeds, st.integers(2, 12), st.sampled_from([1, 1e3]))
def test_c_steps_match_the_reference_and_converge_to_a_fixed_point(seed, field_count, outlier_scale):
    rows = np.random.default_rng(seed).standard_t(3, size=(200, field_count))
    rows[::9] *= outlier_scale
    initial_subset = np.arange(2 * field_count)
    results = [run_c_steps_from(rows, initial_subset, max_steps) for max_steps in (1, 2, 3, 5, 200)]
    subsets, log_determinants = zip(*results, strict=True)
    assert subsets[0].tolist() == naive.run_c_step(rows, initial_subset, subset_size=110).tolist()
    assert log_determinants == pytest.approx(
        [naive.compute_log_determinant(rows[subset]) for subset in subsets], abs=1e-7
    )
    assert (np.diff(log_determinants) <= 0).all()
    next_subset = naive.run_c_step(rows, subsets[-1], subset_size=110)
    assert naive.compute_log_determinant(rows[next_subset]) > log_determinants[-1] - 0.01


def test_leave_one_out_steps_beat_plain_c_steps():
    gains = []
    for seed in range(20):
        rows = np.random.default_rng(seed).normal(size=(200, 10))
        _, log_determinant = run_c_steps_from(rows, np.arange(11), max_steps=30)
        subset = np.arange(11)
        for _ in range(30):
            subset = naive.run_c_step(rows, subset, subset_size=110)
        gains.append(naive.compute_log_determinant(rows[subset]) - log_determinant)
    assert np.mean(gains) > 0.05


def test_random_subsets_hold_distinct_rows_of_the_partition():
    partition = np.arange(0, 80, 2)
    subsets = draw_random_subsets(np.random.default_rng(0), partition, subset_count=30, subset_size=7)
    assert [len(set(subset) & set(partition)) for subset in subsets] == [7] * 30


@pytest.mark.parametrize("shape", [(300, 2), (500, 6), (2000, 8)])
def test_search_finds_contamination_that_no_single_field_shows(shape):
    outlier_count = int(0.4 * shape[0])
    success_count = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        rows = random.normal(size=shape)
        rows[:outlier_count, 0] += 15
        rows[:, 0] *= 0.02
        rotation, _ = np.linalg.qr(random.normal(size=(shape[1], shape[1])))
        success_count += not fast_mcd(rows @ rotation, seed=seed).support[:outlier_count].any()
    assert success_count >= 9


@pytest.mark.parametrize("field_count", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_support_of_a_small_data_set_matches_exhaustive_search(field_count, seed):
    rows = np.random.default_rng(seed).standard_t(2, size=(13, field_count))
    expected = naive.find_best_subset(rows, subset_size=(13 + field_count + 1) // 2)
    assert np.flatnonzero(fast_mcd(rows).support).tolist() == expected


def test_univariate_support_is_exact_despite_extreme_values():
    values = np.r_[-1e18, np.random.default_rng(0).normal(size=11), 1e18]
    expected = naive.find_best_subset(values[:, None], subset_size=7)
    assert np.flatnonzero(fast_mcd(values).support).tolist() == expected
