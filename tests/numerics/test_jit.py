import numba
import pytest

from streamdet.numerics.jit import jit


@jit(allocates=False, python_callable=False)
def double(value):
    return value + value


@jit(allocates=False)
def double_both(integer, real):
    return double(integer), double(real)


def test_inner_kernel_is_compiled_for_each_signature():
    assert double_both(2**60 + 1, 0.25) == (2**61 + 2, 0.5)


@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="kernels are plain functions")
def test_call_of_inner_kernel_from_python_is_an_error():
    with pytest.raises(TypeError, match="only a kernel may call it"):
        double(1.5)
