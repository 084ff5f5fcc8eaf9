import numpy as np
import pytest

from streamdet.config.detector import DetectorSettings
from streamdet.detection.adaptive import mixture_fit
from streamdet.detection.state.tiles import get_member

ROW_COUNT = 1200
SEEDS = range(10)
MODE_LOCATIONS = np.array([[0, 0, 0], [15, 0, 5], [0, 20, -10]])


def fit_model(rows):
    return mixture_fit.fit_adaptive_model(rows, np.zeros(rows.shape[1]), DetectorSettings())


def fit_clusters(rows):
    """Return the weight, the location and the covariance of each cluster of the only block."""
    field_count = rows.shape[1]
    model = fit_model(rows)
    center = get_member(model.model_fields, "center", field_count)
    scale = 1 / get_member(model.model_fields, "inverse_scale", field_count)
    return [
        (
            cluster["weight"],
            center + scale * cluster["location"][:field_count],
            np.linalg.inv(cluster["precision"][:field_count, :field_count]) * np.outer(scale, scale),
        )
        for cluster in model.clusters
    ]


def generate_modes(seed):
    """Return rows from three separate Gaussians, and each row's mode."""
    random = np.random.default_rng(seed)
    modes = random.choice(3, ROW_COUNT, p=[0.6, 0.3, 0.1])
    return MODE_LOCATIONS[modes] + random.normal(size=(ROW_COUNT, 3)), modes


@pytest.mark.parametrize("field_count", [1, 3, 8])
def test_gaussian_rows_have_one_cluster(field_count):
    samples = [np.random.default_rng(seed).normal(size=(ROW_COUNT, field_count)) for seed in SEEDS]
    assert np.mean([len(fit_clusters(rows)) == 1 for rows in samples]) >= 0.9


def test_each_mode_has_a_cluster_with_its_moments():
    for seed in SEEDS:
        rows, modes = generate_modes(seed)
        clusters = sorted(fit_clusters(rows), key=lambda cluster: -cluster[0])
        assert len(clusters) == 3
        for mode, (weight, location, covariance) in enumerate(clusters):
            members = rows[modes == mode]
            assert weight == pytest.approx(len(members) / ROW_COUNT, abs=0.005)
            np.testing.assert_allclose(location, members.mean(axis=0), atol=0.05)
            np.testing.assert_allclose(covariance, np.cov(members.T), atol=0.12)  # allows for trimming


def test_curve_is_a_chain_of_thin_clusters():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        inputs = random.uniform(-2, 2, ROW_COUNT)
        clusters = fit_clusters(np.column_stack([inputs, inputs**2 + 0.05 * random.normal(size=ROW_COUNT)]))
        assert len(clusters) >= 4
        for _, (input_mean, output_mean), covariance in clusters:
            assert output_mean == pytest.approx(input_mean**2 + covariance[0, 0], abs=0.05)
            assert np.linalg.eigvalsh(covariance)[0] < 0.15**2


@pytest.mark.parametrize("outlier_share", [0.01, 0.15])
def test_scattered_outliers_do_not_move_the_largest_cluster(outlier_share):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        rows = random.normal(size=(ROW_COUNT, 3))
        is_outlier = random.random(ROW_COUNT) < outlier_share
        rows[is_outlier] = random.uniform(20, 1000, (is_outlier.sum(), 3))
        weight, location, covariance = max(fit_clusters(rows), key=lambda cluster: cluster[0])
        assert weight == pytest.approx(1 - is_outlier.mean(), abs=0.01)
        np.testing.assert_allclose(location, 0, atol=0.15)
        np.testing.assert_allclose(covariance, np.eye(3), atol=0.2)


@pytest.mark.parametrize("max_cluster_count", [1, 2])
def test_max_cluster_count_is_respected(max_cluster_count, monkeypatch):
    monkeypatch.setattr(mixture_fit, "MAX_CLUSTERS", max_cluster_count)
    assert len(fit_clusters(generate_modes(seed=0)[0])) == max_cluster_count


@pytest.mark.parametrize(("run_length", "cluster_count"), [(1, 1), (100, 2)], ids=["quantization", "modes"])
def test_sharp_levels_are_clusters_only_if_they_last(run_length, cluster_count):
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        is_high = np.arange(ROW_COUNT // run_length) % 3 == 0
        rows = random.normal(size=(ROW_COUNT, 2))
        rows[:, 0] = 31 + random.permutation(is_high).repeat(run_length) + 0.001 * rows[:, 0]
        assert len(fit_clusters(rows)) == cluster_count


def test_correlated_fields_share_a_block():
    random = np.random.default_rng(0)
    groups = random.permutation(np.arange(24) % 3)
    rows = random.normal(size=(ROW_COUNT, 3))[:, groups] + 0.5 * random.normal(size=(ROW_COUNT, 24))
    blocks = fit_model(rows).blocks
    groups_by_block = [set(groups[block["field_indices"][: block["field_count"]]]) for block in blocks]
    assert [len(block_groups) for block_groups in groups_by_block] == [1, 1, 1]


def generate_degenerate_rows(random):
    """Return few or many rows whose fields may be constant, discrete, repeated, extreme or sparse."""
    rows = random.normal(size=(random.choice([1, 2, 5, 17, 60, 700]), random.choice([1, 2, 8, 9, 30])))
    for column in rows.T:
        variants = [column, 0 * column, column.round(), rows[:, 0], np.where(column > 1.5, 1e100, column)]
        column[:] = variants[random.integers(len(variants))]
    rows[random.random(rows.shape) < random.choice([0, 0.05, 0.9])] = np.nan
    return rows


def test_degenerate_rows_give_each_field_one_block_with_finite_clusters():
    random = np.random.default_rng(0)
    for _ in range(400):
        rows = generate_degenerate_rows(random)
        model = fit_model(rows)
        is_modelled = get_member(model.model_fields, "inverse_scale", rows.shape[1]) > 0
        fields = [field for block in model.blocks for field in block["field_indices"][: block["field_count"]]]
        assert sorted(fields) == np.flatnonzero(is_modelled).tolist()
        assert (model.blocks["cluster_count"] > 0).all()
        for records in (model.clusters, model.model_fields):
            assert all(np.isfinite(records[name]).all() for name in records.dtype.names)
        assert np.isfinite(np.linalg.cholesky(model.clusters["precision"])).all()
