"""Puts a file's rows in time order, using temporary files so that memory stays bounded."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from streamdet.ingest.chunks import Chunk
from streamdet.ingest.files.forwarded import create_message_chunks
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.records import create_default_field_names

PARTITION_ROWS = 500_000
SAMPLE_STRIDE = 1000  # The partition boundaries are quantiles of every SAMPLE_STRIDE-th time.


def is_newest_first(chunk: Chunk) -> bool:
    steps = np.concatenate(
        [[0], *(np.diff(block.times) for block in chunk.blocks if block.times is not None)]
    )
    return bool((steps < 0).sum() > 4 * (steps > 0).sum())


def reverse_frames(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for index, frame in enumerate(frames):
            paths.append(Path(directory, str(index)))
            frame.reverse().write_parquet(paths[-1])
        yield from map(pl.read_parquet, reversed(paths))


def convert_to_messages(chunks: Iterator[Chunk], *, sort: bool) -> Iterator[Chunk]:
    """Encode each row as a JSON message, for `mapping.pattern` to join.

    Historians export one sensor after another, but the readings of a machine must be joined in time order.
    """
    frames = map(_encode_rows, chunks)
    for frame in _sort_by_time(frames) if sort else frames:
        yield from create_message_chunks(frame["line"].to_list(), BatchHeader("json"))


def _encode_rows(chunk: Chunk) -> pl.DataFrame:
    """Return the columns `line` and `time`, in file order."""
    block_indices_by_fields: dict[tuple[str, ...], list[int]] = {}
    for index, block in enumerate(chunk.blocks):
        fields = block.fields or create_default_field_names(block.rows.shape[1])
        block_indices_by_fields.setdefault(fields, []).append(index)
    frames = []
    for fields, block_indices in block_indices_by_fields.items():
        blocks = [chunk.blocks[index] for index in block_indices]
        row_blocks = np.repeat(np.arange(len(blocks)), [len(block.rows) for block in blocks])
        times = [np.full(len(block.rows), np.nan) if block.times is None else block.times for block in blocks]
        row_indices = np.concatenate([chunk.row_indices[index] for index in block_indices])
        seqs = {} if chunk.seqs is None else {"seq": pl.Series(chunk.seqs[row_indices]).replace(-1, None)}
        columns = {
            **seqs,
            "stream": pl.Series([block.stream for block in blocks]).gather(row_blocks),
            "time": np.concatenate(times),
            "values": pl.DataFrame(
                np.vstack([block.rows for block in blocks]), fields, orient="row"
            ).to_struct(),
        }
        line = pl.struct(pl.all()).struct.json_encode()
        if len(fields) == 1:  # A missing reading is a bad one, which ends forward filling.
            line = line.str.replace(r"null\}\}$", '"inf"}}')
        frames.append(
            pl.DataFrame(columns).select(line=line, time=pl.col("time").fill_nan(0), index=row_indices)
        )
    return pl.concat(frames).sort("index").drop("index")


def _sort_by_time(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        sampled_times = []
        for index, frame in enumerate(frames):
            frame = frame.sort("time", maintain_order=True)
            paths.append(Path(directory, str(index)))
            frame.write_parquet(paths[-1], row_group_size=10 * SAMPLE_STRIDE)
            sampled_times += frame["time"].gather_every(SAMPLE_STRIDE).to_list()
        boundaries = sorted(sampled_times)[:: PARTITION_ROWS // SAMPLE_STRIDE]
        for start, end in pairwise([*boundaries, np.inf]):
            is_in_partition = pl.col("time").is_between(start, end, closed="left")
            partition = pl.scan_parquet(paths, glob=False).filter(is_in_partition).collect()
            yield partition.sort("time", maintain_order=True)
