import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdet.numerics import simd
from streamdet.numerics.jit import jit


@jit()
def apply_simd_operations(matrix, float32_buffer, output):
    left = simd.load(matrix, (0, 1))
    right = simd.load_partial(matrix, (1, 6))
    simd.store(float32_buffer, (0,), simd.multiply_add(left, right, 3.0) / (1.0 + abs(right)))
    difference = left - simd.load(float32_buffer, (0,))
    simd.store(output, (0, 0), simd.where(left < right, simd.sqrt(abs(left)), simd.splat(2.0) * right))
    simd.store(output, (1, 0), simd.minimum(simd.maximum(difference, -0.5), right))
    simd.store(output, (2, 0), 1.0 * (left <= 0.0) + 2.0 * (left > right) + 4.0 * (right == 0.0))
    return simd.reduce_sum(left), simd.reduce_max(right)


def test_compiled_operations_match_their_python_implementations():
    matrix = np.random.default_rng(0).normal(size=(2, 11))
    actual_output = np.zeros((3, 8))
    expected_output = np.zeros((3, 8))
    actual = apply_simd_operations(matrix, np.zeros(8, np.float32), actual_output)
    expected = apply_simd_operations.py_func(matrix, np.zeros(8, np.float32), expected_output)
    assert actual == pytest.approx(expected)
    np.testing.assert_allclose(actual_output, expected_output)


@jit()
def apply_mask_operations(singles, indices, output):
    values = simd.load(singles, (0,))
    gathered = simd.gather(singles, indices)
    is_selected = (values >= gathered) & ~(values > 1) | (gathered < -1)
    simd.store(output, (0, 0), simd.where(is_selected, -values / 3, gathered + is_selected))
    simd.store(output, (1, 0), simd.widen(values) / 3 - simd.narrow(simd.widen(values) / 3))
    simd.store_partial(output, (2, 5), values)
    simd.scatter(output[3], np.array([7, 6, 5, 4, 3, 7, 7, 7]), values)
    return simd.is_any(is_selected), simd.is_any(values > 100), simd.reduce_sum(is_selected)


def test_float32_and_mask_operations_match_their_python_implementations():
    generator = np.random.default_rng(0)
    singles = generator.normal(size=20).astype(np.float32)
    indices = generator.integers(20, size=8)
    actual_output, expected_output = np.zeros((2, 4, 8))
    actual = apply_mask_operations(singles, indices, actual_output)
    assert actual == apply_mask_operations.py_func(singles, indices, expected_output)
    np.testing.assert_array_equal(actual_output, expected_output)


@jit()
def apply_log_in_place(values):
    simd.store(values, (0,), simd.log(simd.load(values, (0,))))


@given(st.lists(st.floats(1e-300, 1e300) | st.floats(0.5, 2), min_size=8, max_size=8))
def test_log_matches_numpy(values):
    actual = np.array(values)
    apply_log_in_place(actual)
    np.testing.assert_allclose(actual, np.log(values), rtol=1e-14, atol=1e-12)
