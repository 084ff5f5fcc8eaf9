"""Crash-safe file replacement."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the content of `path`. After a crash, it has either the previous content or `data`."""
    temporary_path = path.with_name(f"{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
