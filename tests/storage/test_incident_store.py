import math
import random
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from streamdet.errors import SettingsError
from streamdet.incidents.events import Cause
from streamdet.storage import incident_store
from streamdet.storage.incident_database import FILE_NAME, DamagedIncidentStoreError
from streamdet.storage.incident_store import IncidentFilter, IncidentStore
from tests.incident_records import create_incident, create_record

ALL = IncidentFilter()
# A record as schema version 1 stores it. Every later release must decode it.
VERSION_1_RECORD = (
    "de000ca26964b030303030303030303030303030303031a673747265616da470756d70a8696e636964656e748aa56576656e"
    "74a6636c6f736564a3726f776ea474696d65cb405b800000000000a966697273745f726f7764a86c6173745f726f776eaa66"
    "697273745f74696d65cb4059000000000000a96c6173745f74696d65cb405b800000000000a5666c6167730aa47065616bcb"
    "4008000000000000a66361757365739184a56669656c64a4666c6f77a57368617265cb3ff0000000000000a576616c7565cb"
    "4028000000000000a86578706563746564cb403fb33333333333a56f6e736574cb4059000000000000a567726f7570b03030"
    "3030303030303030303030303031ab67726f75705f6f6e736574cb4059000000000000aa757064617465645f6174cb405900"
    "0000000000aa6f70656e65645f726f776eab6f70656e65645f74696d65cb405b800000000000a96f70656e65645f6174cb40"
    "14000000000000a8656e6465645f6174cb4018000000000000a46d61726ba56661756c74"
)


@pytest.fixture
def store(tmp_path):
    with IncidentStore(tmp_path) as store:
        yield store


def get_numbers(records):
    return [int(record.id, 16) for record in records]


def test_record_and_plot_survive_reopening(tmp_path):
    incident = create_incident(signature=b"\0\xff", causes=[Cause("'; --", 1.0, math.inf, math.nan)])
    with IncidentStore(tmp_path) as store:
        store.save([create_record(1, 'pump "7"; %', incident=incident)], [(create_record(1).id, b"plot")])
    with IncidentStore(tmp_path, read_only=True) as store:
        (record,) = store.list_records(IncidentFilter(streams=['pump "7"; %']))
        assert store.get_plot(record.id) == b"plot"
    (cause,) = record.incident.causes
    assert (record.incident.signature, cause.field, cause.value) == (b"\0\xff", "'; --", math.inf)
    assert math.isnan(cause.expected)
    assert (tmp_path / FILE_NAME).stat().st_mode & 0o077 == 0


def test_version_1_record_is_decoded(store):
    store.save([create_record(1)])
    with closing(sqlite3.connect(store.path, autocommit=True)) as connection:
        connection.execute("UPDATE incidents SET record = ?", [bytes.fromhex(VERSION_1_RECORD)])
    assert store.list_records(ALL) == [create_record(1, mark="fault", opened_at=5.0, ended_at=6.0)]


def test_saving_again_replaces_the_record_and_keeps_its_plot(store):
    opened = create_record(1, event="opened")
    store.save([opened], [(opened.id, b"plot")])
    store.save([create_record(1)])
    assert store.list_records(ALL) == [create_record(1)]
    assert store.count_records(IncidentFilter(is_open=True)) == 0
    assert store.get_plot(opened.id) == b"plot"


@pytest.mark.parametrize("seed", range(10))
def test_filtered_page_equals_filtering_in_python(store, seed):
    generator = random.Random(seed)
    records = [
        create_record(number, generator.choice("abcd"), generator.choice(["opened", "closed"]))
        for number in generator.sample(range(200), 200)
    ]
    store.save(records)
    streams = generator.sample("abcde", generator.randint(0, 3))
    min_onset = generator.choice([None, 5000.0])
    is_open = generator.choice([None, True, False])
    selection = IncidentFilter(streams=streams, min_onset=min_onset, is_open=is_open)
    expected = [
        record
        for record in sorted(records, key=lambda record: -record.onset)
        if record.stream in streams and record.onset >= (min_onset or 0) and is_open in (None, record.is_open)
    ]
    assert store.count_records(selection) == len(expected)
    assert store.list_records(selection, limit=7, offset=3) == expected[3:10]


def test_priority_order_lists_open_incidents_first_and_groups_by_onset(store):
    group = {"group": "outage", "group_onset": 400.0}
    members = [create_record(number, f"pump-{number}", **group) for number in (4, 5, 3)]
    store.save([create_record(1, event="opened"), create_record(2), *members, create_record(9)])
    records = store.list_records(ALL, order="priority")
    assert get_numbers(records) == [1, 9, 3, 4, 5, 2]
    assert store.summarize_groups(records) == {"outage": (3, members[2].id, "pump-3")}


def test_prune_deletes_old_ended_incidents_with_their_plots_and_streams(store):
    records = [create_record(1, "a", event="opened"), create_record(2, "b"), create_record(3, "c")]
    store.save(records, [(record.id, b"plot") for record in records])
    while store.prune(min_updated_at=250, max_bytes=2**30):
        pass
    assert get_numbers(store.list_records(ALL)) == [3, 1]
    assert store.get_plot(records[1].id) is None
    assert sorted(store.get_stream_names()) == ["a", "c"]


@pytest.mark.parametrize(("max_bytes", "keeps_all_records"), [(2_000_000, True), (400_000, False)])
def test_prune_meets_the_size_limit_by_deleting_plots_first(store, monkeypatch, max_bytes, keeps_all_records):
    monkeypatch.setattr(incident_store, "MIN_PLOT_COUNT", 10)
    records = [create_record(number) for number in range(1000)]
    store.save(records, [(record.id, bytes(5000)) for record in records])
    while store.prune(min_updated_at=0, max_bytes=max_bytes):
        pass
    assert max_bytes * 0.7 < store.get_used_bytes() <= max_bytes
    assert (store.count_records(ALL) == 1000) == keeps_all_records
    assert store.get_plot(records[0].id) is None
    assert store.get_plot(records[-1].id) is not None


def test_copy_streams_is_idempotent(store):
    records = [create_record(1, "a"), replace(create_record(2, "b"), mark="normal")]
    store.save(records, [(records[1].id, b"plot")])
    with IncidentStore(directory=None) as target:
        store.copy_streams(["b"], target)
        store.copy_streams(["b"], target)
        assert target.list_records(ALL) == records[1:]
        assert target.get_plot(records[1].id) == b"plot"
    store.delete_streams(["b"])
    assert store.list_records(ALL) == records[:1]


def test_reading_an_absent_store_creates_no_file(tmp_path):
    with IncidentStore(tmp_path, read_only=True) as store:
        assert store.list_records(ALL) == []
    assert list(tmp_path.iterdir()) == []


def test_newer_schema_is_refused_and_unchanged(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 99")
    content = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(SettingsError, match="newer streamdet"):
        IncidentStore(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == content


def test_file_that_is_no_database_is_reported_as_damaged(tmp_path):
    (tmp_path / FILE_NAME).write_bytes(b"not a database" * 100)
    with pytest.raises(DamagedIncidentStoreError):
        IncidentStore(tmp_path)
