"""A kernel's access to a stream's arrays.

One kernel call scores many streams, so it receives each stream as the address of its STREAM record, which
holds the addresses of its arrays. A typed list of arrays would cost more per stream than scoring a row does.
This is the only file that handles addresses.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdet.detection.state import layout
from streamdet.detection.state.layout import Record
from streamdet.numerics.addresses import define_array_view, define_record_view
from streamdet.numerics.array_types import get_address
from streamdet.numerics.jit import jit

_ARRAY_REFERENCE = struct.Struct("3q")  # numpy takes ten times as long to write one
_REFERENCE_OFFSETS = {
    name: layout.STREAM_OFFSETS["arrays"] + index * _ARRAY_REFERENCE.size
    for index, name in enumerate(layout.ARRAY_NAMES)
}


def bind_array(stream: Record, name: str, array: NDArray[Any]) -> None:
    """Point the STREAM record `stream` at `array`, which must stay alive and C-contiguous."""
    shape = array.shape
    _ARRAY_REFERENCE.pack_into(stream, _REFERENCE_OFFSETS[name], get_address(array), shape[0], shape[-1])


def _define_view(
    name: str, dtype: DTypeLike, inner_shape: tuple[int, ...] | None = None
) -> Callable[[Record], Any]:
    return define_array_view(_REFERENCE_OFFSETS[name], dtype, inner_shape)


get_stream = define_record_view(layout.STREAM)
get_workspace = define_record_view(layout.WORKSPACE)

get_rules = _define_view("rules", layout.RULE_TILE)
get_features = _define_view("features", layout.FEATURE_TILE)
get_causes = _define_view("causes", layout.CAUSE_TILE)
get_channels = _define_view("channels", layout.CHANNEL_TILE)
get_periods = _define_view("periods", np.float32, inner_shape=layout.PERIOD_SHAPE)
get_window_values = _define_view("window_values", np.float64, inner_shape=())
get_window_offsets = _define_view("window_offsets", np.float32, inner_shape=())
get_window_origin = _define_view("window_origin", np.float64)
get_window_rows = _define_view("window_rows", np.int32)
get_spilled_features = _define_view("spilled_features", np.float64)
get_recent_values = _define_view("recent_values", np.float64, inner_shape=())
get_recent_rows = _define_view("recent_rows", np.int64)
get_model_fields = _define_view("model_fields", layout.MODEL_TILE)
get_blocks = _define_view("blocks", layout.BLOCK)
get_clusters = _define_view("clusters", layout.CLUSTER)
get_season_profile = _define_view("season_profile", np.float32, inner_shape=(2,))
get_dense_model = _define_view("dense_model", np.float64, inner_shape=())
get_dense_scratch = _define_view("dense_scratch", np.float64, inner_shape=())
get_season_origin = _define_view("season_origin", np.float64)
get_season_today = _define_view("season_today", np.float32, inner_shape=(2,))
get_patterns = _define_view("patterns", layout.PATTERN)
get_allowances = _define_view("allowances", layout.ALLOWANCE_TILE, inner_shape=())


@jit(allocates=False, inline=True)
def get_tile_count(stream: Record) -> int:
    return len(get_features(stream))
