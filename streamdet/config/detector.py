"""The settings of one stream's detector."""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from streamdet.config.validation import SettingsSection
from streamdet.errors import SettingsError
from streamdet.timestamps.durations import parse_duration
from streamdet.timestamps.zones import load_timezone

# The class of each `method`, which implements `detection.protocol.Scorer`. It is imported on first use.
SCORERS = {
    "adaptive": "streamdet.detection.windowed.scorer:WindowedScorer",
    "classic": "streamdet.detection.windowed.scorer:WindowedScorer",
}
if TYPE_CHECKING:
    Method = str
else:
    Method = Literal[*SCORERS]

LOG_MIN_INCIDENT_ROWS = 6  # a log's rows are already smoothed
MAX_FIELDS = 2048
MAX_MISSING_CODES = 8
MAX_WINDOW = 1_000_000
DEFAULT_WINDOWS = {"adaptive": 1024, "classic": 3584}
WARMUP_ROWS = 400
SETTLE_ROWS = 10
Aggregate = Literal["mean", "last", "rms", "peak", "kurtosis", "bands"]


class FieldRule(SettingsSection, frozen=True):
    direction: Literal["both", "up", "down"] = "both"
    min_deviation: Annotated[float, Meta(ge=0)] = 0.0
    missing: Annotated[tuple[float, ...], Meta(max_length=MAX_MISSING_CODES)] = ()
    valid: tuple[float, float] | None = None
    period: Annotated[float, Meta(gt=0, le=1e100)] | None = None
    role: Literal["signal", "context"] = "signal"

    def __post_init__(self) -> None:
        if self.valid and not self.valid[0] < self.valid[1]:
            raise ValueError(
                f"valid requires [minimum, maximum] with minimum < maximum; got {list(self.valid)}"
            )


class AcceptanceLimits(NamedTuple):
    """How long a change must last to be accepted. INCIDENT_POLICY in detection/ says how they combine."""

    accept_rows: float = 1000
    timed_accept_rows: float = 1000
    accept_seconds: float = 3600
    slow_accept_rows: float = 7
    slow_accept_seconds: float = 4 * 86_400


class ActiveWhen(SettingsSection, frozen=True):
    field: str
    above: float = -math.inf
    below: float = math.inf
    settle: Annotated[int, Meta(ge=0)] | str = SETTLE_ROWS

    def __post_init__(self) -> None:
        if not self.above < self.below or (math.isinf(self.above) and math.isinf(self.below)):
            raise ValueError(
                "active_when requires above or below, and above < below; "
                f"got above={self.above:g}, below={self.below:g}"
            )
        if isinstance(self.settle, str):
            parse_duration(self.settle)


class DetectorSettings(SettingsSection, frozen=True):
    method: Method = "adaptive"
    false_alarm_rate: Annotated[float, Meta(ge=1e-12, le=0.2)] = 0.001
    window: Annotated[int, Meta(ge=32, le=MAX_WINDOW)] | None = None
    warmup: Annotated[int, Meta(ge=16)] | None = None
    refit_every: Annotated[int, Meta(ge=1)] | None = None
    support_fraction: Annotated[float, Meta(ge=0.5, le=1)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**31)] = 0
    accept_after: Annotated[int, Meta(ge=20)] | str | None = None
    min_incident: Annotated[int, Meta(ge=2)] | str | UnsetType = UNSET  # unset, the evidence decides
    season: Literal["auto", "off"] = "auto"
    timezone: str | None = None
    quiet_after: str | None = None
    expire_after: str = "30d"
    fields: dict[str, FieldRule] = field(default_factory=dict)
    active_when: ActiveWhen | None = None
    interval: str | None = None
    max_age: str | None = None
    aggregate: Annotated[tuple[Aggregate, ...], Meta(min_length=1)] = ("mean",)
    bands: tuple[Annotated[float, Meta(ge=0, le=1e12)], ...] = ()

    def __post_init__(self) -> None:
        for name in ("accept_after", "min_incident", "quiet_after", "expire_after", "interval", "max_age"):
            if isinstance(value := getattr(self, name), str):
                try:
                    parse_duration(value)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        load_timezone(self.timezone)
        if parse_duration(self.interval or "off") < 0.001:
            raise ValueError(f"interval must be at least 1ms; got {self.interval!r}")
        if len(set(self.aggregate)) < len(self.aggregate):
            raise ValueError(f"aggregate has a duplicate; got {list(self.aggregate)}")
        if len(self.bands) == 1 or list(self.bands) != sorted(set(self.bands)):
            raise ValueError(
                f"bands must be two or more increasing frequencies; got {list(self.bands)!r:.200}"
            )

    def fill_defaults(self, *, is_log: bool) -> Self:
        """Return a copy with the defaults of this kind of stream."""
        return (
            replace(self, min_incident=LOG_MIN_INCIDENT_ROWS)
            if is_log and self.min_incident is UNSET
            else self
        )

    def check_active_field(self, fields: Collection[str]) -> None:
        """Raise SettingsError unless `fields`, which are all of a stream's, include that of `active_when`."""
        if rule := self.active_when:
            source = rule.field.rpartition(".")[0] if self.interval else None
            if rule.field not in fields and source not in fields:
                raise SettingsError(f"active_when needs the field {rule.field!r}; there are {fields!r:.200}")

    def get_interval_seconds(self) -> float:
        """Return 0 if `interval` is unset or off."""
        seconds = parse_duration(self.interval or "off")
        return seconds if seconds < math.inf else 0.0

    def get_window_size(self) -> int:
        return self.window or DEFAULT_WINDOWS.get(self.method, DEFAULT_WINDOWS["classic"])

    def get_warmup_rows(self, fields: int) -> int:
        rows_per_field = 6 if self.method == "classic" else 0
        return self.warmup or min(max(WARMUP_ROWS, rows_per_field * fields), self.get_window_size())

    def get_max_refit_interval(self) -> int:
        return self.refit_every or (32_768 if self.method == "adaptive" else 1024)

    def get_acceptance_limits(self) -> AcceptanceLimits:
        if self.accept_after is None:
            return AcceptanceLimits()
        if isinstance(self.accept_after, int):
            return AcceptanceLimits(self.accept_after, self.accept_after, 0, math.inf, math.inf)
        seconds = parse_duration(self.accept_after)
        if math.isinf(seconds):
            return AcceptanceLimits(*[math.inf] * 5)
        return AcceptanceLimits(timed_accept_rows=2, accept_seconds=seconds, slow_accept_rows=math.inf)
