import json
import shutil
import signal
import sqlite3
import sys
import time
import urllib.error
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from streamdet import Sender
from streamdet.storage.incident_database import FILE_NAME
from streamdet.storage.incident_store import IncidentStore
from tests.daemons import Daemon, fetch_text, receive_messages, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows
from tests.incident_records import create_record

YESTERDAY = int(time.time()) - 86_400


@pytest.fixture
def list_incidents(run_command):
    def run(daemon, *arguments):
        result = run_command("incidents", *arguments, "--json", "--config", daemon.config)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


def call_api(daemon, path):
    return json.loads(fetch_text(f"{daemon.http}/api/{path}"))


def omit_transport_keys(message):
    return {key: value for key, value in message.items() if key not in ("run", "seq")}


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_ended_incident_and_its_plot_survive_a_restart(daemon, list_incidents, signal_number):
    subscriber = daemon.start().subscribe("incident.")
    rows = generate_faulty_rows(1400, 1000, 1060)
    daemon.send_block("pump", rows, time=YESTERDAY, rate=1)
    opened, closed = receive_messages(subscriber, 2)
    daemon.stop(signal_number)
    (listed,) = list_incidents(daemon, "--since", "2d")
    assert listed.keys() == closed.keys()
    assert omit_transport_keys(listed) == omit_transport_keys(closed)
    assert (closed["id"], closed["group"]) == (opened["id"], opened["group"])
    assert list_incidents(daemon, "--since", "1h") == list_incidents(daemon, "valve*") == []

    plot = call_api(daemon.start(), f"stream?incident={opened['id']}")["plot"]
    assert plot["rows"][0] < 900
    assert np.allclose(plot["fields"][0]["values"], rows[plot["rows"], 1], atol=1e-5)


def test_incident_open_at_a_kill_is_closed_and_keeps_its_id_when_repeated(daemon, list_incidents):
    subscriber = daemon.start().subscribe("incident.")
    daemon.send_block("pump", generate_faulty_rows(1100, 1000, 1100))
    (opened,) = receive_messages(subscriber, 1)
    daemon.stop(signal.SIGKILL)
    subscriber = daemon.start().subscribe("incident.")
    (closed,) = receive_messages(subscriber, 1)
    assert (closed["id"], closed["event"], closed["reason"]) == (opened["id"], "closed", "restart")
    daemon.send_block("pump", generate_faulty_rows(1100, 1000, 1100))
    (repeated,) = receive_messages(subscriber, 1)
    assert (repeated["id"], repeated["event"]) == (opened["id"], "opened")
    assert [incident["id"] for incident in list_incidents(daemon)] == [opened["id"]]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_acknowledged_open_incident_continues_after_a_restart(daemon, list_incidents, signal_number):
    rows = generate_faulty_rows(1400, 1000, 1100)
    subscriber = daemon.start().subscribe("incident.")
    with Sender(daemon.inputs[0]) as sender:
        sender.send("pump", rows[:1050])
    (opened,) = receive_messages(subscriber, 1)
    alert_series = {
        key: value for key, value in daemon.get_metrics().items() if key[0].startswith("incident_alert")
    }
    daemon.stop(signal_number)
    daemon.start()
    wait_until(lambda: daemon.get_row_count("pump") == 1050)
    assert alert_series and alert_series.items() <= daemon.get_metrics().items()
    daemon.feed_rows("pump", rows[1050:])
    wait_until(lambda: [incident["event"] for incident in list_incidents(daemon)] == ["closed"])
    details = call_api(daemon, f"stream?incident={opened['id']}")
    assert "reason" not in details["incident"]
    assert details["plot"]["rows"] == list(range(opened["first_row"] - 128, details["incident"]["row"] + 1))


