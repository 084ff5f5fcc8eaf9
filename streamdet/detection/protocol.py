"""The contract between the engine and a detection method.

A scorer is deterministic: its verdicts and events depend on its rows and commands, never on batching, on
when a fit finishes, or on a save and restore. It does no I/O and reads no clock.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

from msgspec import Struct

from streamdet.config.detector import DetectorSettings
from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.verdicts import VerdictBatch
from streamdet.incidents.events import CloseReason, Incident
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import FieldNames


class TooManyFieldsError(ValueError):
    pass


class ScorerStatus(Struct, gc=False):
    """The read model of a scorer's counters and modes."""

    row_count: int
    flag_count: int
    learnt_count: int  # rows learnt since the last reset
    warmup_row_count: int  # the `learnt_count` at which warm-up is expected to end
    late_row_count: int
    refit_count: int
    is_ready: bool  # warm-up is over
    is_frozen: bool
    is_silenced: bool
    has_open_incident: bool
    peak_score: float  # since the last `take_peak_score`
    mean_interval_seconds: float  # between row times; 0 if unknown
    has_time: bool  # whether the latest row had one
    drift: float = 0.0
    is_off: bool = False  # outside `active_when`, or settling
    is_settling: bool = False
    lacks_active_field: bool = False
    missing_fields: FieldNames = ()  # that have had no value for much longer than is usual for them


class FitJob(Protocol):
    """A fit that owns a copy of its inputs."""

    def run(self) -> object:
        """Called once, on any thread. If it raises, the scorer keeps its model."""


class Scorer(Protocol):
    """One stream's detection state. Only `get_status` may be called from another thread than the owner."""

    state_type: ClassVar[type[Struct]]  # what `export_state` returns
    fields: FieldNames
    settings: DetectorSettings

    def __init__(self, fields: FieldNames, settings: DetectorSettings, state: Any = None) -> None:
        """`state` is a `state_type` from a snapshot. Raise ValueError if it has an invalid size or index."""

    @staticmethod
    def estimate_bytes(field_count: int, settings: DetectorSettings) -> int:
        """Return the usual memory use, for `limits.memory_mb`."""

    # Scoring

    @staticmethod
    def score_batch(
        scorers: Sequence[Any], batch: VerdictBatch, on_pause: Callable[[int], None]
    ) -> Int64Array:
        """Score and learn each run of `batch` with its entry of `scorers`, and write the output columns.

        A scorer pauses after a row that has an incident event or that makes a fit due, and calls
        `on_pause(run_index)`. If it is waiting after that, its other rows are skipped. Return the number of
        rows scored in each run.
        """

    def preview_batch(self, batch: VerdictBatch) -> None:
        """Write the output columns of a batch of one run, and change no state."""

    def resume(self) -> None:
        """Do what is due at the current row: queue events, create a fit job, or install a finished fit."""

    @property
    def pending_fit(self) -> FitJob | None:
        """The fit whose model is to be installed at a later row. The engine runs each job once."""

    @property
    def is_waiting(self) -> bool:
        """Whether the next row needs the result of `pending_fit`."""

    def take_events(self) -> list[Incident]:
        """Return and clear the queued incident events."""

    # Read models

    @property
    def row_count(self) -> int: ...

    def get_status(self) -> ScorerStatus: ...

    def count_bytes(self) -> int:
        """Return the memory use, which is at least `estimate_bytes`."""

    def get_open_incident(self) -> Incident | None: ...

    def get_rows(self, row_numbers: Int64Array) -> Float64Array:
        """Return past rows as [row, field], with NaN for those that are not retained."""

    def summarize_model(self) -> ModelSummary: ...

    def take_peak_score(self) -> float:
        """Return and clear `ScorerStatus.peak_score`."""

    def export_state(self) -> Struct:
        """Return a copy of the whole state. It must not run or wait for a fit."""

    # Commands. The engine calls `resume` and `take_events` after each.

    def add_fields(self, names: FieldNames, max_field_count: int) -> None:
        """Add the unknown `names` to `fields`, or raise TooManyFieldsError. May drop unused fields."""

    def apply_settings(self, settings: DetectorSettings) -> None: ...

    def set_mode(self, *, is_frozen: bool, is_silenced: bool) -> None:
        """A frozen scorer learns nothing. A silenced one also has no incidents."""

    def accept(self) -> None:
        """Take the current behaviour as normal."""

    def reset(self, fields: FieldNames) -> None:
        """Discard all that was learnt, and warm up again. Row numbers and counters continue."""

    def close_incident(self, reason: CloseReason) -> None: ...

    def mark_normal(self, incident: Incident) -> None:
        """Learn an open or past incident as normal behaviour."""

    def mark_fault(self, incident: Incident) -> None:
        """Exclude an open or past incident from what is learnt."""
