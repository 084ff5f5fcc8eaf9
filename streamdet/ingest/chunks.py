"""The output of the file readers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from streamdet.ingest.batches import MessageBatch
from streamdet.ingest.options import FileOptions
from streamdet.numerics.array_types import Float64Array, Int64Array
from streamdet.records import Block


class Chunk(NamedTuple):
    """Consecutive table rows as one block per stream, or log lines, or encoded messages."""

    blocks: list[Block]
    row_indices: list[Int64Array]  # For each block, the positions of its rows in the chunk.
    labels: Float64Array | None = None  # In file order.
    lines: list[str] | None = None
    messages: MessageBatch | None = None
    is_long_format: bool = False  # Each block has the readings of one sensor.
    seqs: Int64Array | None = None  # In file order; -1 where a row has none.


@dataclass
class ReadDiagnostics:
    """The detected properties of a file, and what was skipped."""

    properties: dict[str, str] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def record_skipped(self, reason: str, count: int, example: str) -> None:
        self.skipped[reason] += count
        self.examples.setdefault(reason, example)

    def format_warnings(self) -> list[str]:
        return [
            f"{reason}: {count:,}, such as {self.examples[reason]}" for reason, count in self.skipped.items()
        ]


class ChunkReader(Protocol):
    """A source that `replay` can read: a file, a pipe or a Prometheus server."""

    path: str
    options: FileOptions
    diagnostics: ReadDiagnostics

    @property
    def bytes_read(self) -> int: ...

    @property
    def modification_time(self) -> float | None: ...

    def __iter__(self) -> Iterator[Chunk]: ...
