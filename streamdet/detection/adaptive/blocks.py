"""Partitions fields into blocks of at most LANES correlated ones.

Blocks are modelled as independent, so a row costs time in proportion to its fields, whether or not they are
present, and a block's clusters need not multiply with the modes of unrelated fields.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.state.layout import Records
from streamdet.numerics.array_types import BoolArray, Float64Array, Int64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES

NEIGHBOUR_COUNT = 4  # Each field offers links to this many of its most correlated fields.
CORRELATION_ROW_COUNT = 512
CORRELATION_CLIP = 4.0
# Products of integer vectors of this norm are exact in float32, whatever the BLAS build and thread count.
SAMPLE_NORM = 4000.0
MIN_COMPLETE_SHARE = 0.3  # of the values of a block's best-filled field
MIN_COMPLETE_ROWS_PER_FIELD = 5


def partition_fields(columns: Float64Array, scalings: Records) -> tuple[list[list[int]], list[list[int]]]:
    """Return the modelled fields of each block of related fields, and of each block of independent ones.

    The arguments are from `standardize_features`. Enough rows have all fields of a related block to fit it
    on. If many fields are too sparse to share a block with any other, they are packed into independent ones.
    """
    related = scalings["is_modelled"].nonzero()[0]
    if not len(related):
        return [], []
    is_dense = scalings["value_count"][related].min() == columns.shape[1]
    is_present = None if is_dense else ~np.isnan(columns)
    if len(related) <= LANES and _has_complete_rows(is_present, related.tolist()):
        return [related.tolist()], []
    independent: list[int] = []
    if is_present is not None:
        is_isolated = _find_isolated_fields(is_present[related])
        if np.count_nonzero(is_isolated) > LANES:
            independent = related[is_isolated].tolist()
            related = related[~is_isolated]
    return (
        _group_by_correlation(columns, related, is_present) if len(related) else [],
        [independent[start : start + LANES] for start in range(0, len(independent), LANES)],
    )


def _find_isolated_fields(is_present: BoolArray) -> BoolArray:
    """Return the mask of the fields that are present together with no other in most of their rows."""
    presence = is_present.astype(np.float32)
    joint_counts = presence @ presence.T
    counts = joint_counts.diagonal().copy()
    np.fill_diagonal(joint_counts, 0)
    return np.asarray((joint_counts <= np.maximum.outer(counts, counts) / 2).all(axis=1))


def _group_by_correlation(
    columns: Float64Array, fields: Int64Array, is_present: BoolArray | None
) -> list[list[int]]:
    def can_merge(first: list[int], second: list[int]) -> bool:
        return len(first) + len(second) <= LANES and _has_complete_rows(is_present, first + second)

    # Single linkage, with a limit on the size.
    groups = {field: [field] for field in fields.tolist()}
    for first, second in _list_links(columns, fields):
        if groups[first] is not groups[second] and can_merge(groups[first], groups[second]):
            merged = groups[first] + groups[second]
            for field in merged:
                groups[field] = merged

    # Small groups share a block, since a block costs the same whatever its size.
    blocks_by_size: list[list[list[int]]] = [[] for _ in range(LANES + 1)]
    for group in sorted({group[0]: group for group in groups.values()}.values(), key=len, reverse=True):
        block = group
        for blocks in blocks_by_size[LANES - len(group) :: -1]:
            if blocks and can_merge(blocks[-1], group):
                block = blocks.pop() + group
                break
        blocks_by_size[len(block)].append(block)
    return [sorted(block) for blocks in reversed(blocks_by_size) for block in blocks]


def _has_complete_rows(is_present: BoolArray | None, fields: list[int]) -> bool:
    """`is_present` is [field, row], or None if no value is missing."""
    if is_present is None:
        return True
    complete_count = np.count_nonzero(is_present[fields].all(axis=0))
    max_count = np.count_nonzero(is_present[fields], axis=1).max()
    required_count = max(MIN_COMPLETE_SHARE * max_count, MIN_COMPLETE_ROWS_PER_FIELD * len(fields))
    return bool(complete_count >= min(required_count, max_count))


@jit(allocates=False)
def _write_normalized_sample(
    columns: Float64Array, fields: Int64Array, stride: int, sample: NDArray[np.float32]
) -> None:
    """Write every `stride`-th value of `fields`: clipped, centered, scaled to SAMPLE_NORM and rounded."""
    size = sample.shape[1]
    for index in range(len(fields)):
        total = 0.0
        square_total = 0.0
        for row in range(size):
            value = columns[fields[index], row * stride]
            value = min(max(value, -CORRELATION_CLIP), CORRELATION_CLIP) if value == value else 0.0
            sample[index, row] = value
            total += value
            square_total += value * value
        mean = total / size
        scale = SAMPLE_NORM / math.sqrt(max(square_total - total * mean, 1e-6))
        for row in range(size):
            sample[index, row] = np.rint((sample[index, row] - mean) * scale)


@jit(allocates=False, nogil=False)
def _select_neighbours(
    products: NDArray[np.float32], neighbours: Int64Array, strengths: Float64Array
) -> None:
    """Write each row's largest absolute `products` off the diagonal, and their columns. `strengths` is -1."""
    for row in range(len(products)):
        for column in range(len(products)):
            strength = abs(products[row, column])
            rank = neighbours.shape[1] - 1
            if strength > strengths[row, rank] and column != row:
                while rank > 0 and strength > strengths[row, rank - 1]:
                    strengths[row, rank] = strengths[row, rank - 1]
                    neighbours[row, rank] = neighbours[row, rank - 1]
                    rank -= 1
                strengths[row, rank] = strength
                neighbours[row, rank] = column


def _list_links(columns: Float64Array, fields: Int64Array) -> Iterator[tuple[int, int]]:
    """Return pairs of `fields`, the most strongly correlated first."""
    neighbour_count = min(NEIGHBOUR_COUNT, len(fields) - 1)
    if neighbour_count == 0:
        return iter(())
    stride = -(-columns.shape[1] // CORRELATION_ROW_COUNT)
    sample = np.empty((len(fields), -(-columns.shape[1] // stride)), np.float32)
    _write_normalized_sample(columns, fields, stride, sample)
    neighbours = np.empty((len(fields), neighbour_count), np.int64)
    strengths = np.full(neighbours.shape, -1.0)
    _select_neighbours(sample @ sample.T, neighbours, strengths)
    order = (-strengths.ravel()).argsort(kind="stable")
    return zip(
        fields[order // neighbour_count].tolist(), fields[neighbours.take(order)].tolist(), strict=True
    )
