"""The memory that a windowed stream takes, for `limits.memory_mb`."""

import math
from functools import cache
from operator import attrgetter

from streamdet.config.detector import DetectorSettings
from streamdet.detection.state import layout
from streamdet.detection.state.recent_rows import get_min_recent_row_count
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.tiles import count_tiles

# Measured: Python objects, the drift reference, and the daemon's score history.
OVERHEAD_BYTES_PER_STREAM = 13_000
OVERHEAD_BYTES_PER_TILE = 1500

_TILE_TYPES = (layout.FEATURE_TILE, layout.CAUSE_TILE, layout.CHANNEL_TILE, layout.MODEL_TILE)
_TILE_BYTES = sum(dtype.itemsize for dtype in _TILE_TYPES)
_PERIOD_BYTES_PER_FIELD = 4 * layout.PERIOD_COUNT * math.prod(layout.PERIOD_SHAPE)
_get_growing_arrays = attrgetter(
    *("window_values", "window_offsets", "window_rows", "recent_values", "recent_rows"),
    *("blocks", "clusters", "allowances", "season_today", "season_profile"),
)


@cache
def _estimate_growing_bytes(field_count: int, window_size: int) -> int:
    window_bytes = 4 * window_size * (field_count + 1)
    recent_bytes = 8 * get_min_recent_row_count(field_count) * (field_count + 1)
    model_bytes = count_tiles(field_count) * (layout.BLOCK.itemsize + layout.CLUSTER.itemsize)
    return window_bytes + recent_bytes + model_bytes


def estimate_bytes(field_count: int, settings: DetectorSettings) -> int:
    """Return the size of a settled stream with one cluster to a block, and no seasonal history."""
    dense_bytes = 24 * field_count**2 if settings.method == "classic" else 0
    return (
        OVERHEAD_BYTES_PER_STREAM
        + count_tiles(field_count) * (_TILE_BYTES + OVERHEAD_BYTES_PER_TILE)
        + field_count * _PERIOD_BYTES_PER_FIELD
        + _estimate_growing_bytes(field_count, settings.get_window_size())
        + dense_bytes
    )


def count_bytes(state: StreamState, settings: DetectorSettings) -> int:
    """Return `estimate_bytes`, plus what the arrays of `state` take beyond their part of it."""
    size = sum([array.nbytes for array in _get_growing_arrays(state)])
    excess = size - _estimate_growing_bytes(state.field_count, settings.get_window_size())
    return estimate_bytes(state.field_count, settings) + max(excess, 0)
