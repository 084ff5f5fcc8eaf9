"""The SQLite file of the incident store: its schema, connections, transactions and errors.

The database is in write-ahead-log mode, so readers never wait for the writer. `PRAGMA user_version` holds the
schema version.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from streamdet.errors import ServiceError, SettingsError

FILE_NAME = "incidents.sqlite3"
SCHEMA_VERSION = 1
BUSY_TIMEOUT_SECONDS = 2.0

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS streams (
    stream_key INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
);
CREATE TABLE IF NOT EXISTS incidents (
    incident_key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    stream_key INTEGER NOT NULL REFERENCES streams,
    first_row INTEGER NOT NULL,
    is_open INTEGER NOT NULL,
    onset REAL NOT NULL,
    group_id TEXT NOT NULL,
    group_onset REAL NOT NULL,
    updated_at REAL NOT NULL,
    record BLOB NOT NULL  -- IncidentRecord as MessagePack; the other columns repeat its fields for indexing
);
CREATE TABLE IF NOT EXISTS plots (
    incident_key INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE,
    plot BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_onset ON incidents (onset, first_row, stream_key);
CREATE INDEX IF NOT EXISTS by_priority
    ON incidents (is_open DESC, group_onset DESC, group_id, onset, stream_key);
CREATE INDEX IF NOT EXISTS by_stream ON incidents (stream_key, onset, first_row);
CREATE INDEX IF NOT EXISTS by_group ON incidents (group_id, onset);
CREATE INDEX IF NOT EXISTS by_update ON incidents (updated_at);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


class IncidentStoreError(ServiceError):
    """The database cannot be read or written."""


class DamagedIncidentStoreError(IncidentStoreError):
    """The file is corrupt, or is not an SQLite database."""


class IncidentDatabase:
    """One connection; each thread opens its own."""

    def __init__(self, directory: Path | None, *, read_only: bool = False) -> None:
        """Open the store in a state directory, or a temporary store if `directory` is None.

        A `read_only` store whose file does not exist is empty.
        """
        self.path = directory / FILE_NAME if directory else None
        with self._translate_errors():
            self._connection = self._connect(read_only)
            try:
                self._initialize_schema(read_only)
            except Exception:
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def get_used_bytes(self) -> int:
        statement = """
            SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size
        """
        return int(self._query(statement)[0][0])

    def _connect(self, read_only: bool) -> sqlite3.Connection:
        if self.path is None or (read_only and not self.path.exists()):
            return sqlite3.connect("", autocommit=True)
        if not self.path.exists():
            self.path.touch(0o600)
        # A read-only connection cannot remove the write-ahead log when it closes, so `query_only` is used.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS, autocommit=True)

    def _initialize_schema(self, read_only: bool) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise SettingsError(
                f"{self.path} is from a newer streamdet: its schema version is {version}, "
                f"and this release reads up to {SCHEMA_VERSION}. Nothing was changed."
            )
        if version == 0 and read_only:  # the writer has only just created the file
            self._connection.close()
            self._connection = sqlite3.connect("", autocommit=True)
        if not read_only:  # also for an existing file, since a restored backup is in another mode
            self._connection.execute("PRAGMA journal_mode = WAL")
        if version == 0:
            self._connection.executescript(_SCHEMA)
        self._connection.executescript(
            f"PRAGMA query_only = {read_only}; PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL;"
            f"PRAGMA journal_size_limit = {16 << 20}"
        )

    def _query(self, statement: str, *parameters: object) -> list[Any]:
        with self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors():
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield self._connection
                self._connection.execute("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise DamagedIncidentStoreError(
                    f"the incident store {self.path} is damaged: {error}"
                ) from None
            raise IncidentStoreError(f"cannot use the incident store {self.path}: {error}") from None


def set_aside_store(directory: Path) -> Path:
    """Rename a damaged store and its write-ahead log to `*.damaged`. Return the store's new path."""
    for suffix in ("-wal", "-shm", ""):
        path = directory / f"{FILE_NAME}{suffix}"
        if path.exists():
            path.replace(directory / f"{FILE_NAME}.damaged{suffix}")
    return directory / f"{FILE_NAME}.damaged"
