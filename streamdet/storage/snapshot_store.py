"""The directory of snapshots: one file for each stream, replaced atomically."""

import ctypes
import fcntl
import hashlib
import io
import os
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from streamdet.atomic_write import write_atomically
from streamdet.engine.stream import Stream
from streamdet.errors import ServiceError, SettingsError
from streamdet.logger import logger
from streamdet.sharding import UNSHARDED, Shard
from streamdet.storage import format_1
from streamdet.storage.envelope import DamagedSnapshotError, NewerSnapshotError, get_format_number
from streamdet.storage.read_ahead import read_files
from streamdet.storage.snapshot import decode_snapshot

ROLLBACK_DIRECTORY_NAME = "streams-format-1"
REPLACED_DIRECTORY_NAME = "streams-replaced"
# From this many files, one syncfs is faster than an fsync of each, although it also flushes unrelated files.
MIN_SYNCFS_FILES = 100
_UNSAFE_CHARACTER = re.compile(r"[^A-Za-z0-9]")
_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)  # Linux only


def _get_file_stem(name: str) -> str:
    # The prefix is only for people. The hash tells streams apart, and no name can leave the directory.
    prefix = _UNSAFE_CHARACTER.sub("-", name[:40]).strip("-")
    return f"{prefix}_{hashlib.sha256(name.encode()).hexdigest()[:24]}"


