"""A windowed stream's state as named numbers and arrays.

The stored form names every member of a record type in `state.layout`, so loading depends neither on the
members' order nor on their padding.
"""

import struct
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from streamdet.config.detector import MAX_WINDOW, DetectorSettings
from streamdet.detection.adaptive.day_store import DayStore
from streamdet.detection.adaptive.season_history import BUCKET_COUNTS
from streamdet.detection.saved_array import ItemType, SavedArray
from streamdet.detection.seasonal_baseline import HISTORY_DAYS
from streamdet.detection.state import layout
from streamdet.detection.state.stream_state import NO_ROW, Model, StreamState
from streamdet.detection.state.tiles import create_array, get_empty_array
from streamdet.detection.state.validation import validate_model, validate_state
from streamdet.detection.windowed.acceptance import IncidentMemory
from streamdet.detection.windowed.drift import DriftReference
from streamdet.detection.windowed.fit_job import FitInputs, FitJob, FitResult
from streamdet.detection.windowed.refitting import RefitState, Refitter
from streamdet.records import FieldNames

# Arrays whose shape follows from the field count.
_FIXED_ARRAYS = ("features", "causes", "channels", "periods", "window_origin", "season_origin")
_FIXED_SIZE_NAMES = frozenset((*_FIXED_ARRAYS, "model_fields"))
_RECENT_ARRAYS = ("recent_values", "recent_rows")
_HISTORY_ARRAYS = ("codes", "centers", "scales")
_FIT_ARRAYS = ("features", "angle_period")

type SavedArrays = dict[str, SavedArray]


class SavedFitInputs(Struct, tag="inputs"):
    """A fit that had not finished, and runs again after a restore."""

    field_count: int
    first_normal_index: int
    needs_reference: bool
    arrays: SavedArrays


class SavedFitResult(Struct, tag="result"):
    """A fit that had finished, and awaits its activation."""

    field_count: int
    arrays: SavedArrays | None  # the model and "mean"; None after a failure
    reference: DriftReference | None = None


class WindowedState(Struct, tag="windowed"):
    scalars: dict[str, int | float]
    arrays: SavedArrays
    window_size: int  # The arrays omit the slots that have never been used.
    season_slots: list[tuple[int, int]]  # each day of the seasonal history and its slot, in order of use
    refit: RefitState
    memory: IncidentMemory
    is_frozen: bool = False
    is_silenced: bool = False
    pending_fit: SavedFitInputs | SavedFitResult | None = None


