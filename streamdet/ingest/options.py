"""The options of the file readers."""

from dataclasses import dataclass

from streamdet.config.samples import SampleLayout
from streamdet.ingest.mapping import IDENTITY_MAPPER, FieldMapper
from streamdet.records import DEFAULT_STREAM


@dataclass(frozen=True)
class FileOptions:
    """The fields up to `sheet` are the command-line options of the same name."""

    format: str | None = None
    stream: str | None = None
    ignore: tuple[str, ...] = ()
    label: str | None = None
    encoding: str | None = None
    timezone: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    mapping: FieldMapper = IDENTITY_MAPPER
    samples: SampleLayout | None = None
    now: float | None = None  # Resolves a missing year in a pipe.
    start_time: float = 0.0  # Of the first sample, in the format "samples".
    is_live: bool = False  # Yield each line on arrival instead of filling a chunk.
    for_daemon: bool = False  # Yield long-format tables as messages, which the daemon's mapping may join.

    @property
    def default_stream(self) -> str:
        return self.stream or DEFAULT_STREAM
