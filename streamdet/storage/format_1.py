"""The body of a snapshot of release 0.1.0. Frozen: it imports nothing from streamdet, and never changes.

Struct fields keep their stored names. Array columns are padded to a multiple of eight fields. A "stretch" is
a segment of up to 32 consecutive rows of the window.
"""

import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

FORMAT_NUMBER = 1
SEGMENT_LENGTH = 32
INITIAL_STATE_ROWS = 2  # at the start of each segment of `window.offsets`, before its rows
# Columns of `window.stretches`.
FIRST_ROW, LENGTH, SEGMENT_NUMBER, IMPORTANCE, RANDOM_KEY, SAMPLE_WEIGHT = range(6)
# Rows of `live`: the latest row, then the current incident's causes.
LATEST_VALUE, SHARE_SUM, PEAK_VALUE, PEAK_EXPECTED = 2, 8, 10, 11
# Values of `head.phase`.
IDLE, CANDIDATE, PENDING, OPEN = range(4)

_LIVE_ROWS = 17
_MODEL_ROWS = 28
_MODEL_NUMBERS = 17
_INTERVAL_CLOCK_LENGTH = 8
_INTERVAL_SUM_COLUMNS = 10
_LOG_TABLE_COLUMNS = 22
_LOG_FIELD_COUNT = 5
_MAX_TEMPLATES = 1024

Count = Annotated[int, Meta(ge=0, le=2**62)]
RowNumber = Annotated[int, Meta(ge=-(2**62), le=2**62)]
Names = Annotated[tuple[str, ...], Meta(max_length=2048)]
LogLevel = Annotated[int, Meta(ge=0, le=2)]


class Array(Struct, array_like=True):
    dtype: Literal["<f8", "<f4"]
    shape: tuple[Count, ...]
    data: bytes


class Cause(Struct):
    field: str
    share: float
    value: float
    expected: float


class Incident(Struct):
    event: Literal["opened", "closed", "accepted"]
    row: RowNumber
    time: float | None
    first_row: RowNumber
    last_row: RowNumber
    first_time: float | None
    last_time: float | None
    flags: Count
    peak: float
    causes: list[Cause]
    reason: Literal["lasting", "recurring", "operator", "silenced", "reset", "expired"] | None = None


class Visit(Struct, array_like=True):
    """An incident that has ended."""

    first_row: RowNumber
    last_row: RowNumber
    began: float  # on the clock of `head.elapsed`
    signature: bytes  # float32 [2, padded field]: the mean deviation and the share


class Schedule(Struct):
    next_fit: RowNumber
    lag: Count
    take_over: RowNumber | None
    interval: Count
    next_watch: Count
    watched: list[float]


class Record(Struct):
    schedule: Schedule
    visits: list[Visit]
    normal_since: Count
    learnt_since: Count
    drift: float
    refits: Count
    incidents: Count
    accepted: Count
    unconfirmed: Incident | None
    frozen: bool
    silenced: bool


class Head(Struct):
    rows: Count
    flags: Count
    late_rows: Count
    ready: Literal[0, 1]
    behind: Count
    learnt: Count
    slot: RowNumber  # the index of the segment that is being filled, or -1
    used: Count  # segments
    born: Count
    watched: Count
    phase: Literal[0, 1, 2, 3]
    event: Literal[0, 1, 2, 3]
    grace_until: Count
    first_row: Count
    last_row: Count
    warm_row: Count
    incident_flags: Count
    activity: Literal[0, 1, 2]
    on_row: Count
    off_rows: Count
    gap_row: Count
    stood: Count
    time: float
    latest: float
    elapsed: float
    pace: float
    level: float
    level_sum: float
    recent_peak: float
    charge: float
    peak: float
    first_time: float
    last_time: float
    first_elapsed: float
    on_time: float


class Detector(Struct):
    fields: Names
    settings: dict[str, Any]  # the keys of `[detector]`
    head: Head
    record: Record
    arrays: dict[str, Array]

    def get_array(self, name: str) -> NDArray[Any]:
        array = self.arrays[name]
        return np.frombuffer(array.data, array.dtype).reshape(array.shape)


class Training(Struct):
    fields: Names
    pace: float
    rows: Count


class Ledger(Struct):
    next_seq: int | None
    lost_rows: Annotated[int, Meta(ge=0)]
    idle: float
    usual_gap: float
    arrival_pace: float
    silenced_until: float
    then_accept: bool
    training: Training | None


class Spectrum(Struct):
    rate: Annotated[float, Meta(ge=0)]
    times: Annotated[list[float], Meta(max_length=255)]
    waiting: bytes  # float64 [sample, field]
    energies: bytes  # float64 [2, band, field]
    segments: Count


class Intervals(Struct, tag="intervals"):
    fields: Names
    clock: list[float]
    sums: bytes  # float64 [field, _INTERVAL_SUM_COLUMNS]
    spectrum: Spectrum
    events: Count
    due: float | None


class Stamps(Struct):
    form: Count
    head: str
    tail: str
    minute: float | None
    doubt: str | None


class Finding(Struct, array_like=True):
    time: float | None
    field: str
    value: float
    template: str
    count: float
    expected: float


class Tally(Struct):
    table: bytes  # float64 [1 + template slot, _LOG_TABLE_COLUMNS]
    buckets: Count
    period_end: Count
    last_new: Count
    releases: list[Count]
    findings: list[Finding]