def _list_scalars(dtype: np.dtype[Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the `struct` format of each number in a record that has no padding."""
    for name in dtype.names or ():
        member_type = dtype[name]
        if member_type.names:
            yield from _list_scalars(member_type, prefix=f"{prefix}{name}.")
            continue
        for index in np.ndindex(member_type.shape):
            yield ".".join([prefix + name, *map(str, index)]), "q" if member_type.base.kind == "i" else "d"


_SCALAR_FORMATS = dict(islice(_list_scalars(layout.STREAM), layout.SAVED_STREAM_BYTES // 8))
_SCALARS = struct.Struct("".join(_SCALAR_FORMATS.values()))
_get_scalar_values = itemgetter(*_SCALAR_FORMATS)


def _save_arrays(owner: object, names: tuple[str, ...], length: int | None = None) -> SavedArrays:
    """Save the first `length` items of each attribute of `owner` in `names`."""
    arrays = (getattr(owner, name) if length is None else getattr(owner, name)[:length] for name in names)
    return dict(zip(names, map(SavedArray.from_array, arrays), strict=True))


def _read_array(
    arrays: SavedArrays, name: str, dtype: ItemType, shape: tuple[int | None, ...]
) -> NDArray[Any]:
    """Return an array that must be copied before use. None in `shape` stands for the stored extent."""
    saved = arrays.get(name)
    if saved is None or len(saved.shape) != len(shape):
        raise ValueError(f"the array {name} is missing, or does not have {len(shape)} dimensions")
    if None in shape:
        shape = tuple(saved.shape[axis] if extent is None else extent for axis, extent in enumerate(shape))
    return saved.to_array(dtype, shape)  # type: ignore[arg-type]


@cache
def _get_array_types(field_count: int) -> dict[str, tuple[np.dtype[Any], tuple[int, ...]]]:
    """Return the type and the shape that each array has in a new stream."""
    blank = StreamState(field_count, window_size=2)
    return {name: (getattr(blank, name).dtype, getattr(blank, name).shape) for name in layout.ARRAY_NAMES}


def _load_array(arrays: SavedArrays, name: str, field_count: int) -> NDArray[Any]:
    """Return a copy of a stream's array. Only the length of one that is not of a fixed size may vary."""
    dtype, shape = _get_array_types(field_count)[name]
    if (saved := arrays.get(name)) is None or not saved.shape:
        raise ValueError(f"the array {name} is missing")
    if name not in _FIXED_SIZE_NAMES:
        shape = saved.shape[:1] + shape[1:]
    return create_array(dtype, shape, saved.to_bytes(dtype, shape))


def _copy_struct[Kind: Struct](original: Kind) -> Kind:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(original), type=type(original))


def capture_state(state: StreamState, refitter: Refitter, memory: IncidentMemory) -> WindowedState:
    used_count = state.window_size
    if state.window_rows[-1] == NO_ROW:
        used_count = int(np.flatnonzero(state.window_rows != NO_ROW).max(initial=-1)) + 1
    arrays = _save_arrays(state, _FIXED_ARRAYS + _RECENT_ARRAYS + Model._fields)
    slots_name = "window_offsets" if len(state.window_offsets) else "window_values"
    arrays |= _save_arrays(state, (slots_name, "window_rows"), length=used_count)
    if history := refitter.season_history:
        arrays |= _save_arrays(state, ("season_today",))
        arrays |= _save_arrays(history, _HISTORY_ARRAYS, length=len(history))
    memory.read_match_rows(state)
    return WindowedState(
        scalars=dict(zip(_SCALAR_FORMATS, _SCALARS.unpack_from(state.stream), strict=True)),
        arrays=arrays,
        window_size=state.window_size,
        season_slots=list(history.slot_by_day.items()),
        refit=msgspec.structs.replace(refitter.saved),
        memory=_copy_struct(memory),
        pending_fit=_capture_fit(refitter.job) if refitter.job else None,
    )


def _capture_fit(job: FitJob) -> SavedFitInputs | SavedFitResult:
    field_count = len(job.fields)
    # Another thread may be running the job. It sets the result before it drops the inputs.
    if inputs := job.inputs:
        arrays = _save_arrays(inputs, _FIT_ARRAYS)
        return SavedFitInputs(field_count, inputs.first_normal_index, inputs.needs_reference, arrays)
    if job.result is None:
        return SavedFitResult(field_count, arrays=None)
    arrays = _save_arrays(job.result.model, Model._fields) | _save_arrays(job.result, ("mean",))
    return SavedFitResult(field_count, arrays, job.result.reference)


def _require(is_valid: object, subject: str) -> None:
    if not is_valid:
        raise ValueError(f"{subject} is out of range")


def restore_state(
    saved: WindowedState, fields: FieldNames, settings: DetectorSettings
) -> tuple[StreamState, Refitter]:
    """Raise ValueError unless every size and index that a kernel uses is valid."""
    _require(2 <= saved.window_size <= MAX_WINDOW, f"window_size={saved.window_size}")
    names = _FIXED_ARRAYS + _RECENT_ARRAYS + Model._fields
    arrays = {name: _load_array(saved.arrays, name, len(fields)) for name in names}
    state = StreamState(len(fields), saved.window_size, arrays | _load_window(saved, len(fields)))
    _restore_scalars(saved, state)
    refitter = Refitter(saved.refit)
    if saved.season_slots:
        state.set_arrays(season_today=_load_array(saved.arrays, "season_today", len(fields)))
        _restore_season_history(saved, state, refitter.season_history)
    validate_state(state)
    _require((saved.pending_fit is None) == (saved.refit.activation_row is None), "activation_row")
    if saved.pending_fit:
        refitter.job = _restore_fit(saved.pending_fit, fields, settings)
    if saved.refit.reference:
        saved.refit.reference.get_arrays()
    return state, refitter


def _restore_scalars(saved: WindowedState, state: StreamState) -> None:
    try:
        _SCALARS.pack_into(state.stream, 0, *_get_scalar_values(saved.scalars))
    except (KeyError, struct.error) as error:
        raise ValueError(f"a scalar is missing or invalid: {error}") from None


def _load_window(saved: WindowedState, field_count: int) -> dict[str, NDArray[Any]]:
    """Return the window's arrays, of which a snapshot holds only the used slots."""
    size = saved.window_size
    rows = _load_array(saved.arrays, "window_rows", field_count)
    _require(len(rows) <= size, "the number of the window's rows")
    window = {
        "window_rows": _extend_array(rows, size, NO_ROW),
        "window_values": get_empty_array(np.float64, (0, field_count)),
        "window_offsets": get_empty_array(np.float32, (0, field_count)),
    }
    name = "window_offsets" if "window_offsets" in saved.arrays else "window_values"
    slot_count = size // 2 if name == "window_values" and len(rows) <= size // 2 else size
    used_slots = _load_array(saved.arrays, name, field_count)
    _require(len(used_slots) == len(rows), "the number of the window's slots")
    window[name] = _extend_array(used_slots, slot_count, 0)
    return window


def _extend_array(array: NDArray[Any], length: int, fill_value: int) -> NDArray[Any]:
    if len(array) == length:
        return array
    return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), fill_value, array.dtype)])


