"""What the engine returns."""

from typing import NamedTuple

from msgspec import Struct

from streamdet.detection.model_summary import ModelSummary
from streamdet.detection.verdicts import VerdictBatch
from streamdet.incidents.events import Incident
from streamdet.numerics.array_types import Float64Array
from streamdet.records import RejectedInputError


class IncidentContext(NamedTuple):
    """What a plot of an incident needs, as of the row that opened it."""

    model: ModelSummary
    first_row: int  # the row number of values[0]
    values: Float64Array  # [row, field], up to the opening row; NaN where the scorer retains none


class IncidentEvent(NamedTuple):
    stream: str
    incident: Incident
    context: IncidentContext | None = None


class EngineOutput(Struct):
    """Each list is in the order of processing, which keeps the order of input within a stream."""

    verdicts: list[VerdictBatch]
    incident_events: list[IncidentEvent]
    rejections: list[RejectedInputError]
