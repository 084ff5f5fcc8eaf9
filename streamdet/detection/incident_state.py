"""The state machine that turns scores into incidents, one row at a time.

Evidence is a CUSUM (Page, 1954) of the log score, so one extreme row opens an incident and so do many mild
ones. Under an explicit `min_incident` every flag counts the same, and only the duration decides.

| phase         | next      | condition                                               | event     |
| IDLE          | CANDIDATE | a row is flagged                                        |           |
| CANDIDATE     | IDLE      | the evidence falls to 0                                 |           |
| CANDIDATE     | OPEN      | the evidence reaches OPEN_EVIDENCE, or `min_incident`   | OPENED    |
| CANDIDATE     | PENDING   | it reaches OPEN_EVIDENCE before `min_incident` is over  |           |
| PENDING       | IDLE      | the evidence falls to 0                                 |           |
| PENDING       | OPEN      | a row is flagged after `min_incident`                   | OPENED    |
| OPEN          | OPEN      | the score is much worse, or has a new cause             | ESCALATED |
| OPEN          | IDLE      | the recovery count reaches RECOVERY_ROWS                | ENDED     |
| PENDING, OPEN | IDLE      | it has lasted `accept_after`                            | LASTED    |

The caller handles each event, and sets the phase to IDLE after ENDED and LASTED. Rows are not learnt in the
phases PENDING and OPEN.
"""

import math
from typing import Any

import numpy as np
from msgspec import UNSET

from streamdet.config.detector import AcceptanceLimits, DetectorSettings
from streamdet.detection.clock import Clock
from streamdet.incidents.events import Cause, EventKind, Incident
from streamdet.numerics.jit import jit
from streamdet.timestamps.durations import parse_duration

IDLE, CANDIDATE, PENDING, OPEN = range(4)
NO_EVENT, OPENED, ESCALATED, ENDED, LASTED = range(5)

OPEN_EVIDENCE = 0.5
SCORE_ALLOWANCE = 0.05  # A flag's evidence is its log score minus this.
# However mild, this many consecutive flags open an incident. So do fewer that span this long.
MILD_FAULT_FLAGS = 25
MILD_FAULT_SECONDS = 7200
MIN_MILD_FLAGS = 4
UNFLAGGED_EVIDENCE = -0.3  # times the amount by which the score is below 1
# Under an explicit min_incident, ten flags reach OPEN_EVIDENCE, and two other rows cancel one flag.
COUNTED_FLAG_EVIDENCE = OPEN_EVIDENCE / 10

# An incident ends when its recovery count reaches RECOVERY_ROWS. An unflagged row adds one. A flag takes
# off a few if it is mild, so that scattered flags cannot keep an incident open, and all if it is not.
MIN_SETBACK_ROWS = 5
SETBACK_ROWS_PER_EVIDENCE = 40
NEAR_FLAG_SCORE = 0.85  # An unflagged row that scores this much adds nothing.
RECOVERY_ROWS = 30
RECOVERY_SECONDS = 6 * 3600.0  # ends the recovery of a slow stream sooner, after MIN_RECOVERY_ROWS
MIN_RECOVERY_ROWS = 5

CRITICAL_SCORE = 6.0
ESCALATION_FACTOR = 2.0  # A critical score of this many times the announced peak is much worse.
NEW_CAUSE_EVIDENCE = 2.0

INCIDENT_POLICY = np.dtype(
    [
        ("has_min_duration", np.int64),
        ("min_rows", np.float64),
        ("min_seconds", np.float64),
        # A change has lasted after accept_rows rows if they have no times. If they do, it has after
        # timed_accept_rows and accept_seconds, or after slow_accept_rows and slow_accept_seconds.
        ("accept_rows", np.float64),
        ("timed_accept_rows", np.float64),
        ("accept_seconds", np.float64),
        ("slow_accept_rows", np.float64),
        ("slow_accept_seconds", np.float64),
    ],
    align=True,
)
INCIDENT_STATE = np.dtype(
    [
        ("phase", np.int64),
        ("evidence", np.float64),
        ("new_cause_evidence", np.float64),
        ("peak_score", np.float64),
        ("announced_peak_score", np.float64),
        ("flag_count", np.int64),
        ("scored_row_count", np.int64),  # since the first flag, inclusive
        ("recovery_row_count", np.int64),
        ("first_row", np.int64),
        ("last_row", np.int64),  # the latest flag
        ("first_time", np.float64),
        ("last_time", np.float64),
        ("first_elapsed_seconds", np.float64),
        ("last_flag_seconds", np.float64),
        ("is_known_fault", np.int64),  # it resembles one that was marked as a fault, so it never lasts
    ],
    align=True,
)
type IncidentPolicy = Any  # one INCIDENT_POLICY record
type IncidentState = Any  # one INCIDENT_STATE record


def write_incident_policy(policy: IncidentPolicy, settings: DetectorSettings, *, can_accept: bool) -> None:
    min_incident = settings.min_incident
    policy.has_min_duration = min_incident is not UNSET
    policy.min_rows = min_incident if isinstance(min_incident, int) else 0
    policy.min_seconds = parse_duration(min_incident) if isinstance(min_incident, str) else 0
    for name, limit in zip(AcceptanceLimits._fields, settings.get_acceptance_limits(), strict=True):
        setattr(policy, name, limit if can_accept else math.inf)


@jit(allocates=False, inline=True)
def _begin_candidate(incident: IncidentState, clock: Clock, row: int) -> None:
    incident.phase = CANDIDATE
    incident.evidence = 0.0
    incident.new_cause_evidence = 0.0
    incident.peak_score = 0.0
    incident.flag_count = 0
    incident.scored_row_count = 0
    incident.recovery_row_count = 0
    incident.is_known_fault = False
    incident.first_row = row
    incident.first_time = clock.row_time
    incident.first_elapsed_seconds = clock.elapsed_seconds