def _restore_season_history(saved: WindowedState, state: StreamState, history: DayStore) -> None:
    history.slot_by_day.update(saved.season_slots)
    day_count = len(history)
    _require(day_count <= HISTORY_DAYS and max(map(abs, history.slot_by_day)) < 2**31, "a seasonal day")
    _require(sorted(history.slot_by_day.values()) == list(range(day_count)), "a seasonal day's slot")
    _require(len(state.season_today) in BUCKET_COUNTS, "the number of seasonal buckets")
    is_float32 = saved.arrays["codes"].dtype == np.dtype(np.float32).str
    history.allocate(len(state.season_today), state.field_count, is_float32=is_float32)
    for name in _HISTORY_ARRAYS:
        used_slots = getattr(history, name)[:day_count]
        used_slots[:] = _read_array(saved.arrays, name, used_slots.dtype, used_slots.shape)


def _restore_fit(
    saved: SavedFitInputs | SavedFitResult, fields: FieldNames, settings: DetectorSettings
) -> FitJob:
    field_count = saved.field_count
    _require(0 < field_count <= len(fields), f"the pending fit's field_count={field_count}")
    if isinstance(saved, SavedFitResult):
        return FitJob(fields[:field_count], settings, inputs=None, result=_restore_fit_result(saved))
    inputs = FitInputs(
        features=_read_array(saved.arrays, "features", np.float64, (None, field_count)).copy(),
        angle_period=_read_array(saved.arrays, "angle_period", np.float64, (field_count,)).copy(),
        first_normal_index=saved.first_normal_index,
        needs_reference=saved.needs_reference,
    )
    return FitJob(fields[:field_count], settings, inputs)


def _restore_fit_result(saved: SavedFitResult) -> FitResult | None:
    if saved.arrays is None:
        return None
    if saved.reference:
        saved.reference.get_arrays()
    model = Model(*(_load_array(saved.arrays, name, saved.field_count) for name in Model._fields))
    validate_model(model, saved.field_count)
    return FitResult(
        model, _read_array(saved.arrays, "mean", np.float64, (saved.field_count,)), saved.reference
    )
