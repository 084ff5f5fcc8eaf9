import numpy as np
import pytest

from streamdet.numerics import linalg

pytestmark = pytest.mark.parametrize("field_count", [1, 3, 8, 9, 21])


def generate_padded_block(row_count, field_count):
    block = linalg.allocate_aligned_matrix(row_count + 4, linalg.round_up_to_lanes(field_count))
    block[:row_count, :field_count] = np.random.default_rng(field_count).normal(size=(row_count, field_count))
    return block


def test_outer_products_match_numpy(field_count):
    block = generate_padded_block(37, field_count)
    scatter = np.ones((block.shape[1], block.shape[1]))
    linalg.add_outer_products(block, row_count=30, field_count=field_count, weight=-1.0, scatter=scatter)
    np.testing.assert_allclose(np.triu(scatter), np.triu(1 - block[:30].T @ block[:30]), atol=1e-12)


def test_cholesky_factor_inverse_and_norms_match_numpy(field_count):
    row_count = 61
    block = generate_padded_block(row_count, field_count)
    rows = block[:row_count, :field_count]
    covariance = rows.T @ rows

    factor = block.T @ block
    log_determinant, rank = linalg.compute_cholesky(factor, field_count, np.zeros(field_count))
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])
    assert rank == field_count
    np.testing.assert_allclose(
        factor[:field_count, :field_count], np.linalg.cholesky(covariance).T, atol=1e-12
    )

    whitener = np.zeros_like(factor)
    norms = np.zeros(linalg.round_up_to_lanes(row_count))
    linalg.invert_factor(factor, field_count, whitener)
    linalg.compute_whitened_norms(block, row_count, field_count, whitener, norms)
    np.testing.assert_allclose(norms[:row_count], np.diag(rows @ np.linalg.inv(covariance) @ rows.T))
