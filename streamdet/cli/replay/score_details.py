"""The scores that a report keeps at full resolution."""

import polars as pl

from streamdet.cli.replay.backtest import IS_FAULTY

MAX_ROWS = 100_000
MARGIN_ROWS = 64
COLUMNS = ("row", "time", "score")


class ScoreDetails:
    """All rows of an input of at most MAX_ROWS; of a longer one, those near the start or end of a fault."""

    def __init__(self) -> None:
        self._all_frames: list[pl.DataFrame] = []
        self._row_count = 0
        self._boundary_frames: list[pl.DataFrame] = []
        self._boundary_row_count = 0
        self._previous_rows: pl.DataFrame | None = None  # since a margin may span two chunks

    def add_verdicts(self, verdicts: pl.DataFrame) -> None:
        self._row_count += len(verdicts)
        if self._row_count <= MAX_ROWS:
            self._all_frames.append(verdicts.select("stream", *COLUMNS))
        if "label" in verdicts.columns and self._boundary_row_count < MAX_ROWS:
            self._add_boundary_rows(verdicts.select("stream", *COLUMNS, "label"))

    def partition_by_stream(self) -> dict[str, pl.DataFrame]:
        """Each frame has COLUMNS, and may repeat rows."""
        frames = self._all_frames if self._row_count <= MAX_ROWS else self._boundary_frames
        partitions = (
            pl.concat(frames).partition_by("stream", as_dict=True, include_key=False) if frames else {}
        )
        return {name: frame for (name,), frame in partitions.items()}

    def _add_boundary_rows(self, rows: pl.DataFrame) -> None:
        if self._previous_rows is not None:
            rows = pl.concat([self._previous_rows, rows])
        self._previous_rows = rows.filter(pl.col("row") >= pl.max("row").over("stream") - MARGIN_ROWS)
        is_boundary = (IS_FAULTY.shift() != IS_FAULTY).fill_null(False).cast(pl.UInt8)
        is_near_boundary = is_boundary.rolling_max(2 * MARGIN_ROWS + 1, min_samples=1, center=True) > 0
        selected = rows.filter(is_near_boundary.over("stream")).head(MAX_ROWS - self._boundary_row_count)
        self._boundary_frames.append(selected.drop("label"))
        self._boundary_row_count += len(selected)
