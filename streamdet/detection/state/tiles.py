"""Allocates arrays of tiles, and converts their members to and from arrays indexed by field."""

import ctypes
import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from streamdet.detection.state.layout import Records
from streamdet.numerics.array_types import Int64Array
from streamdet.numerics.simd import LANES

CACHE_LINE_BYTES = 64


def count_tiles(field_count: int) -> int:
    return -(-field_count // LANES)


@cache
def get_empty_array(dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return an array without items. All streams share it, since even an empty array takes 100 bytes."""
    return np.zeros(shape, dtype)


def _allocate_bytes(size: int) -> tuple[bytearray, int]:
    """Return a zeroed buffer, and the offset in it of `size` bytes that start on a cache line."""
    buffer = bytearray(size + CACHE_LINE_BYTES)
    return buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer)) % CACHE_LINE_BYTES


def allocate_records(dtype: np.dtype[Any], *shape: int, **initial_values: float) -> Records:
    """Return records that start on a cache line, zeroed except for the members in `initial_values`."""
    records = np.ndarray(shape, dtype, *_allocate_bytes(math.prod(shape) * dtype.itemsize))
    for name, value in initial_values.items():
        records[name] = value
    return records


def create_array(dtype: np.dtype[Any], shape: tuple[int, ...], data: bytes) -> NDArray[Any]:
    """Return an array with a copy of `data`. An array of records starts on a cache line."""
    if not data:
        return get_empty_array(dtype, shape)
    if not dtype.names:
        return np.ndarray(shape, dtype, data).copy()
    buffer, offset = _allocate_bytes(len(data))
    memoryview(buffer)[offset : offset + len(data)] = data
    return np.ndarray(shape, dtype, buffer, offset)


def copy_records(records: Records) -> Records:
    """Return an aligned copy, many times as fast as numpy copies a structured array."""
    return create_array(records.dtype, records.shape, records.tobytes())


def _view_by_tile(tiles: Records, name: str) -> NDArray[Any]:
    """Return a view of the member `name` whose last two axes are the tile and the lane."""
    member: NDArray[Any] = tiles[name]
    for axis in range(tiles.ndim - 1, member.ndim - 2):  # np.moveaxis takes longer than copying the member
        member = member.swapaxes(axis, axis + 1)
    return member


def get_member(tiles: Records, name: str, field_count: int) -> NDArray[Any]:
    """Return a copy of the member `name`, with the field as its last axis."""
    by_tile = _view_by_tile(tiles, name)
    width = tiles.shape[-1] * LANES
    return by_tile.copy().reshape(*by_tile.shape[:-2], width)[..., :field_count]


def get_value(tiles: Records, name: str, field: int, *leading_indices: int) -> float:
    """Return `get_member(tiles, name, ...)[*leading_indices, field]`."""
    value: float = tiles[name].item(field // LANES, *leading_indices, field % LANES)
    return value


def set_member(tiles: Records, name: str, values: ArrayLike) -> None:
    """Write `values`, whose last axis is the field, to the member `name` of the first fields."""
    member = get_member(tiles, name, tiles.shape[-1] * LANES)
    member[..., : np.shape(values)[-1]] = values
    by_tile = _view_by_tile(tiles, name)
    by_tile[...] = member.reshape(by_tile.shape)


def copy_fields(source: Records, field_indices: Int64Array, target: Records) -> None:
    """Copy the fields `field_indices` of `source` to the first fields of `target`."""
    for name in source.dtype.names:
        set_member(target, name, get_member(source, name, source.shape[-1] * LANES)[..., field_indices])
