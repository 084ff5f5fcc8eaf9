"""Views of raw addresses, which let one kernel call access the state of many streams.

The views can be created only in kernels. They count no references, so the caller
must keep the memory allocated.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike

ARRAY_REFERENCE = np.dtype([("address", np.int64), ("shape", np.int64, (2,))])


def _emit_array(context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any]) -> Any:
    array = context.make_array(array_type)(context, builder)
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(array.data.type.pointee))
    strides = [item_size]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    data = builder.inttoptr(address, array.data.type)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()


@intrinsic  # type: ignore[untyped-decorator]
def create_array_view(_typing_context: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """Return a C-contiguous view of `address`, like `numba.carray`."""
    array_type = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _emit_array(
            context, builder, array_type, arguments[0], cgutils.unpack_tuple(builder, arguments[1])
        )

    return array_type(types.int64, types.UniTuple(types.intp, len(shape)), dtype), emit


class _RecordType(types.Record):  # type: ignore[misc]
    def __repr__(self) -> str:
        """numba formats a kernel's argument types in every pass, which is slow for a large record."""
        return str(self.name)


register_model(_RecordType)(models.RecordModel)


def define_record_view(dtype: np.dtype[Any]) -> Callable[[int], Any]:
    """Return a function from an address to the record of type `dtype` that is stored there."""
    plain_type = numba.from_dtype(dtype)
    members = [(name, member._asdict()) for name, member in plain_type.fields.items()]
    record_type = _RecordType(members, plain_type.size, plain_type.aligned)

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(record_type))

    view: Callable[[int], Any] = intrinsic(lambda _context, address: (record_type(types.int64), emit))
    return view


def define_array_view(
    reference_offset: int, dtype: DTypeLike, inner_shape: tuple[int, ...] | None
) -> Callable[[Any], Any]:
    """Return a function from a record to the C-contiguous array that its ARRAY_REFERENCE refers to.

    Args:
        reference_offset: Of the ARRAY_REFERENCE within the record, in bytes.
        dtype: Of the array's items.
        inner_shape: The extents between the first and the last axis; None for a one-dimensional array.
    """
    dimension_count = 1 if inner_shape is None else 2 + len(inner_shape)
    array_type = types.Array(numba.from_dtype(np.dtype(dtype)), dimension_count, "C")

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word_type = context.get_value_type(types.int64)
        address, *shape = (
            builder.load(cgutils.get_record_member(builder, arguments[0], offset, word_type))
            for offset in range(reference_offset, reference_offset + 8 * (min(dimension_count, 2) + 1), 8)
        )
        shape[1:1] = map(word_type, inner_shape or ())
        return _emit_array(context, builder, array_type, address, shape)

    view: Callable[[Any], Any] = intrinsic(lambda _context, record: (array_type(record), emit))
    return view
