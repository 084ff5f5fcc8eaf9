"""Checks every size and index of a restored stream that a kernel uses, since kernels check no bounds."""

from streamdet.detection.cause_columns import CHANNEL_COUNT
from streamdet.detection.incident_state import LASTED, OPEN
from streamdet.detection.state import views
from streamdet.detection.state.layout import DOWN, PERIOD_COUNT, UP, Record, Records
from streamdet.detection.state.stream_state import NEVER, NO_ROW, Model, StreamState
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES, is_any, load

MAX_COUNT = NEVER // 2
MAX_DAY = 2**31
MAX_WEIGHT = 1e300


@jit(allocates=False, python_callable=False)
def _validate_scalars(stream: Record) -> None:
    incident = stream.incident
    counts = (
        stream.row_count,
        stream.flag_count,
        stream.learnt_count,
        stream.offered_count,
        incident.flag_count,
        stream.window_base_row,
        incident.first_row,
        incident.last_row,
    )
    for count in counts:
        if not 0 <= count < MAX_COUNT:
            raise ValueError("a row count or a row number of the stream or its incident is out of range")
    if not 0 <= stream.event <= LASTED:
        raise ValueError("event is out of range")
    if not 0 <= incident.phase <= OPEN:
        raise ValueError("incident.phase is out of range")
    if not 0 <= stream.calibration.period_count < PERIOD_COUNT:
        raise ValueError("calibration.period_count is out of range")
    if not 0 <= stream.calibration.period_length < NEVER // 16:
        raise ValueError("calibration.period_length is out of range")
    if not -MAX_DAY <= stream.season.day < MAX_DAY:
        raise ValueError("season.day is out of range")
    if not 0 <= stream.leading_field < stream.config.field_count:
        raise ValueError("leading_field is out of range")
    if not 0 <= stream.next_recent_slot < len(views.get_recent_rows(stream)):
        raise ValueError("next_recent_slot is out of range")


@jit(allocates=False, nogil=False)
def _validate_stream(address: int) -> None:
    stream = views.get_stream(address)
    _validate_scalars(stream)
    for row in views.get_window_rows(stream):
        if row < NO_ROW:
            raise ValueError("a row number of the window is negative")
    for tile in views.get_causes(stream):
        channel = load(tile.channel, (0,))
        row = load(tile.row, (0,))
        weight = load(tile.weight, (0,))
        is_valid = (channel >= 0) & (channel < CHANNEL_COUNT) & (row >= 0) & (row <= NEVER)
        if is_any(~(is_valid & (weight >= 0) & (weight <= MAX_WEIGHT))):
            raise ValueError("a cause's channel, row or weight is out of range")
    for tile in views.get_channels(stream):
        for channel_index in range(CHANNEL_COUNT):
            for direction in (UP, DOWN):
                if is_any(~(load(tile.threshold, (channel_index, direction, 0)) > 0)):
                    raise ValueError("a threshold is not positive")


@jit(allocates=False, nogil=False)
def _validate_blocks(
    model_fields: Records, blocks: Records, field_count: int, cluster_count: int, is_classic: bool
) -> None:
    for block in blocks:
        for lane in range(LANES):
            if not 0 <= block.field_indices[lane] < field_count:
                raise ValueError("a block's field is out of range")
            if lane >= block.field_count and block.field_indices[lane] != block.field_indices[0]:
                raise ValueError("an unused lane of a block does not repeat its first field")
        if not 1 <= block.field_count <= LANES:
            raise ValueError("a block's field_count is out of range")
        if not (block.first_cluster >= 0 and 0 < block.cluster_count <= cluster_count - block.first_cluster):
            raise ValueError("a block's clusters are out of range")
    for field in range(len(model_fields) * LANES):
        tile = model_fields[field // LANES]
        if tile.inverse_scale[field % LANES] != 0:
            if field >= field_count:
                raise ValueError("an unused lane of the model has a scale")
            if not (is_classic or 0 <= tile.block_index[field % LANES] <= len(blocks) - 1):
                raise ValueError("a field's block_index is out of range")


def validate_model(model: Model, field_count: int, bucket_count: int = 0) -> None:
    """Raise ValueError unless kernels can use `model` with a day of `bucket_count` seasonal buckets."""
    if len(model.season_profile) not in (0, bucket_count, 7 * bucket_count):
        raise ValueError(f"{len(model.season_profile)} seasonal slots do not fit a day of {bucket_count}")
    if len(model.dense_model) not in (0, model.dense_model.shape[1] + 1):
        raise ValueError(f"the classic model has the shape {model.dense_model.shape}")
    is_classic = len(model.dense_model) > 0 and not len(model.blocks)
    _validate_blocks(model.model_fields, model.blocks, field_count, len(model.clusters), is_classic)


def validate_state(state: StreamState) -> None:
    """Raise ValueError unless kernels can use `state`."""
    if len(state.recent_rows) != len(state.recent_values):
        raise ValueError(f"{len(state.recent_values)} recent rows have {len(state.recent_rows)} row numbers")
    validate_model(state.model, state.field_count, bucket_count=len(state.season_today))
    _validate_stream(state.address)