@jit(allocates=False, inline=True)
def _has_lasted(incident: IncidentState, policy: IncidentPolicy, clock: Clock) -> bool:
    row_count = incident.scored_row_count
    if clock.mean_interval_seconds == 0:
        return bool(row_count >= policy.accept_rows)
    seconds = clock.elapsed_seconds - incident.first_elapsed_seconds
    return bool(
        (row_count >= policy.timed_accept_rows and seconds >= policy.accept_seconds)
        or (row_count >= policy.slow_accept_rows and seconds >= policy.slow_accept_seconds)
    )


@jit(allocates=False, inline=True)
def _should_open(incident: IncidentState, policy: IncidentPolicy, clock: Clock) -> bool:
    has_evidence = incident.evidence >= OPEN_EVIDENCE
    if not policy.has_min_duration or (policy.min_seconds > 0 and clock.mean_interval_seconds == 0):
        return bool(has_evidence)
    seconds = clock.elapsed_seconds - incident.first_elapsed_seconds
    return bool(incident.scored_row_count >= policy.min_rows and seconds >= policy.min_seconds)


@jit(allocates=False, inline=True)
def _should_escalate(incident: IncidentState, score: float) -> bool:
    announced = incident.announced_peak_score
    is_worse = score >= max(CRITICAL_SCORE, ESCALATION_FACTOR * announced)
    return bool(is_worse or incident.new_cause_evidence >= NEW_CAUSE_EVIDENCE)


@jit(allocates=False, inline=True)
def _has_recovered(incident: IncidentState, clock: Clock) -> bool:
    seconds = clock.elapsed_seconds - incident.last_flag_seconds
    min_row_count = MIN_RECOVERY_ROWS if seconds >= RECOVERY_SECONDS else RECOVERY_ROWS
    return bool(incident.recovery_row_count >= min_row_count)


@jit(allocates=False, nogil=False)
def step_incident(
    incident: IncidentState,
    policy: IncidentPolicy,
    clock: Clock,
    row: int,
    score: float,
    is_new_cause: bool,
    max_evidence: float,
    burst_allowance: float,
) -> int:
    """Advance by one scored row, and return its event.

    `is_new_cause` says whether one of the row's causes is absent from the events announced so far.
    `max_evidence` limits the evidence of a flag.
    `burst_allowance` is subtracted from the evidence of a flag.
    """
    is_flagged = score >= 1
    if incident.phase == IDLE:
        if not is_flagged:
            return NO_EVENT
        _begin_candidate(incident, clock, row)
    incident.scored_row_count += 1
    incident.recovery_row_count += not NEAR_FLAG_SCORE <= score < 1

    evidence = -COUNTED_FLAG_EVIDENCE / 2 if policy.has_min_duration else UNFLAGGED_EVIDENCE * (1 - score)
    new_cause_evidence = -NEW_CAUSE_EVIDENCE / 10
    if is_flagged:
        incident.flag_count += 1
        incident.last_row = row
        incident.last_time = clock.row_time
        incident.peak_score = max(incident.peak_score, score)
        min_evidence = OPEN_EVIDENCE * min(
            clock.mean_interval_seconds / MILD_FAULT_SECONDS, 1 / MIN_MILD_FLAGS
        )
        min_evidence = max(min_evidence, OPEN_EVIDENCE / MILD_FAULT_FLAGS)
        score_evidence = max(math.log(score) - SCORE_ALLOWANCE - burst_allowance, min_evidence)
        score_evidence = min(score_evidence, max_evidence)
        evidence = COUNTED_FLAG_EVIDENCE if policy.has_min_duration else score_evidence
        setback = MIN_SETBACK_ROWS + SETBACK_ROWS_PER_EVIDENCE * score_evidence
        incident.recovery_row_count = max(incident.recovery_row_count - int(setback), 0)
        incident.last_flag_seconds = clock.elapsed_seconds
        if is_new_cause:
            new_cause_evidence = min(score_evidence, NEW_CAUSE_EVIDENCE / 3)
    incident.evidence = min(incident.evidence + evidence, OPEN_EVIDENCE)

    if incident.phase == OPEN:
        incident.new_cause_evidence = max(incident.new_cause_evidence + new_cause_evidence, 0.0)
        if _has_recovered(incident, clock):
            return ENDED
        if is_flagged and _should_escalate(incident, score):
            incident.announced_peak_score = incident.peak_score
            incident.new_cause_evidence = 0.0
            return ESCALATED
    elif is_flagged and _should_open(incident, policy, clock):
        incident.phase = OPEN
        incident.announced_peak_score = incident.peak_score
        return OPENED
    elif incident.evidence <= 0:
        incident.phase = IDLE
    elif incident.evidence >= OPEN_EVIDENCE:
        incident.phase = PENDING
    can_last = incident.phase >= PENDING and is_flagged and not incident.is_known_fault
    return LASTED if can_last and _has_lasted(incident, policy, clock) else NO_EVENT


def describe_incident(
    incident: IncidentState, clock: Clock, event: EventKind, row: int, causes: list[Cause]
) -> Incident:
    def get_time(seconds: float) -> float | None:
        return None if math.isnan(seconds) else float(seconds)

    return Incident(
        event=event,
        row=row,
        time=get_time(clock.row_time),
        first_row=int(incident.first_row),
        last_row=int(incident.last_row),
        first_time=get_time(incident.first_time),
        last_time=get_time(incident.last_time),
        flags=int(incident.flag_count),
        peak=float(incident.peak_score),
        causes=causes,
        severity="critical" if incident.peak_score >= CRITICAL_SCORE else "warning",
    )
