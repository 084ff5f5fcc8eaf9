"""SIMD vectors of eight float64, float32 or boolean lanes, usable as values inside kernels.

Rows have few fields, and LLVM's auto-vectorizer leaves such short loops scalar. These types make the vector
loop explicit, and LLVM maps it to the registers of the host processor. The Python body of each function is
its reference implementation; in a kernel, the instructions from `simd_lowering` replace it.

`+ - * /` and `abs` are elementwise, and a scalar operand is broadcast. The result is float32 only if every
vector of numbers among the operands is. `<`, `<=`, `>`, `>=` and `==` return a mask, which has `&`, `|` and
`~`, and is 1 or 0 in arithmetic. An index is a tuple that addresses the first of eight consecutive elements
of a C-contiguous array; bounds are not checked.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdet.numerics import simd_lowering as lowering
from streamdet.numerics.simd_lowering import LANES, lowered_by

__all__ = ["LANES"]

Vector = NDArray[Any]
Mask = NDArray[np.bool_]
Index = tuple[int, ...]

LANE_INDICES = np.arange(LANES, dtype=np.float64)


def _slice_lanes(array: NDArray[Any], index: Index) -> NDArray[Any]:
    return np.asarray(array[index[:-1]][index[-1] : index[-1] + LANES])


@lowered_by(lowering.emit_identity)
def splat(value: float) -> Vector:
    """Broadcast `value` to every lane."""
    return np.full(LANES, value)


@lowered_by(lowering.emit_identity, returns="float32")
def narrow(values: Vector | float) -> Vector:
    """Round to float32."""
    return np.full(LANES, values, np.float32)


@lowered_by(lowering.emit_identity, returns="float64")
def widen(values: Vector) -> Vector:
    return values.astype(np.float64)


@lowered_by(lowering.emit_load, returns="element")
def load(array: NDArray[Any], index: Index) -> Vector:
    """Load eight elements of a float64 or float32 array."""
    return _slice_lanes(array, index).copy()


@lowered_by(lowering.emit_masked_load, returns="element")
def load_partial(array: NDArray[Any], index: Index) -> Vector:
    """Like `load`, with zero in the lanes past the end of the row."""
    values = _slice_lanes(array, index)
    return np.pad(values, (0, LANES - len(values)))


@lowered_by(lowering.emit_gather, returns="element")
def gather(array: NDArray[Any], indices: NDArray[np.integer]) -> Vector:
    """Load the elements of a one-dimensional array at eight indices, which are not negative."""
    return np.asarray(array[indices])


@lowered_by(lowering.emit_store, returns="none")
def store(array: NDArray[Any], index: Index, values: Vector | float) -> None:
    """Store eight elements in a float64 or float32 array."""
    _slice_lanes(array, index)[:] = values


@lowered_by(lowering.emit_masked_store, returns="none")
def store_partial(array: NDArray[Any], index: Index, values: Vector) -> None:
    """Like `store`, without the lanes past the end of the row."""
    lanes = _slice_lanes(array, index)
    lanes[:] = values[: len(lanes)]


@lowered_by(lowering.emit_scatter, returns="none")
def scatter(array: NDArray[Any], indices: NDArray[np.integer], values: Vector) -> None:
    """Store the lanes at their `indices` of a one-dimensional array. A repeated index gets its first lane."""
    array[indices[::-1]] = values[::-1]


@lowered_by(lowering.emit_prefetch, returns="none")
def prefetch(array: NDArray[Any], index: Index) -> None:
    """Begin to load the cache line of an element. It has no other effect, even outside the array."""


@lowered_by(lowering.emit_multiply_add)
def multiply_add(addend: Vector | float, left: Vector | float, right: Vector | float) -> Vector:
    """Return `addend + left * right`, as a fused instruction if the processor has one."""
    return np.asarray(addend + left * right)


@lowered_by(lowering.emit_select, mask_count=1)
def where(condition: Mask | Vector, if_true: Vector | float, if_false: Vector | float) -> Vector:
    return np.where(condition, if_true, if_false)


@lowered_by(lowering.emit_any, returns="boolean", mask_count=1)
def is_any(mask: Mask) -> bool:
    return bool(mask.any())


@lowered_by(lowering.emit_sqrt)
def sqrt(values: Vector) -> Vector:
    return np.asarray(np.sqrt(values))


@lowered_by(lowering.emit_log)
def log(values: Vector) -> Vector:
    """Return the natural logarithm of positive, finite float64 `values`, to within 1e-12."""
    return np.asarray(np.log(values))


@lowered_by(lowering.emit_maximum)
def maximum(values: Vector, bound: Vector | float) -> Vector:
    """Return the elementwise maximum. NaN in `values` propagates; NaN in `bound` is ignored."""
    return np.where(values < bound, bound, values)


@lowered_by(lowering.emit_minimum)
def minimum(values: Vector, bound: Vector | float) -> Vector:
    """Return the elementwise minimum. NaN in `values` propagates; NaN in `bound` is ignored."""
    return np.where(values > bound, bound, values)


@lowered_by(lowering.emit_reduce_sum, returns="scalar")
def reduce_sum(values: Vector) -> float:
    return float(values.sum())


@lowered_by(lowering.emit_reduce_max, returns="scalar")
def reduce_max(values: Vector) -> float:
    return float(values.max())
