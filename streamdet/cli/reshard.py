"""`streamdet reshard`: moves each stream's snapshot and incidents to its shard. It can be rerun."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from streamdet.cli.formatting import print_line, print_warning
from streamdet.errors import ServiceError, SettingsError
from streamdet.sharding import get_shard_index
from streamdet.storage.incident_store import IncidentStore
from streamdet.storage.snapshot import decode_stream_name
from streamdet.storage.snapshot_store import SnapshotStore
from streamdet.storage.write_ahead_log import has_segments


def move_snapshots(shard_directories: Sequence[Path], retired_directories: Sequence[Path]) -> None:
    shard_count = len(shard_directories)
    stream_counts = Counter[int]()  # by shard index
    moved_count = 0
    with ExitStack() as stack:
        stores = _open_stores([*shard_directories, *retired_directories], stack)
        # All snapshots are read first, so that one from a newer release aborts before any has moved.
        stream_names = {store: list(store.decode_all(decode_stream_name)) for store in stores}
        _move_incidents(stores, shard_count, stack)
        for source, names in stream_names.items():
            for name in names:
                shard_index = get_shard_index(name, shard_count)
                target = stores[shard_index]
                if target is source:
                    stream_counts[shard_index] += 1
                elif _move_snapshot(name, source, target):
                    stream_counts[shard_index] += 1
                    moved_count += 1
        for index, store in enumerate(stores):
            store.write_shard_count(shard_count if index < shard_count else 1)
    for index, directory in enumerate(shard_directories):
        print_line(f"shard {index}/{shard_count}: {stream_counts[index]:,} streams in {directory}")
    print_line(f"moved {moved_count:,} streams")


def _open_stores(directories: list[Path], stack: ExitStack) -> list[SnapshotStore]:
    """Lock the directories. Create new ones only if no previous shard is missing from the list."""
    if len({directory.resolve() for directory in directories}) < len(directories):
        raise SettingsError("each state directory must be listed only once")

    def open_store(directory: Path) -> SnapshotStore:
        return stack.enter_context(closing(SnapshotStore(directory)))

    existing = {
        directory: open_store(directory)
        for directory in directories
        if SnapshotStore.is_state_directory(directory)
    }
    for directory in existing:
        if has_segments(directory):
            raise ServiceError(
                f"the journal in {directory} has rows that are in no snapshot, since its daemon did not stop "
                "cleanly; start that daemon with its previous --shard, and stop it again"
            )
    expected_count = min(filter(None, (store.read_shard_count() for store in existing.values())), default=1)
    if len(existing) < expected_count:
        raise SettingsError(
            f"expected {expected_count} existing state directories, found {len(existing)}; "
            "list each daemon's state.dir, with --retire for one that is to be removed"
        )
    return [existing.get(directory) or open_store(directory) for directory in directories]


def _move_incidents(snapshot_stores: list[SnapshotStore], shard_count: int, stack: ExitStack) -> None:
    """This includes the incidents of expired streams. Each is deleted only after its copy is committed."""
    stores = [stack.enter_context(IncidentStore(store.path)) for store in snapshot_stores]
    for source in stores:
        names_by_target: dict[IncidentStore, list[str]] = {}
        for name in source.get_stream_names():
            names_by_target.setdefault(stores[get_shard_index(name, shard_count)], []).append(name)
        for target, names in names_by_target.items():
            if target is not source:
                source.copy_streams(names, target)
                source.delete_streams(names)


def _move_snapshot(name: str, source: SnapshotStore, target: SnapshotStore) -> bool:
    """Return False if target already has a snapshot of the stream, which it then keeps."""
    data = source.read(name)
    is_new = not target.has_snapshot(name)
    if is_new:
        target.stage(name, data)
        target.commit([name])
    if is_new or target.read(name) == data:
        source.delete(name)
    else:
        superseded_path = source.set_aside(name)
        print_warning(f"{target.path} keeps its own {name!r}; the other snapshot is now {superseded_path}")
    return is_new
