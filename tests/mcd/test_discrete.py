import numpy as np
import pytest

from streamdet import fast_mcd

ROW_COUNT = 3000

DISCRETE_COLUMNS = {
    "2% on": lambda random: random.random(ROW_COUNT) < 0.02,
    "31% on": lambda random: random.random(ROW_COUNT) < 0.31,
    "50% on": lambda random: np.arange(ROW_COUNT) % 2,
    "90% on": lambda random: random.random(ROW_COUNT) < 0.9,
    "three speeds": lambda random: random.choice([0, 900, 1500], ROW_COUNT),
    "one-hot": lambda random: np.eye(3)[random.choice(3, ROW_COUNT, p=[0.7, 0.2, 0.1])],
    "five switches": lambda random: random.random((ROW_COUNT, 5)) < 0.1,
    "count": lambda random: random.poisson(0.4, ROW_COUNT),
    "zero-inflated": lambda random: (random.random(ROW_COUNT) < 0.3) * random.uniform(1, 5, ROW_COUNT),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", DISCRETE_COLUMNS)
def test_frequent_values_are_inliers_and_contamination_is_still_found(kind, seed):
    random = np.random.default_rng(seed)
    rows = np.c_[random.normal(size=(ROW_COUNT, 3)), DISCRETE_COLUMNS[kind](random)]
    rows[:450, :3] += 8
    p_values = fast_mcd(rows).p_values(rows)
    assert (p_values[:450] < 0.001).all()
    assert (p_values[450:] < 0.001).mean() < 0.005


@pytest.mark.parametrize("on_fraction", [0.05, 0.31])
def test_fit_keeps_the_dependence_on_a_switch(on_fraction):
    random = np.random.default_rng(0)
    is_on = random.random(ROW_COUNT) < on_fraction
    rows = np.c_[is_on, 20 * is_on + random.normal(size=ROW_COUNT), random.normal(size=ROW_COUNT)]
    fit = fast_mcd(rows)
    assert fit.rank == 3
    assert fit.support.sum() == (ROW_COUNT + 4) // 2
    assert (fit.p_values(rows[is_on]) < 0.001).mean() < 0.02
    assert (fit.p_values([[1, 0, 0], [0, 20, 0]]) < 1e-9).all()


def test_rare_values_of_a_discrete_field_are_outliers():
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(size=(ROW_COUNT, 2)), random.random(ROW_COUNT) < 0.3, np.zeros(ROW_COUNT)]
    rows[:5, 2] = 255
    rows[5:10, 3] = 1
    assert np.flatnonzero(fast_mcd(rows).p_values(rows) < 1e-9).tolist() == list(range(10))


@pytest.mark.parametrize("field_count", [1, 3])
def test_table_of_switches_has_no_outliers(field_count):
    rows = np.random.default_rng(0).random((ROW_COUNT, field_count)) < 0.3
    assert fast_mcd(rows).p_values(rows).min() > 0.01


def test_exact_fit_that_excludes_many_rows_warns():
    rows = np.random.default_rng(0).normal(size=(ROW_COUNT, 3))
    rows[:2100, 2] = rows[:2100, 0] + rows[:2100, 1]
    with pytest.warns(UserWarning, match=r"rank 2 of 3.* 30% of rows"):
        fast_mcd(rows)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_degenerate_tables_give_distances_without_nan():
    for seed in range(150):
        random = np.random.default_rng(seed)
        shape = (random.choice([1, 2, 12, 30, 260]), random.choice([1, 3, 20, 40]))
        is_nonzero = random.random(shape) < random.choice([0, 0.1, 0.4, 1], shape[1])
        values = np.where(random.random(shape[1]) < 0.5, 1.0, random.normal(size=shape))
        rows = is_nonzero * values * random.choice([1, 1, 1, 1e-200, 1e150], shape[1])
        assert not np.isnan(fast_mcd(rows, initial_subset_count=10).distances(rows)).any(), seed
