"""The arrays of one stream, as Python owns them."""

import ctypes
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdet.detection.clock import initialize_clock
from streamdet.detection.state import layout
from streamdet.detection.state.layout import Record, Records
from streamdet.detection.state.tiles import (
    allocate_records,
    copy_records,
    count_tiles,
    get_empty_array,
    get_member,
)
from streamdet.detection.state.views import bind_array
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.numerics.simd import LANES

MAX_VALUE = 1e100  # Larger magnitudes are clipped, so that products stay finite.
NO_ROW = -1  # in window_rows and recent_rows: the slot is empty
NO_SLOT = -1
NEVER = 2**62


def _define_structure(dtype: np.dtype[Any]) -> Any:
    """Return the ctypes equivalent of an aligned record type. Only its members can be assigned."""
    if not dtype.names:
        return np.ctypeslib.as_ctypes_type(dtype)
    members = [(name, _define_structure(dtype[name])) for name in dtype.names]
    return type("Record", (ctypes.Structure,), {"_fields_": members, "__slots__": ()})


# Its members are attributes, as in a kernel, and are faster to use than a numpy record's.
_StreamRecord = _define_structure(layout.STREAM)


class Model(NamedTuple):
    """The result of a fit. It is never modified, so states and summaries share it."""

    model_fields: Records  # MODEL_TILE [tile]
    blocks: Records  # BLOCK
    clusters: Records  # CLUSTER
    season_profile: NDArray[np.float32]  # [slot of the day or week, MEAN or SPREAD, field]; may be empty
    dense_model: Float64Array  # the classic method's precision and thresholds; else empty


def create_empty_model(field_count: int) -> Model:
    tile_count = count_tiles(field_count)
    return Model(
        model_fields=allocate_records(layout.MODEL_TILE, tile_count),
        blocks=get_empty_array(layout.BLOCK, (0,)),
        clusters=get_empty_array(layout.CLUSTER, (0,)),
        season_profile=get_empty_array(np.float32, (0, 2, field_count)),
        dense_model=get_empty_array(np.float64, (0, tile_count * LANES)),
    )


def create_channel_tiles(field_count: int) -> Records:
    return allocate_records(
        layout.CHANNEL_TILE,
        count_tiles(field_count),
        local_level=np.nan,
        last_feature=np.nan,
        last_cluster=-1,
        last_residual=np.nan,
        slow_noise=1.0,
        fast_noise=1.0,
        usual_noise=1.0,
        level_scale=1.0,
        threshold=np.inf,
        exponent=1.0,
        bucket_min=np.inf,
        bucket_max=-np.inf,
    )


def create_periods(field_count: int) -> NDArray[np.float32]:
    periods = np.zeros((layout.PERIOD_COUNT, *layout.PERIOD_SHAPE, field_count), np.float32)
    periods[:, :, layout.MEAN_MAGNITUDE] = np.nan
    return periods


@cache
def get_default_rules(tile_count: int) -> Records:
    """Return the read-only tiles that all streams without `[detector.fields]` share."""
    rules = allocate_records(
        layout.RULE_TILE, tile_count, valid_min=-np.inf, valid_max=np.inf, missing_codes=np.nan
    )
    rules.flags.writeable = False
    return rules