class Template(Struct, array_like=True):
    slot: Count
    level: LogLevel
    words: tuple[str, ...]
    variables: tuple[Count, ...]  # indices into `words`
    events: Count
    last_event: Count
    merged_into: None


class Log(Struct, tag="log"):
    stamps: Stamps
    tally: Tally
    templates: list[Template]
    events: Count
    start: float | None
    stamped: bool
    latest: float
    heard: float | None
    late_lines: Count
    ahead: tuple[float, tuple[LogLevel, tuple[str, ...], Count]] | None
    in_trouble: bool


class Body(Struct):
    name: str
    ledger: Ledger
    detector: Detector
    step: Log | Intervals | None = None


def decode_body(data: bytes | memoryview) -> Body:
    """Raise msgspec.DecodeError or ValueError unless every size and index is valid."""
    body = msgspec.msgpack.decode(data, type=Body)
    _validate_detector(body.detector)
    if isinstance(body.step, Log):
        _require(len(body.detector.fields) == _LOG_FIELD_COUNT, "the field count of a log")
        _validate_log(body.step)
    elif body.step:
        _validate_intervals(body.step)
    return body


def _require(is_valid: object, subject: str) -> None:
    if not is_valid:
        raise ValueError(f"{subject} is out of range")


def _validate_detector(detector: Detector) -> None:
    head = detector.head
    window = detector.settings.get("window")
    _require(0 < len(detector.fields) == len(set(detector.fields)), "the number of distinct fields")
    _require(isinstance(window, int) and 32 <= window <= 1_000_000, f"window={window!r:.20}")
    _require(head.used <= math.ceil(detector.settings["window"] / SEGMENT_LENGTH), f"used={head.used}")
    _require(-1 <= head.slot < head.used, f"slot={head.slot}")
    _require(head.phase == IDLE or head.incident_flags > 0, "incident_flags=0")
    width = 8 * math.ceil(len(detector.fields) / 8)
    for name, shape in _get_expected_shapes(detector, width).items():
        array = detector.arrays.get(name)
        dtype = np.dtype("<f4" if name == "window.offsets" else "<f8")
        expected = (dtype.str, shape, math.prod(shape) * dtype.itemsize)
        _require(array and (array.dtype, array.shape, len(array.data)) == expected, f"the size of {name}")
    segments = detector.get_array("window.stretches")
    _require((np.isfinite(segments) & (segments >= 0)).all(), "a value of window.stretches")
    _require(np.isin(segments[:, LENGTH], range(SEGMENT_LENGTH + 1)).all(), "a segment's length")
    _require((segments[:, FIRST_ROW] + segments[:, LENGTH] <= head.rows).all(), "a segment's first row")
    _require((segments[:, SEGMENT_NUMBER] <= head.born).all(), "a segment's number")
    _require((segments[:, IMPORTANCE] >= 1).all(), "a segment's importance")
    for visit in detector.record.visits:
        _require(visit.first_row < visit.last_row, "a past incident's first row")
        _require(len(visit.signature) == 2 * width * 4, "the size of a past incident's signature")


def _get_expected_shapes(detector: Detector, width: int) -> dict[str, tuple[int, ...]]:
    segment_count = detector.head.used
    model: dict[str, tuple[int, ...]] = {
        "model.per_field": (_MODEL_ROWS, width),
        "model.precisions": (3, width, width),
        "model.numbers": (_MODEL_NUMBERS,),
    }
    shapes = model | {
        "live": (_LIVE_ROWS, width),
        "window.offsets": (segment_count, INITIAL_STATE_ROWS + SEGMENT_LENGTH, width),
        "window.origins": (segment_count, width),
        "window.stretches": (segment_count, SAMPLE_WEIGHT + 1),
    }
    if any(name.startswith("reference.") for name in detector.arrays):
        shapes |= {"reference.per_field": (2, width), "reference.precision": (width, width)}
    if any(name.startswith("pending.") for name in detector.arrays):
        precision = detector.arrays.get("pending.baseline.precision")
        shapes |= {f"pending.{name}": shape for name, shape in model.items()}
        shapes["pending.baseline.per_field"] = (2, width)
        shapes["pending.baseline.precision"] = (width, width) if precision and precision.data else (0, 0)
    _require(detector.arrays.keys() <= shapes.keys(), "the name of an array")
    return shapes


def _validate_intervals(intervals: Intervals) -> None:
    field_count = len(intervals.fields)
    _require(field_count == len(set(intervals.fields)), "the number of distinct interval fields")
    _require(len(intervals.clock) == _INTERVAL_CLOCK_LENGTH, "the size of clock")
    _require(len(intervals.sums) == 8 * field_count * _INTERVAL_SUM_COLUMNS, "the size of sums")
    sample_bytes = 8 * max(field_count, 1)
    _require(len(intervals.spectrum.waiting) % sample_bytes == 0, "the size of spectrum.waiting")
    _require(len(intervals.spectrum.energies) % (2 * sample_bytes) == 0, "the size of spectrum.energies")


def _validate_log(log: Log) -> None:
    row_count, remainder = divmod(len(log.tally.table), 8 * _LOG_TABLE_COLUMNS)
    _require(remainder == 0 and row_count <= _MAX_TEMPLATES + 1, "the size of tally.table")
    _require(len({template.slot for template in log.templates}) == len(log.templates), "a template's slot")
    for template in log.templates:
        _require(template.slot + 1 < row_count, f"template slot {template.slot}")
        _require(all(index < len(template.words) for index in template.variables), "a template's variable")