class SnapshotStore:
    """Holds the directory's lock until it is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_count = 0
        self._directory = path / "streams"
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            self._directory.mkdir(0o700, exist_ok=True)
            self._directory_fd = os.open(self._directory, os.O_RDONLY)
        except OSError as error:
            raise ServiceError(f"cannot use the state directory {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._directory_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise ServiceError(f"another streamdet is using the state directory {path}") from None

    @staticmethod
    def is_state_directory(path: Path) -> bool:
        return (path / "streams").is_dir()

    def load(self, shard: Shard = UNSHARDED) -> list[Stream]:
        streams = self.decode_all(decode_snapshot)
        self.write_shard_count(shard.of)
        if (self.path / REPLACED_DIRECTORY_NAME).exists():
            threading.Thread(target=self._delete_replaced, daemon=True).start()
        own_streams = [stream for stream in streams if shard.owns(stream.name)]
        if foreign_count := len(streams) - len(own_streams):
            logger.warning(
                "%d snapshots are of other shards' streams; `streamdet reshard` moves them", foreign_count
            )
        return own_streams

    def decode_all[Decoded](self, decode: Callable[[bytes], Decoded]) -> list[Decoded]:
        """Decode every snapshot. Damaged ones are renamed, unless any is of a newer format."""
        decoded = []
        damage_by_path = {}
        format_1_paths = []
        file_names = sorted(os.listdir(self._directory))  # noqa: PTH208 (a glob takes several times as long)
        names = [name for name in file_names if name.endswith(".snapshot")]
        for name, data in zip(names, read_files(f"{self._directory}/{name}" for name in names), strict=True):
            try:
                decoded.append(decode(data))
                if get_format_number(data) == format_1.FORMAT_NUMBER:
                    format_1_paths.append(self._directory / name)
            except DamagedSnapshotError as error:
                damage_by_path[self._directory / name] = str(error)
            except NewerSnapshotError as error:
                raise SettingsError(
                    f"{self._directory / name} is from a newer streamdet: {error}. Nothing was changed."
                ) from None
        for path, damage in damage_by_path.items():
            new_path = path.replace(path.with_suffix(".damaged"))
            logger.error(
                "a damaged snapshot was set aside as %s (%s); its stream will warm up again", new_path, damage
            )
        self.damaged_count = len(damage_by_path)
        if format_1_paths:
            self._keep_for_rollback(format_1_paths)
        for name in file_names:
            if name.endswith(".partial"):
                (self._directory / name).unlink()
        return decoded

    def read_shard_count(self) -> int | None:
        """Return among how many directories the streams were last split, if they were."""
        with suppress(OSError, ValueError):
            return int((self.path / "shards").read_text())
        return None

    def write_shard_count(self, count: int) -> None:
        with suppress(OSError):  # it only lets `reshard` detect a forgotten directory
            if count > 1:
                write_atomically(self.path / "shards", str(count).encode())
            else:
                (self.path / "shards").unlink()

    def has_snapshot(self, name: str) -> bool:
        return self._get_path(name).exists()

    def read(self, name: str) -> bytes:
        return self._get_path(name).read_bytes()

    def stage(self, name: str, data: bytes) -> None:
        """Write a snapshot to a temporary file, for `commit`."""
        file_name = f"{_get_file_stem(name)}.snapshot.partial"
        try:
            try:
                self._write_file(file_name, data)
            except OSError:  # The files whose deletion was deferred may have filled the disk.
                self._delete_replaced()
                self._write_file(file_name, data)
        except OSError:
            (self._directory / file_name).unlink(missing_ok=True)
            raise

    def commit(self, names: Sequence[str], *, defers_deletion: bool = False) -> None:
        """Durably replace the snapshots of `names`. After a crash, each is the previous or the staged one.

        Freeing a file's blocks takes 2 ms on a disk that is mounted with `discard`, ten times as long as
        writing it. With `defers_deletion`, the previous files are kept until after the next `load`.
        """
        file_names = [_get_file_stem(name) + ".snapshot" for name in names]
        directory_fd = self._directory_fd
        if _syncfs and len(names) >= MIN_SYNCFS_FILES:
            if _syncfs(self._directory_fd) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        else:
            for file_name in file_names:
                with (self._directory / f"{file_name}.partial").open("rb+") as file:
                    os.fsync(file)
        if defers_deletion:
            self._link_as_replaced(file_names)
        for file_name in file_names:
            os.replace(f"{file_name}.partial", file_name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
        os.fsync(self._directory_fd)

    def set_aside(self, name: str) -> Path:
        return self._get_path(name).replace(self._get_path(name, ".superseded"))

    def mark_damaged(self, name: str) -> None:
        self.damaged_count += 1
        with suppress(FileNotFoundError):
            self._get_path(name).replace(self._get_path(name, ".damaged"))

    def delete(self, name: str) -> None:
        self._get_path(name).unlink(missing_ok=True)

    def close(self) -> None:
        os.close(self._directory_fd)

    def _write_file(self, file_name: str, data: bytes) -> None:
        """It avoids the `Path` and the terminal check of `Path.write_bytes`, which add up in a large stop."""
        with io.BufferedWriter(io.FileIO(f"{self._directory}/{file_name}", "w"), buffer_size=1) as file:
            file.write(data)

    def _link_as_replaced(self, file_names: list[str]) -> None:
        """It only saves time, so a file that is missing or cannot be linked is skipped."""
        directory = self.path / REPLACED_DIRECTORY_NAME
        with suppress(OSError):
            directory.mkdir(0o700)
        for file_name in file_names:
            with suppress(OSError):
                os.link(file_name, f"{directory}/{file_name}", src_dir_fd=self._directory_fd)

    def _delete_replaced(self) -> None:
        shutil.rmtree(self.path / REPLACED_DIRECTORY_NAME, ignore_errors=True)

    def _keep_for_rollback(self, paths: list[Path]) -> None:
        """Release 0.1.0 cannot read what will replace these files."""
        directory = self.path / ROLLBACK_DIRECTORY_NAME
        try:
            directory.mkdir(0o700, exist_ok=True)
            for path in paths:
                path.copy_into(directory)
        except OSError as error:
            logger.warning("cannot copy the format 1 snapshots to %s: %s", directory, error.strerror)
        else:
            logger.info(
                "%d snapshots still have format 1; %s keeps them for a rollback", len(paths), directory
            )

    def _get_path(self, name: str, suffix: str = ".snapshot") -> Path:
        return self._directory / f"{_get_file_stem(name)}{suffix}"