def _create_learnt_arrays(field_count: int, window_size: int) -> dict[str, NDArray[Any]]:
    tile_count = count_tiles(field_count)
    return create_empty_model(field_count)._asdict() | {
        "features": allocate_records(layout.FEATURE_TILE, tile_count, previous_value=np.nan),
        "causes": allocate_records(layout.CAUSE_TILE, tile_count),
        "channels": create_channel_tiles(field_count),
        "periods": create_periods(field_count),
        "window_values": np.zeros((window_size // 2, field_count)),
        "window_offsets": get_empty_array(np.float32, (0, field_count)),
        "window_origin": np.full(field_count, np.nan),
        "window_rows": np.full(window_size, NO_ROW, np.int32),
        "recent_values": np.zeros((layout.MAX_RECENT_ROW_COUNT, field_count)),
        "recent_rows": np.full(layout.MAX_RECENT_ROW_COUNT, NO_ROW),
        "season_origin": np.full(tile_count * LANES, np.nan),
    }


def _create_dense_scratch(dense_model: Float64Array) -> Float64Array:
    return np.empty_like(dense_model[:-1]) if len(dense_model) else dense_model


class StreamState:
    """Assign arrays only through `set_arrays`, which keeps the kernels' references to them valid."""

    __slots__ = ("address", "stream", *layout.ARRAY_NAMES)

    stream: Record  # STREAM
    rules: Records
    features: Records
    causes: Records
    channels: Records
    periods: NDArray[np.float32]  # [period, channel, UP or DOWN or MEAN_MAGNITUDE, field], the oldest first
    # The features that a fit learns from. Only `window_storage` knows their form.
    window_values: Float64Array  # [slot, field]; empty while `window_offsets` holds the window
    window_offsets: NDArray[np.float32]
    window_origin: Float64Array  # per field; NaN until it is modelled
    window_rows: NDArray[np.int32]
    spilled_features: Float64Array
    recent_values: Float64Array  # a ring buffer of the latest raw rows, learnt or not
    recent_rows: Int64Array
    model_fields: Records
    blocks: Records
    clusters: Records
    season_profile: NDArray[np.float32]
    dense_model: Float64Array
    dense_scratch: Float64Array
    season_origin: Float64Array  # per field; it preserves the precision of float32 offsets
    season_today: NDArray[np.float32]  # [bucket, MEAN or SPREAD, field]; empty without a seasonal history
    patterns: Records
    allowances: Records  # [pattern, tile]

    def __init__(
        self, field_count: int, window_size: int, learnt_arrays: dict[str, NDArray[Any]] | None = None
    ) -> None:
        """`learnt_arrays`, from a snapshot, replaces all of those that `_create_learnt_arrays` returns."""
        self._set_record(_StreamRecord())
        self.stream.config.field_count = field_count
        self.stream.season.bucket = -1
        self.stream.spilled_slot = NO_SLOT
        initialize_clock(self.stream.clock)
        tile_count = count_tiles(field_count)
        learnt_arrays = learnt_arrays or _create_learnt_arrays(field_count, window_size)
        self.set_arrays(
            rules=get_default_rules(tile_count),
            spilled_features=np.zeros(field_count),
            dense_scratch=_create_dense_scratch(learnt_arrays["dense_model"]),
            season_today=get_empty_array(np.float32, (0, 2, field_count)),
            patterns=get_empty_array(layout.PATTERN, (0,)),
            allowances=get_empty_array(layout.ALLOWANCE_TILE, (0, tile_count)),
            **learnt_arrays,
        )

    def _set_record(self, stream: Record) -> None:
        self.stream = stream
        self.address = ctypes.addressof(stream)

    def __getstate__(self) -> tuple[bytes, dict[str, NDArray[Any]]]:
        return bytes(self.stream), {name: getattr(self, name) for name in layout.ARRAY_NAMES}

    def __setstate__(self, state: tuple[bytes, dict[str, NDArray[Any]]]) -> None:
        """A copy's record must refer to the copies of the arrays."""
        record, arrays = state
        self._set_record(_StreamRecord.from_buffer_copy(record))
        self.set_arrays(**arrays)

    def view_record(self) -> memoryview:
        """Return the bytes of `stream`."""
        return memoryview(self.stream).cast("B")

    def set_arrays(self, **arrays: NDArray[Any]) -> None:
        for name, array in arrays.items():
            contiguous = np.ascontiguousarray(array)
            setattr(self, name, contiguous)
            bind_array(self.stream, name, contiguous)

    def set_model(self, model: Model) -> None:
        self.set_arrays(**model._asdict(), dense_scratch=_create_dense_scratch(model.dense_model))

    def set_window(self, slots: NDArray[Any]) -> None:
        """Make `slots` the window's offsets if it is float32, and its values if it is float64."""
        is_offsets = slots.dtype == np.float32
        no_slots = get_empty_array(np.float64 if is_offsets else np.float32, (0, self.field_count))
        self.set_arrays(
            window_values=no_slots if is_offsets else slots, window_offsets=slots if is_offsets else no_slots
        )

    @property
    def field_count(self) -> int:
        return len(self.window_origin)

    @property
    def window_size(self) -> int:
        return len(self.window_rows)

    @property
    def row_count(self) -> int:
        return int(self.stream.row_count)

    @property
    def has_model(self) -> bool:
        return bool(len(self.blocks) or len(self.dense_model))

    @property
    def model(self) -> Model:
        return Model(self.model_fields, self.blocks, self.clusters, self.season_profile, self.dense_model)

    def get_member(self, tiles: Records, name: str) -> NDArray[Any]:
        return get_member(tiles, name, self.field_count)

    def create_preview(self) -> Self:
        """Return a state that scores rows as this one would, without learning or any effect on this one."""
        preview = object.__new__(type(self))
        for name in layout.ARRAY_NAMES:
            setattr(preview, name, getattr(self, name))
        preview._set_record(_StreamRecord.from_buffer_copy(self.stream))
        preview.set_arrays(features=copy_records(self.features), channels=copy_records(self.channels))
        if len(self.patterns):
            preview.set_arrays(patterns=self.patterns.copy())
        if len(self.dense_scratch):
            preview.set_arrays(dense_scratch=np.empty_like(self.dense_scratch))
        config = preview.stream.config
        config.is_preview = True
        config.is_learning = False
        config.is_silenced = True
        preview.stream.is_paused = False
        preview.stream.stop_row = NEVER
        return preview
