"""The fixtures were written by release 0.1.0, and are never written again."""

import json
import shutil
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamdet import Detector
from streamdet.engine.status import get_status
from streamdet.single_stream import SingleStreamEngine, parse_detector_settings
from streamdet.storage.envelope import DamagedSnapshotError, unwrap_body, wrap_body
from streamdet.storage.snapshot import decode_snapshot
from streamdet.storage.snapshot_store import SnapshotStore
from tests.engine.harness import EngineHarness, encode_stream, generate_faulty_rows, generate_normal_rows

STATE_DIRECTORY = Path(__file__).parent / "state_format_1"
SNAPSHOT_PATHS = sorted(Path(__file__).parent.rglob("*.snapshot"))


def read_fixture(name):
    return (Path(__file__).parent / "format_1" / f"{name}.snapshot").read_bytes()


def test_state_directory_opens_with_the_released_statuses():
    harness = EngineHarness(**tomllib.loads((STATE_DIRECTORY / "settings.toml").read_text()))
    for path in sorted(STATE_DIRECTORY.glob("streams/*")):
        harness.engine.add_stream(decode_snapshot(path.read_bytes()))
    statuses = [msgspec.to_builtins(get_status(stream)) for stream in harness.engine.streams.values()]
    assert statuses == json.loads((STATE_DIRECTORY / "status.json").read_text())["streams"]


@pytest.mark.parametrize("path", SNAPSHOT_PATHS, ids=lambda path: path.stem.partition("_")[0])
def test_migrated_stream_survives_a_round_trip(path):
    migrated = encode_stream(decode_snapshot(path.read_bytes()))
    assert encode_stream(decode_snapshot(migrated)) == migrated


@pytest.mark.parametrize("name", ["accepted", "frozen", "long", "single", "wide"])
def test_migrated_stream_scores_from_its_first_row_in_every_interface(name):
    (path,) = STATE_DIRECTORY.glob(f"streams/{name}_*")
    stream = decode_snapshot(path.read_bytes())
    rows = generate_normal_rows(3, len(stream.fields))
    daemon = EngineHarness(defers_fits=True)
    daemon.engine.add_stream(stream)
    daemon.feed_rows(name, rows)
    # A Spark checkpoint holds the same bytes, and is opened like this.
    spark = SingleStreamEngine(name, parse_detector_settings({}), path.read_bytes())
    assert np.isfinite(daemon.get_scores(name)).all()
    np.testing.assert_array_equal(spark.process(None, rows, None).score, daemon.get_scores(name))
    np.testing.assert_array_equal(Detector.load(path).process(rows).score, daemon.get_scores(name))


def test_default_settings_keep_a_migrated_window_whole():
    (path,) = STATE_DIRECTORY.glob("streams/long_*")
    stream = decode_snapshot(path.read_bytes())
    EngineHarness().engine.add_stream(stream)
    assert stream.scorer.export_state().window_size > 3000


def test_format_1_files_are_kept_for_a_rollback(tmp_path):
    shutil.copytree(STATE_DIRECTORY / "streams", tmp_path / "streams")
    with closing(SnapshotStore(tmp_path)) as store:
        for stream in store.load():
            store.stage(stream.name, encode_stream(stream))
            store.commit([stream.name])
        store.load()
    assert (tmp_path / "streams-format-1").stat().st_mode & 0o077 == 0  # The templates are not redacted.
    kept = {path.name: path.read_bytes() for path in (tmp_path / "streams-format-1").iterdir()}
    assert kept == {path.name: path.read_bytes() for path in STATE_DIRECTORY.glob("streams/*")}


def test_migrated_stream_continues_its_incident():
    harness = EngineHarness(detector={"window": 512})
    harness.engine.add_stream(decode_snapshot(read_fixture("rows")))
    harness.feed_rows("rows", generate_faulty_rows(600, 0, 50, seed=1))
    scores = harness.get_scores("rows")
    (incident,) = harness.incidents["rows"]
    assert (scores[:50] >= 1).all() and (scores[100:] >= 1).mean() < 0.01
    assert (incident.event, incident.first_row, incident.causes[0].field) == ("closed", 1500, "f2")


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("rows", ("detector", "head", "slot"), 10**7),
        ("rows", ("detector", "head", "slot"), -2),
        ("rows", ("detector", "head", "used"), 10**7),
        ("rows", ("detector", "head", "phase"), 9),
        ("rows", ("detector", "fields"), []),
        ("rows", ("detector", "settings", "window"), 32),
        ("rows", ("detector", "arrays", "live", 1), [1, 8]),
        ("rows", ("detector", "arrays", "window.stretches", 2), b""),
        ("fitting", ("detector", "arrays", "pending.model.numbers", 0), "<f4"),
        ("joined", ("step", "clock"), []),
        ("joined", ("step", "sums"), b""),
        ("log", ("step", "templates", 0, 0), 10**7),
        ("log", ("step", "tally", "table"), b""),
    ],
)
def test_invalid_size_or_index_behind_a_correct_checksum_is_damage(name, keys, value):
    body = parent = msgspec.msgpack.decode(unwrap_body(read_fixture(name), 1)[1])
    for key in keys[:-1]:
        parent = parent[key]
    parent[keys[-1]] = value
    with pytest.raises(DamagedSnapshotError):
        decode_snapshot(wrap_body(1, msgspec.msgpack.encode(body)))