def test_locked_store_delays_no_row_loses_no_event_and_is_counted(daemon, list_incidents):
    subscriber = daemon.start().subscribe("incident.")
    wait_until((daemon.state / f"{FILE_NAME}-wal").exists)
    with closing(sqlite3.connect(daemon.state / FILE_NAME, autocommit=True)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        daemon.feed_rows("pump", generate_faulty_rows(1100, 1000, 1100))
        (opened,) = receive_messages(subscriber, 1)
        assert daemon.get_metric("incident_store_failures_total") >= 1
        assert call_api(daemon, "stream?stream=pump")["incident"]["id"] == opened["id"]
    wait_until(lambda: [incident["id"] for incident in list_incidents(daemon)] == [opened["id"]])


def test_damaged_store_is_set_aside_and_a_new_one_is_used(daemon, list_incidents):
    daemon.state.mkdir()
    (daemon.state / FILE_NAME).write_bytes(b"damaged" * 1000)
    daemon.start().feed_rows("pump", generate_faulty_rows(1100, 1000, 1100))
    wait_until((daemon.state / f"{FILE_NAME}.damaged").exists)
    wait_until(lambda: len(list_incidents(daemon)) == 1)


def test_incidents_outlive_their_stream_but_not_keep_incidents(daemon, list_incidents):
    daemon.configure(detector={"expire_after": "1s"})
    daemon.start().send_block("pump", generate_faulty_rows(1100, 1000, 1100))
    wait_until(lambda: [incident.get("reason") for incident in list_incidents(daemon)] == ["expired"])
    details = call_api(daemon, "stream?stream=pump")
    assert (details["state"], details["plot"]["rows"][-1]) == ("expired", 1099)
    daemon.configure(state={"keep_incidents": "1s"})
    daemon.restart()
    wait_until(lambda: list_incidents(daemon) == [])


def test_open_incident_is_restated_to_a_late_subscriber(daemon, monkeypatch):
    program = (
        "from streamdet.daemon.incidents import recorder; recorder.RESTATE_SECONDS = 1;"
        "from streamdet.cli.main import main; main()"
    )
    monkeypatch.setattr("tests.daemons.COMMAND", [sys.executable, "-c", program])
    daemon.start().feed_rows("ended", generate_faulty_rows(1400, 1000, 1060))
    daemon.feed_rows("pump", generate_faulty_rows(1100, 1000, 1100))
    subscriber = daemon.subscribe("open.")
    for _ in range(2):
        topic, body = subscriber.recv_multipart()
        message = json.loads(body)
        assert (topic, message["event"], message["last_row"]) == (b"open.pump", "open", 1099)
    assert message["id"] == call_api(daemon, "incidents?state=open")["incidents"][0]["id"]


def test_replayed_incidents_become_history_and_raise_no_alert(daemon, run_command, list_incidents, tmp_path):
    faults = {"ended": (1000, 1060), "accepted": (1000, 3000), "open": (2950, 3000)}
    tables = [
        pl.DataFrame(generate_faulty_rows(3000, *rows)).with_columns(stream=pl.lit(name))
        for name, rows in faults.items()
    ]
    pl.concat(tables).write_parquet(tmp_path / "history.parquet")
    assert run_command("replay", tmp_path / "history.parquet", "--save-state", daemon.state).exit_code == 0
    incidents = list_incidents(daemon.start())
    assert {incident["stream"]: incident.get("reason") for incident in incidents} == {
        "ended": None,
        "accepted": "lasting",
        "open": "replayed",
    }
    assert all(call_api(daemon, f"rows?incident={incident['id']}")["fields"] for incident in incidents)
    alerting_names = ("incident_open", "incident_alert_timestamp_seconds", "change_unconfirmed")
    assert not any(value for key, value in daemon.get_metrics().items() if key[0] in alerting_names)


def test_reshard_moves_incidents_and_plots_with_their_streams(run_command, tmp_path):
    streams = [f"pump-{number}" for number in range(6)]
    tables = [
        pl.DataFrame(generate_faulty_rows(1200, 1000, 1060)).with_columns(stream=pl.lit(name))
        for name in streams
    ]
    pl.concat(tables).write_parquet(tmp_path / "history.parquet")
    directories = [tmp_path / "shard-0", tmp_path / "shard-1"]
    run_command("replay", tmp_path / "history.parquet", "--save-state", directories[0])
    assert run_command("reshard", *directories).exit_code == 0
    listed_streams = []
    for directory in directories:
        incidents = json.loads(run_command("incidents", "--json", "--set", f"state.dir={directory}").stdout)
        saved_streams = {path.name.partition("_")[0] for path in (directory / "streams").glob("*.snapshot")}
        assert {incident["stream"] for incident in incidents} == saved_streams != set()
        with IncidentStore(directory) as store:
            assert all(store.get_plot(incident["id"]) for incident in incidents)
        listed_streams += [incident["stream"] for incident in incidents]
    assert sorted(listed_streams) == streams


def test_backup_of_a_running_daemon_can_be_restored(shared_daemon, list_incidents, tmp_path):
    shared_daemon.feed_rows("backed-up", generate_faulty_rows(1400, 1000, 1060))
    expected = wait_until(lambda: list_incidents(shared_daemon, "backed-up"))
    with Daemon(tmp_path / "restored") as restored:
        restored.state.mkdir()
        with closing(sqlite3.connect(shared_daemon.state / FILE_NAME)) as connection:
            connection.execute("VACUUM INTO ?", [str(tmp_path / "backup")])
        shutil.copy(tmp_path / "backup", restored.state / FILE_NAME)
        assert list_incidents(restored.start(), "backed-up") == expected
        with closing(sqlite3.connect(restored.state / FILE_NAME)) as connection:
            wait_until(lambda: connection.execute("PRAGMA journal_mode").fetchone() == ("wal",))


def test_table_lists_the_newest_group_first_and_its_members_by_onset(run_command, tmp_path):
    members = [
        create_record(number, f"pump-{number}", group="outage", group_onset=300.0) for number in (3, 2, 4)
    ]
    with IncidentStore(tmp_path) as store:
        store.save([create_record(1, "old\x1b[2J"), *members, create_record(5, "new", event="opened")])
    result = run_command("incidents", "--set", f"state.dir={tmp_path}")
    lines = result.stdout.splitlines()[1:]
    assert [int(line.split()[0], 16) for line in lines] == [5, 2, 3, 4, 1]
    assert "open" in lines[0] and "outage (first of 3)" in lines[1]
    assert "\x1b" not in result.stdout
    assert "2 of 5" in run_command("incidents", "--limit", "2", "--set", f"state.dir={tmp_path}").stderr
    assert run_command("incidents", "--set", f"state.dir={tmp_path / 'absent'}").exit_code == 1


def test_api_pages_through_all_matching_incidents(shared_daemon):
    records = [
        create_record(7000 + number, f"paged-{number % 2}", updated_at=time.time()) for number in range(25)
    ]
    with IncidentStore(shared_daemon.state) as store:
        store.save(records)
    ids = []
    offset = 0
    while offset is not None:
        page = call_api(
            shared_daemon, f"incidents?stream=paged-*&since={records[2].onset}&limit=10&offset={offset}"
        )
        assert page["total"] == 23
        ids += [incident["id"] for incident in page["incidents"]]
        offset = page["next_offset"]
    assert ids == [record.id for record in reversed(records[2:])]


def test_api_returns_the_latest_rows_that_were_sent(shared_daemon):
    shared_daemon.feed_rows("latest", generate_normal_rows(3000))
    plot = call_api(shared_daemon, "rows?stream=latest")
    assert plot["rows"] == list(range(2872, 3000))
    assert np.allclose(
        [field["values"] for field in plot["fields"]], generate_normal_rows(3000)[2872:].T, atol=1e-5
    )


@pytest.mark.parametrize(
    ("path", "headers", "status", "expected_message"),
    [
        ("stream?stream=absent", {}, 404, "there is no stream 'absent'"),
        ("stream", {}, 400, "stream or incident is required"),
        ("stream?incident=00ff", {}, 404, "there is no incident"),
        ("rows?stream=absent&incident=5", {}, 404, "has no incident"),
        ("overview?skip=-1", {}, 400, "skip must be an integer"),
        ("overview?state=odd", {}, 400, "state must be one of"),
        ("incidents?limit=1001", {}, 400, "limit must be an integer from 1 to 1000"),
        ("incidents?since=yesterday", {}, 400, "since must be an RFC 3339 time"),
        ("incidents", {"Host": "plant.example"}, 403, "the Host header must be localhost"),
    ],
)
def test_api_error_names_its_cause(shared_daemon, path, headers, status, expected_message):
    with pytest.raises(urllib.error.HTTPError) as error:
        fetch_text(f"{shared_daemon.http}/api/{path}", headers=headers)
    assert error.value.code == status
    assert expected_message in error.value.read().decode()
