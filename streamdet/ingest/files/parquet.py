"""Reads Parquet files. Polars' own reader panics on fixed UTC offsets and rejects 256-bit decimals."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import polars as pl
lazy import pyarrow.parquet

from streamdet.errors import UnreadableFileError
from streamdet.ingest.tables.arrow import convert_arrow_table

PARQUET_MAGIC = b"PAR1"
_BATCH_ROWS = 32_768


def read_parquet(file: IO[bytes]) -> Iterator[pl.DataFrame]:
    try:
        yield from map(convert_arrow_table, pyarrow.parquet.ParquetFile(file).iter_batches(_BATCH_ROWS))
    except pyarrow.ArrowException, OSError:
        raise UnreadableFileError("the Parquet file is truncated, corrupt or encrypted") from None


def read_parquet_timezone(path: str) -> str | None:
    """Return the zone of the first timestamp column that has one; None if `path` is not a Parquet file."""
    if not Path(path).is_file():
        return None
    with suppress(OSError), Path(path).open("rb") as file:
        if file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC:
            with suppress(pyarrow.ArrowException):  # `read_parquet` reports it
                zones = (
                    getattr(column_type, "tz", None)
                    for column_type in pyarrow.parquet.read_schema(file).types
                )
                return next(filter(None, zones), None)
    return None
