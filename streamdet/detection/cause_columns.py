"""The encoding of channels and causes in arrays, shared by the kernels and by `VerdictBatch`."""

# adaptive/channels.py defines the channels. Users see RANGE as "level".
LEVEL, RANGE, SHIFT, SPIKE, SEASON, NOISE, STUCK = range(7)
CHANNEL_COUNT = 7
CHANNEL_NAMES = ("level", "level", "shift", "spike", "season", "noise", "stuck")

MAX_CAUSES = 3
MIN_CAUSE_SHARE = 0.05  # for any cause but the leading one
# The columns of a cause. CAUSE_FIELD is an index into the stream's fields, or -1 for no cause.
CAUSE_FIELD, CAUSE_SHARE, CAUSE_VALUE, CAUSE_EXPECTED, CAUSE_CHANNEL = range(5)
CAUSE_COLUMN_COUNT = 5
