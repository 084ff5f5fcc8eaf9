"""What a scorer reports about an incident. docs/messages.md documents the keys."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

EventKind = Literal["opened", "escalated", "closed", "accepted"]
AcceptReason = Literal["lasting", "recurring", "operator"]
CloseReason = Literal["silenced", "reset", "expired", "restart", "replayed"]
Severity = Literal["warning", "critical"]


class Cause(Struct, omit_defaults=True):
    """One field's contribution to a flag or an incident.

    In a log, `field` is a template, `value` is its count in the bucket, and `kind` names the anomaly.
    """

    field: str
    share: float
    value: float
    expected: float
    kind: str | None = None
    channel: str | None = None
    row: int | None = None  # of an incident's cause: the row of `value` and `expected`
    # Of a log incident's cause:
    total_count: int | None = None  # the template's events from the first flag to the last
    bucket_seconds: int | None = None
    examples: list[str] | None = None  # redacted lines


class Incident(Struct, omit_defaults=True):
    """An incident as of one event."""

    event: EventKind
    row: int  # of the event
    time: float | None
    first_row: int
    last_row: int  # the last flagged row
    first_time: float | None
    last_time: float | None
    flags: int
    peak: float
    causes: list[Cause]
    reason: AcceptReason | CloseReason | None = None
    severity: Severity | None = None
    signature: bytes = b""  # opaque; lets the scorer identify the incident in mark_normal and mark_fault

    @property
    def is_open(self) -> bool:
        return self.event in ("opened", "escalated")

    def to_message(self) -> dict[str, Any]:
        """Return the published keys as built-in types."""
        message: dict[str, Any] = msgspec.to_builtins(self)
        message.pop("signature", None)
        return message
