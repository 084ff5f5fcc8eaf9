"""An insertion sort of eight sequences at once, one in each SIMD lane."""

from streamdet.numerics.array_types import Float64Array
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, Vector, load, maximum, minimum, store


@jit(allocates=False, inline=True)
def insert_sorted(ordered: Float64Array, count: int, values: Vector) -> Vector:
    """Insert `values` among the first `count` vectors of `ordered`, and return the displaced maxima."""
    for rank in range(count):
        others = load(ordered, (rank * LANES,))
        store(ordered, (rank * LANES,), minimum(others, values))
        values = maximum(others, values)
    return values
