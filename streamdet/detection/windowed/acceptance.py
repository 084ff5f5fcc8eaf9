"""Makes an incident's behaviour normal, or keeps it a fault."""

import numpy as np
from msgspec import Struct

from streamdet.detection.adaptive import patterns, recurrence
from streamdet.detection.adaptive.patterns import Peak, Signature
from streamdet.detection.adaptive.recurrence import Occurrence
from streamdet.detection.adaptive.season_history import forget_season
from streamdet.detection.cause_columns import SEASON
from streamdet.detection.state.stream_state import NEVER, StreamState
from streamdet.detection.state.window import insert_recent_rows, read_window, remove_rows, restart_sampling
from streamdet.detection.windowed.calibration import forget_calibration
from streamdet.detection.windowed.refitting import Refitter, RowNumber
from streamdet.incidents.events import Incident
from streamdet.records import FieldNames

MAX_KNOWN_FAULTS = 64
PATTERN_LIFETIME_DAYS = 15  # An automatically accepted pattern expires when it has been unused this long,
UNTIMED_PATTERN_LIFETIME_ROWS = 50_000  # or for this many rows without times.


class AcceptedPattern(Struct):
    signature: Signature
    first_row: RowNumber  # of the incident
    is_permanent: bool  # an operator marked it
    last_match_row: RowNumber


class IncidentMemory(Struct):
    """What a stream remembers of its past incidents."""

    occurrences: list[Occurrence] = []  # that were not accepted
    patterns: list[AcceptedPattern] = []
    known_faults: list[Peak] = []  # the onsets of those that an operator marked as faults

    def is_known_fault(self, signature: Signature) -> bool:
        return any(map(signature.onset.resembles, self.known_faults))

    def add_occurrence(self, state: StreamState, incident: Incident, signature: Signature) -> bool:
        """Remember an incident that has ended, and return whether its like have become routine."""
        is_implausible = incident.peak > recurrence.MAX_ROUTINE_SCORE and not _is_in_window_range(state)
        occurrence = Occurrence(
            signature.onset, incident.first_row, incident.flags, incident.first_time, is_implausible
        )
        self.occurrences = [*self.occurrences, occurrence][-recurrence.REMEMBERED_COUNT :]
        return not self.is_known_fault(signature) and recurrence.is_routine(
            self.occurrences,
            signature,
            elapsed_seconds=state.stream.clock.elapsed_seconds,
            min_span_seconds=state.stream.config.incident.accept_seconds,
        )

    def read_match_rows(self, state: StreamState) -> None:
        """Copy from the kernel the row at which each pattern last applied."""
        for pattern, row in zip(self.patterns, state.patterns["last_match_row"].tolist(), strict=True):
            pattern.last_match_row = row

    def write_patterns(self, state: StreamState, fields: FieldNames) -> None:
        if self.patterns or len(state.patterns):
            signatures = [pattern.signature for pattern in self.patterns]
            patterns.write_patterns(
                state, fields, signatures, [pattern.last_match_row for pattern in self.patterns]
            )

    def add_pattern(
        self,
        state: StreamState,
        fields: FieldNames,
        incident: Incident,
        signature: Signature,
        *,
        is_permanent: bool,
    ) -> None:
        self.read_match_rows(state)
        last_match_row = max(state.row_count - patterns.HOLD_ROWS - 1, 0)
        self.patterns.append(AcceptedPattern(signature, incident.first_row, is_permanent, last_match_row))
        if len(self.patterns) > patterns.MAX_PATTERNS:
            self.patterns.remove(
                min(self.patterns, key=lambda pattern: (pattern.is_permanent, pattern.last_match_row))
            )
        self.write_patterns(state, fields)

    def expire_patterns(self, state: StreamState, fields: FieldNames) -> None:
        if not self.patterns:
            return
        self.read_match_rows(state)
        clock = state.stream.clock
        lifetime_rows: float = UNTIMED_PATTERN_LIFETIME_ROWS
        if clock.elapsed_seconds > 0:
            lifetime_rows = PATTERN_LIFETIME_DAYS * 86_400 * clock.row_count / clock.elapsed_seconds
        oldest_row = state.row_count - lifetime_rows
        kept = [
            pattern
            for pattern in self.patterns
            if pattern.is_permanent or pattern.last_match_row >= oldest_row
        ]
        if len(kept) < len(self.patterns):
            self.patterns = kept
            self.write_patterns(state, fields)

    def add_known_fault(
        self, state: StreamState, fields: FieldNames, incident: Incident, signature: Signature
    ) -> bool:
        """Never accept its like automatically, and withdraw its patterns. Return whether it had any."""
        self.read_match_rows(state)
        previous_count = len(self.patterns)
        self.known_faults = [*self.known_faults, signature.onset][-MAX_KNOWN_FAULTS:]
        self.patterns = [
            pattern
            for pattern in self.patterns
            if pattern.first_row != incident.first_row
            and (pattern.is_permanent or not pattern.signature.onset.resembles(signature.onset))
        ]
        self.write_patterns(state, fields)
        return len(self.patterns) < previous_count


def _is_in_window_range(state: StreamState) -> bool:
    """Return whether the window's range holds the value of each of the current incident's causes."""
    values = state.get_member(state.causes, "value")
    low, high = (state.get_member(state.model_fields, name) for name in ("low", "high"))
    is_cause = state.get_member(state.causes, "weight") > 0
    return bool(((low <= values) & (values <= high))[is_cause].all())


def learn_as_mode(state: StreamState, refitter: Refitter, incident: Incident, *, is_lasting: bool) -> None:
    """Add the current incident's latest rows to the window, and refit so that they are normal at once."""
    last_row = state.row_count - 1 if is_lasting else incident.last_row
    insert_recent_rows(state, incident.first_row, last_row)
    restart_sampling(state)
    refitter.force_fit(state)
    refitter.saved.accepted_rows = (incident.first_row, last_row)
    if is_lasting:
        refitter.saved.first_normal_row = incident.first_row
        is_off_season = (patterns.get_peak_ratios(state)[SEASON] >= 1).any(axis=0)
        if is_off_season.any():
            forget_season(state, refitter.season_history, is_off_season)


def unlearn(
    state: StreamState, refitter: Refitter, fields: FieldNames, incident: Incident, signature: Signature
) -> None:
    """Undo the acceptance of `incident`: forget the rows since it began, and its fields' calibration."""
    is_moved = np.isin(fields, [peak.field for peak in signature.peaks])
    _, window_rows = read_window(state)
    if np.count_nonzero(window_rows < incident.first_row) >= recurrence.MIN_MODE_ROWS:
        remove_rows(state, incident.first_row, NEVER)
    forget_calibration(state, is_moved)
    if refitter.season_history:
        forget_season(state, refitter.season_history, is_moved)
    refitter.force_fit(state)
    refitter.saved.accepted_rows = None
    refitter.saved.first_normal_row = 0
