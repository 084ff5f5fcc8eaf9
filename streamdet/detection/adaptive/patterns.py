"""Accepted patterns: brief behaviour that is normal, but too rare to form a cluster or to move a threshold.

A pattern holds the peak of each statistic that an accepted incident raised. It explains a flagged row only
while its leading statistic is about as large as it was at that incident's onset, and only in the statistics
that are within those peaks. Any other behaviour, in these fields too, is still flagged. An explained
statistic is not calibrated on, so a pattern raises no threshold.

Statistics change with the model. So if the leading field left its range, the pattern also holds its value,
and the field is not judged while it is near that value.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from streamdet.detection.cause_columns import CHANNEL_COUNT, LEVEL, RANGE, SEASON, SHIFT, SPIKE
from streamdet.detection.state import layout
from streamdet.detection.state.layout import DOWN, UP, Record
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.tiles import count_tiles, get_value, set_member
from streamdet.detection.state.views import get_allowances, get_patterns
from streamdet.numerics.jit import jit
from streamdet.numerics.simd import LANES
from streamdet.records import FieldNames

MAX_PATTERNS = 32
MAX_SIGNATURE_PEAKS = 256
MIN_PEAK_RATIO = 0.5  # A signature lists the peaks that reached this fraction of their thresholds.
MIN_ONSET = 1e-9  # so that it has a sign
MAX_ONSET = 1e38
PEAK_TOLERANCE = 1.5
ONSET_TOLERANCE = 0.6
HOLD_ROWS = 10  # A pattern still applies this many rows after it has explained one, while filters decay.
EXPLAINED_SCORE = 0.75
# One deviation moves between these channels as clusters and seasons are learnt, so they count as one.
DEVIATION_CHANNELS = (LEVEL, RANGE, SEASON)


class Peak(Struct, array_like=True, frozen=True):
    field: str
    channel: Annotated[int, Meta(ge=0, lt=CHANNEL_COUNT)]
    statistic: float  # signed

    def resembles(self, other: Peak) -> bool:
        return self.field == other.field and self.statistic * other.statistic > 0


class Signature(Struct, frozen=True):
    """What an incident did to the statistics. It names fields, so it outlives changes to their order."""

    onset: Peak  # the leading statistic at the first flag; about 0 if its sign differed
    peaks: list[Peak]  # the largest first, relative to their thresholds
    values: tuple[float, float] = (np.nan, np.nan)  # the range around the leading field's value, if it is new

    def match_onsets(self, onsets: list[Peak], prominence: float) -> list[bool]:
        """Return, for each other incident's onset, whether its statistic reached this share of its channel's
        peak in this incident, or was this incident's onset too.
        """
        min_statistics = [1.0] * CHANNEL_COUNT
        for peak in self.peaks:
            min_statistics[peak.channel] = max(min_statistics[peak.channel], prominence * abs(peak.statistic))
        prominent = {
            (peak.field, peak.channel, peak.statistic > 0)
            for peak in self.peaks
            if abs(peak.statistic) > min_statistics[peak.channel]
        }
        return [
            onset.resembles(self.onset) or (onset.field, onset.channel, onset.statistic > 0) in prominent
            for onset in onsets
        ]


def get_peak_ratios(state: StreamState) -> np.ndarray:
    """Return the current incident's peaks over their thresholds, as [channel, direction, field]."""
    thresholds = state.get_member(state.channels, "threshold")
    return np.asarray(state.get_member(state.channels, "incident_peak") / thresholds)


def create_signature(state: StreamState, fields: FieldNames, field: int, channel: int) -> Signature:
    """Describe the current incident, whose leading cause is `field` in `channel`."""
    peaks = state.get_member(state.channels, "incident_peak")
    ratios = get_peak_ratios(state)
    if ratios[channel, :, field].max() < 1:  # The cause raised the statistics of other fields, not its own.
        channel, _, field = map(int, np.unravel_index(np.nanargmax(ratios), ratios.shape))
    sign = 1.0 if ratios[channel, UP, field] >= ratios[channel, DOWN, field] else -1.0
    onset = sign * get_value(state.channels, "onset_statistic", field, channel)  # may be NaN
    is_raised = ratios >= MIN_PEAK_RATIO
    order = (-ratios[is_raised]).argsort(kind="stable")[:MAX_SIGNATURE_PEAKS]
    largest = tuple(indices[order] for indices in is_raised.nonzero())
    value, expected = (get_value(state.causes, name, field) for name in ("value", "expected"))
    low, high = sorted(expected + share * (value - expected) for share in (ONSET_TOLERANCE, PEAK_TOLERANCE))
    is_cause = get_value(state.causes, "weight", field) > 0  # or else `value` is stale
    is_counter = get_value(state.features, "is_counter", field)
    is_new_value = is_cause and not is_counter and ratios[RANGE, :, field].max() >= 1
    return Signature(
        values=(low, high) if is_new_value else (np.nan, np.nan),
        onset=Peak(fields[field], channel, sign * min(max(MIN_ONSET, onset), MAX_ONSET)),
        peaks=[
            Peak(fields[peak_field], peak_channel, magnitude if direction == UP else -magnitude)
            for peak_channel, direction, peak_field, magnitude in zip(
                *(indices.tolist() for indices in largest), peaks[largest].tolist(), strict=True
            )
        ],
    )


