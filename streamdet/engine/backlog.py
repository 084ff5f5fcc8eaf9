"""The entries of a stream's backlog: the rows that wait for a fit or for a time slice."""

from collections.abc import Buffer

import numpy as np

from streamdet.records import Block


class RowQueue:
    """Aligned rows that were deferred a few at a time. A `Block` for each would cost more than scoring it."""

    __slots__ = ("times", "values", "width")

    def __init__(self, width: int) -> None:
        self.width = width
        self.values = bytearray()
        self.times = bytearray()

    def add_rows(self, values: Buffer, times: Buffer) -> None:
        """Both buffers hold contiguous float64 numbers."""
        self.values += values
        self.times += times

    def copy_to_block(self, stream_name: str) -> Block:
        rows = np.frombuffer(bytes(self.values)).reshape(-1, self.width)
        return Block(stream_name, None, rows, np.frombuffer(bytes(self.times)))


type BacklogEntry = Block | RowQueue
