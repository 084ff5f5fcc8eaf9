"""An operator's commands. `Engine` applies them between two rows."""

from typing import Literal

from streamdet.engine.stream import Stream
from streamdet.incidents.events import Incident
from streamdet.incidents.record import Mark

Action = Literal["silence", "freeze", "thaw", "accept", "reset"]


def apply_command(
    stream: Stream, action: Action, until: float = 0.0, then_accept: bool = False
) -> str | None:
    scorer = stream.scorer
    status = scorer.get_status()
    stream.mark_unsaved()
    match action:
        case "silence":
            stream.counters.silenced_until = until
            stream.counters.reset_after_silence = then_accept
            scorer.set_mode(is_frozen=status.is_frozen, is_silenced=True)
        case "freeze":
            scorer.set_mode(is_frozen=True, is_silenced=status.is_silenced)
        case "thaw":
            scorer.set_mode(is_frozen=False, is_silenced=False)
        case "accept":
            return _accept(stream)
        case "reset":
            stream.reset(stream.fields)
    return None


def _accept(stream: Stream) -> str:
    """Act on the unconfirmed change, else the open incident, else the drift reference, and say which."""
    stream.counters.training = None
    if change := stream.incidents.unconfirmed_change:
        stream.incidents.unconfirmed_change = None
        return f"confirmed the change {_describe_incident(change)}"
    incident = stream.scorer.get_open_incident()
    stream.scorer.accept()
    if incident:
        return f"accepted the open incident {_describe_incident(incident)}"
    return "made the present the reference for drift"


def _describe_incident(incident: Incident) -> str:
    return f"in {', '.join(cause.field for cause in incident.causes)} from row {incident.first_row:,}"


def mark_incident(stream: Stream, incident: Incident, mark: Mark) -> None:
    """Either mark clears `unconfirmed_change`, if that is this incident."""
    if mark == "normal":
        stream.scorer.mark_normal(incident)
    else:
        stream.scorer.mark_fault(incident)
    stream.mark_unsaved()
    change = stream.incidents.unconfirmed_change
    if change and change.first_row == incident.first_row:
        stream.incidents.unconfirmed_change = None


def is_silence_over(stream: Stream, wall_time: float) -> bool:
    """A stream that was never silenced has a `silenced_until` of 0, and is spared the cost of a status."""
    return 0 < stream.counters.silenced_until <= wall_time and stream.scorer.get_status().is_silenced


def end_silence(stream: Stream) -> None:
    stream.mark_unsaved()
    stream.scorer.set_mode(is_frozen=stream.scorer.get_status().is_frozen, is_silenced=False)
    if stream.counters.reset_after_silence:
        stream.reset(stream.fields)
