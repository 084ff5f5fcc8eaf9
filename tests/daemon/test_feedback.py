import json
import re
import signal

import numpy as np
import pytest

from tests.daemons import fetch_text, wait_until
from tests.engine.harness import generate_normal_rows

ACCEPTING_ROW_COUNT = 3000  # a fault this long is accepted automatically


@pytest.fixture
def run_control(run_command):
    return lambda daemon, *arguments: run_command(*arguments, "--config", daemon.config)


def feed_fault(daemon, stream, *, field, offset, fault_row_count=40, recovery_row_count=400, seed=0):
    """Feed 100 healthy rows, a fault and a recovery. Return the number of incidents that opened."""
    rows = generate_normal_rows(100 + fault_row_count + recovery_row_count, seed=seed)
    rows[100 : 100 + fault_row_count, field] += offset
    previous_count = daemon.get_metric("incidents_total", stream)
    daemon.feed_rows(stream, rows)
    return daemon.get_metric("incidents_total", stream) - previous_count


def wait_for_incident(daemon, stream, event):
    def find_incident():
        incidents = json.loads(fetch_text(f"{daemon.http}/api/incidents?stream={stream}"))["incidents"]
        return next((incident for incident in incidents if incident["event"] == event), None)

    return wait_until(find_incident)


def test_pattern_marked_normal_stays_quiet_after_a_kill_while_another_fault_opens(daemon, run_control):
    daemon.start().feed_rows("pump", generate_normal_rows(2000))
    assert feed_fault(daemon, "pump", field=1, offset=9, seed=1) == 1
    incident_id = wait_for_incident(daemon, "pump", "closed")["id"]
    assert run_control(daemon, "mark", incident_id, "normal").exit_code == 0
    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert [feed_fault(daemon, "pump", field=1, offset=9, seed=seed) for seed in (2, 3)] == [0, 0]
    assert feed_fault(daemon, "pump", field=0, offset=9, seed=4) == 1
    assert feed_fault(daemon, "pump", field=1, offset=-9, seed=5) == 1
    assert "marked normal" in run_control(daemon, "incidents").stdout.splitlines()[-1]

    assert run_control(daemon, "mark", incident_id, "fault").exit_code == 0
    assert feed_fault(daemon, "pump", field=1, offset=9, seed=6) == 1


def test_marking_an_open_incident_normal_ends_it(shared_daemon, run_control):
    shared_daemon.feed_rows("marked-open", generate_normal_rows(2000))
    feed_fault(shared_daemon, "marked-open", field=1, offset=9, fault_row_count=300, recovery_row_count=0)
    incident_id = wait_for_incident(shared_daemon, "marked-open", "opened")["id"]
    assert run_control(shared_daemon, "mark", incident_id.upper(), "normal").exit_code == 0
    accepted = wait_for_incident(shared_daemon, "marked-open", "accepted")
    assert (accepted["id"], accepted["reason"], accepted["mark"]) == (incident_id, "operator", "normal")


def test_marking_a_fault_undoes_its_automatic_acceptance(shared_daemon, run_control):
    shared_daemon.feed_rows("undone", generate_normal_rows(2000))
    shared_daemon.feed_rows("undone", generate_normal_rows(ACCEPTING_ROW_COUNT, seed=1) + np.array([0, 9, 0]))
    incident_id = wait_for_incident(shared_daemon, "undone", "accepted")["id"]
    assert run_control(shared_daemon, "mark", incident_id, "fault").exit_code == 0
    assert shared_daemon.get_metric("change_unconfirmed", "f2", "undone") is None
    shared_daemon.feed_rows("undone", generate_normal_rows(ACCEPTING_ROW_COUNT, seed=2) + np.array([0, 9, 0]))
    assert shared_daemon.get_status("undone")["state"] == "incident"


def test_accept_acts_on_one_thing_at_a_time_and_says_which(shared_daemon, run_control):
    shared_daemon.feed_rows("layered", generate_normal_rows(2000))
    rows = generate_normal_rows(ACCEPTING_ROW_COUNT, seed=1) + np.array([0, 9, 0])
    rows[-60:, 2] -= 20
    shared_daemon.feed_rows("layered", rows)
    outcomes = []
    for _ in range(3):
        stdout = run_control(shared_daemon, "accept", "layered").stdout
        outcomes.append((stdout.splitlines()[0], shared_daemon.get_metric("incident_open", "layered")))
    assert outcomes == [
        ("layered: confirmed the change in f2 from row 2,000", 1),
        ("layered: accepted the open incident in f3 from row 4,940", 0),
        ("layered: made the present the reference for drift", 0),
    ]


def test_marking_an_unknown_incident_fails(shared_daemon, run_control):
    result = run_control(shared_daemon, "mark", "0123456789abcdef", "normal")
    assert result.exit_code == 1
    assert "there is no incident" in result.stderr


def test_status_and_metrics_show_modes_counters_and_a_missing_field(shared_daemon, run_control):
    rows = generate_normal_rows(6000, field_count=4)
    is_fast = np.arange(len(rows)) // 50 % 2
    rows[:, :2] += np.outer(is_fast, [40, 30])
    rows[:, 2] = np.cumsum(rows[:, 2] + 10)
    rows[5000:, 3] = np.nan
    shared_daemon.feed_rows("learnt", rows, fields=["speed", "flow", "energy", "heat"])
    stdout = run_control(shared_daemon, "status", "learnt").stdout
    modes = re.search(r"learnt: 2 modes in speed, flow.*", stdout)[0]
    assert sorted(map(float, re.findall(r"speed = (\S+) ±", modes))) == pytest.approx([0, 40], abs=0.3)
    assert "learnt: counters, judged by their increase: energy" in stdout
    assert any("missing" in note and "heat" in note for note in shared_daemon.get_status("learnt")["notes"])
    assert shared_daemon.get_metric("field_missing", "heat", "learnt") == 1
    shared_daemon.feed_rows("learnt", rows[:10], fields=["speed", "flow", "energy", "heat"])
    assert shared_daemon.get_metric("field_missing", "heat", "learnt") is None
