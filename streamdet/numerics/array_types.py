"""Type aliases for kernel arguments, and cache-line-aligned allocation."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Int64Array = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
UInt8Array = NDArray[np.uint8]

_ITEMS_PER_CACHE_LINE = 8
_read_pointer = ctypes.c_ssize_t.from_address


def get_address(array: NDArray[Any]) -> int:
    """Return `array.ctypes.data`, without the Python object that it creates.

    In numpy's binary interface, the data pointer follows the object header.
    """
    return _read_pointer(id(array) + object.__basicsize__).value


def allocate_aligned(
    shape: tuple[int, ...], allocator: Callable[[int], Float64Array] = np.zeros
) -> Float64Array:
    """Allocate an array that starts on a cache line; a vector load across two lines costs twice as much."""
    size = math.prod(shape)
    buffer = allocator(size + _ITEMS_PER_CACHE_LINE)
    offset = -(get_address(buffer) // buffer.itemsize) % _ITEMS_PER_CACHE_LINE
    return buffer[offset : offset + size].reshape(shape)
