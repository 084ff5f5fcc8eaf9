"""Collects the rows of many streams for one call of `Scorer.score_batch`."""

from array import array
from collections.abc import Buffer

import numpy as np

from streamdet.detection.verdicts import NO_MASK, VerdictBatch
from streamdet.engine.stream import Stream
from streamdet.numerics.array_types import Float64Array, UInt8Array

_NAN = np.float64(np.nan).tobytes()


class RowBuffer:
    """Each run is aligned to its stream's fields. All streams have the same `score_batch`."""

    __slots__ = ("_is_forward_filled", "row_counts", "streams", "times", "value_bytes", "value_parts")

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.row_counts = array("q")
        self.value_parts: list[Buffer] = []  # float64, which are not copied before `create_batch`
        self.value_bytes = 0
        self.times = array("d")
        self._is_forward_filled = bytearray()  # ends with the last block that had a mask

    def add_run(
        self,
        stream: Stream,
        rows: Float64Array,
        times: Float64Array | None,
        is_forward_filled: UInt8Array | None,
    ) -> None:
        if is_forward_filled is not None:
            self._is_forward_filled += bytes(self.value_bytes // 8 - len(self._is_forward_filled))
            self._is_forward_filled += np.ascontiguousarray(is_forward_filled).data
        self.streams.append(stream)
        self.row_counts.append(len(rows))
        self.value_parts.append(np.ascontiguousarray(rows))
        self.value_bytes += rows.nbytes
        self.times.frombytes(_NAN * len(rows) if times is None else times.tobytes())

    def create_batch(self, include_expected: bool) -> VerdictBatch:
        """The batch shares this buffer's memory, so add nothing afterwards."""
        values = np.frombuffer(bytearray().join(self.value_parts))
        mask = self._is_forward_filled
        return VerdictBatch(
            streams=[stream.name for stream in self.streams],
            fields=[stream.fields for stream in self.streams],
            row_counts=np.frombuffer(self.row_counts, np.int64),
            values=values,
            time=np.frombuffer(self.times),
            is_forward_filled=np.frombuffer(mask.ljust(len(values), b"\0"), np.uint8) if mask else NO_MASK,
            include_expected=include_expected,
        )