def write_patterns(
    state: StreamState, fields: FieldNames, signatures: list[Signature], last_match_rows: list[int]
) -> None:
    """Give the kernel one pattern for each signature. One whose leading field is gone never applies."""
    field_indices = {name: index for index, name in enumerate(fields)}
    patterns = np.zeros(len(signatures), layout.PATTERN)
    allowances = np.zeros((len(signatures), CHANNEL_COUNT, 2, len(fields)))
    for index, signature in enumerate(signatures):
        onset = signature.onset
        min_statistic = ONSET_TOLERANCE * abs(onset.statistic) if onset.field in field_indices else np.inf
        field = field_indices.get(onset.field, 0)
        patterns[index] = (
            field,
            onset.channel,
            np.sign(onset.statistic),
            min_statistic,
            *(signature.values if onset.field in field_indices else (np.nan, np.nan)),
            last_match_rows[index],
        )
        for peak in signature.peaks:
            if peak.field in field_indices:
                column = (index, peak.channel, UP if peak.statistic > 0 else DOWN, field_indices[peak.field])
                allowances[column] = max(allowances[column], PEAK_TOLERANCE * min(abs(peak.statistic), 1e30))
    allowances[:, DEVIATION_CHANNELS] = allowances[:, DEVIATION_CHANNELS].max(axis=1, keepdims=True)
    allowances[:, SHIFT] = allowances[:, [SHIFT, LEVEL]].max(axis=1)  # A longer run would raise it.
    allowances[:, SPIKE] = allowances[:, SPIKE].max(axis=1, keepdims=True)  # The return is a spike too.
    tiles = np.zeros((len(signatures), count_tiles(len(fields))), layout.ALLOWANCE_TILE)
    set_member(tiles, "allowance", allowances)
    state.set_arrays(patterns=patterns, allowances=tiles)


@jit(allocates=False, inline=True)
def mask_accepted_values(stream: Record, work: Record) -> None:
    for pattern in get_patterns(stream):
        if pattern.min_value <= work.value[pattern.field] <= pattern.max_value:
            work.standardized[pattern.field] = np.nan
            work.statistic[SEASON, pattern.field] = np.nan
            pattern.last_match_row = stream.row_count


@jit(allocates=False, python_callable=False)
def _is_active(stream: Record, work: Record, index: int) -> bool:
    pattern = get_patterns(stream)[index]
    leading = pattern.sign * work.statistic[pattern.channel, pattern.field]
    if pattern.channel in DEVIATION_CHANNELS:
        leading = -np.inf
        for channel in DEVIATION_CHANNELS:
            if pattern.sign * work.statistic[channel, pattern.field] > leading:  # False for NaN
                leading = pattern.sign * work.statistic[channel, pattern.field]
    allowance = get_allowances(stream)[index, pattern.field // LANES].allowance
    if leading > allowance[pattern.channel, UP if pattern.sign > 0 else DOWN, pattern.field % LANES]:
        return False
    return bool(leading >= pattern.min_statistic or stream.row_count - pattern.last_match_row <= HOLD_ROWS)


@jit(allocates=False, python_callable=False)
def apply_patterns(stream: Record, work: Record) -> None:
    """Lower each flagged entry of `work.channel_score` that a pattern explains, and zero its statistic."""
    patterns = get_patterns(stream)
    if not len(patterns):
        return
    for index in range(len(patterns)):
        if not _is_active(stream, work, index):
            continue
        for field in range(stream.config.field_count):
            allowance = get_allowances(stream)[index, field // LANES].allowance
            for channel in range(CHANNEL_COUNT):
                statistic = work.statistic[channel, field]
                limit = allowance[channel, UP if statistic > 0 else DOWN, field % LANES]
                if work.channel_score[channel, field] >= 1 and abs(statistic) <= limit:
                    work.channel_score[channel, field] = EXPLAINED_SCORE
                    patterns[index].last_match_row = stream.row_count
    for field in range(stream.config.field_count):
        for channel in range(CHANNEL_COUNT):
            if work.channel_score[channel, field] == EXPLAINED_SCORE:
                work.statistic[channel, field] = 0.0
