"""The body of a current snapshot, in MessagePack."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from streamdet.aggregation import IntervalState
from streamdet.config.detector import MAX_FIELDS, DetectorSettings
from streamdet.detection.saved_array import SavedArray
from streamdet.engine.stream import StreamCounters
from streamdet.incidents.tracker import IncidentTracker
from streamdet.logs import LogState
from streamdet.records import Block, Count, FieldNames

FORMAT_NUMBER = 2
Width = Annotated[int, Meta(ge=1, le=MAX_FIELDS)]


class SavedBlock(Struct, array_like=True):
    """Rows that were waiting for a fit."""

    fields: FieldNames | None
    row_count: Count
    width: Width
    rows: SavedArray
    times: SavedArray | None
    is_forward_filled: SavedArray | None

    @classmethod
    def from_block(cls, block: Block) -> Self:
        row_count, width = block.rows.shape
        return cls(
            fields=block.fields,
            row_count=row_count,
            width=width,
            rows=SavedArray.from_array(block.rows),
            times=None if block.times is None else SavedArray.from_array(block.times),
            is_forward_filled=None
            if block.is_forward_filled is None
            else SavedArray.from_array(block.is_forward_filled),
        )

    def to_block(self, stream: str) -> Block:
        if self.fields is not None and not len(self.fields) == len(set(self.fields)) == self.width:
            raise ValueError(f"a deferred block does not have {self.width} distinct field names")
        shape = (self.row_count, self.width)
        return Block(
            stream,
            self.fields,
            rows=self.rows.to_array(np.float64, shape),
            times=self.times.to_array(np.float64, shape[:1]) if self.times else None,
            is_forward_filled=self.is_forward_filled.to_array(np.uint8, shape)
            if self.is_forward_filled
            else None,
        )


class Snapshot[ScorerState](Struct):
    """`ScorerState` is the `state_type` of the scorer class, which `settings` and `aggregator` determine."""

    name: str
    fields: Annotated[FieldNames, Meta(min_length=1, max_length=MAX_FIELDS)]
    settings: DetectorSettings
    counters: StreamCounters
    incidents: IncidentTracker
    aggregator: LogState | IntervalState | None
    scorer: ScorerState
    backlog: list[SavedBlock] = []
    width_mismatch_count: Count = 0
