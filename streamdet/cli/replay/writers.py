"""Writes `replay --output`, with a line for each row, and `--templates`, with a line for each log event."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from streamdet.errors import SettingsError
from streamdet.logs import Template

VERDICT_SUFFIXES = (".csv", ".jsonl", ".parquet")


def validate_output_path(
    option: str, path: Path, suffixes: Sequence[str], input_paths: Sequence[str]
) -> None:
    if path.suffix.lower() not in suffixes:
        raise SettingsError(f"{option} must end in {', '.join(suffixes)}, not {path.name!r}")
    if path.exists() and any(
        Path(input_path).exists() and path.samefile(input_path) for input_path in input_paths
    ):
        raise SettingsError(f"{option} would overwrite the input {path}")
    if not path.parent.is_dir():
        raise SettingsError(f"{option}: there is no directory {path.parent}")


def _escape_formulas(*columns: str) -> pl.Expr:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return pl.col(*columns).str.replace(r"^[=+\-@\t\r]", "'$0")


def write_templates(path: Path, event_templates: list[Template]) -> None:
    if not event_templates:
        raise SettingsError("--templates requires a log; if the input is one, pass --format log")
    frame = pl.DataFrame({"template": [template.text for template in event_templates]})
    frame.with_columns(_escape_formulas("template")).with_row_index("event").write_csv(path)


class VerdictWriter:
    """The first rows create the file, so an unreadable input leaves an existing one intact."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._suffix = path.suffix.lower()
        self._has_written = False
        # Parquet cannot be appended to, so chunks are spooled beside the output, and merged by `close`.
        self._spool_directory: TemporaryDirectory[str] | None = None
        self._spool_paths: list[Path] = []

    def write(self, verdicts: pl.DataFrame) -> None:
        microseconds = (pl.col("time") * 1e6).round().cast(pl.Int64, strict=False)
        verdicts = verdicts.with_columns(microseconds.cast(pl.Datetime("us", "UTC")))
        if self._suffix == ".parquet":
            return self._spool_chunk(verdicts)
        verdicts = verdicts.with_columns(pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ"))
        with self._path.open("ab" if self._has_written else "wb") as file:
            if self._suffix == ".jsonl":
                verdicts.write_ndjson(file)
            else:
                verdicts = verdicts.with_columns(_escape_formulas("stream", "cause"))
                verdicts.write_csv(file, include_header=not self._has_written)
        self._has_written = True

    def close(self) -> None:
        if self._spool_directory:
            with self._spool_directory:
                pl.scan_ipc(self._spool_paths, glob=False).sink_parquet(self._path)

    def _spool_chunk(self, verdicts: pl.DataFrame) -> None:
        if self._spool_directory is None:
            self._spool_directory = TemporaryDirectory(prefix=".streamdet-", dir=self._path.parent)
        self._spool_paths.append(Path(self._spool_directory.name, f"{len(self._spool_paths)}.arrow"))
        verdicts.write_ipc(self._spool_paths[-1], compression="lz4")
