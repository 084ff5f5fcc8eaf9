import random

import pytest

from streamdet.incidents.registry import IncidentRegistry
from tests.incident_records import create_incident

LIFECYCLE = [
    create_incident("opened", first_time=5000.0, severity="warning"),
    create_incident("escalated", first_time=5000.0, row_offset=30, field="amps", severity="critical"),
    create_incident("closed", first_time=5000.0, row_offset=90, severity="critical"),
]


def open_incident(registry, stream, onset, row_interval_seconds=1.0):
    incident = create_incident(first_row=int(onset), first_time=float(onset))
    return registry.add_event(stream, incident, now=1.0, row_interval_seconds=row_interval_seconds)


def test_events_of_one_incident_share_an_id_and_an_escalation_renews_the_alert():
    registry = IncidentRegistry()
    opened, escalated, closed = (
        registry.add_event("pump", event, now) for now, event in enumerate(LIFECYCLE, 1)
    )
    assert opened.id == escalated.id == closed.id
    assert (opened.alert_field, opened.alert_severity, opened.escalation_count) == ("flow", "warning", 0)
    assert (closed.alert_field, closed.alert_severity, closed.escalation_count) == ("amps", "critical", 1)
    assert (closed.opened_at, closed.alerted_at, closed.ended_at) == (1, 2, 3)


def test_events_repeated_after_a_crash_keep_id_alert_and_mark():
    registry = IncidentRegistry()
    records = [registry.add_event("pump", event, now=1.0) for event in LIFECYCLE]
    stored = registry.set_mark(records[-1], "fault", now=2.0)
    restarted = IncidentRegistry([stored])
    repeated = [restarted.add_event("pump", event, now=9.0) for event in LIFECYCLE]
    assert {(record.id, record.alerted_at, record.escalation_count, record.mark) for record in repeated} == {
        (stored.id, 1.0, 1, "fault")
    }


def test_id_does_not_depend_on_the_clock_or_the_store():
    ids = {IncidentRegistry().add_event("pump", create_incident(), now).id for now in (1.0, 2.0)}
    assert len(ids) == 1


@pytest.mark.parametrize(
    ("stream", "overrides"), [("other", {}), ("pump", {"peak": 4.0}), ("pump", {"first_time": 7.0})]
)
def test_another_incident_at_the_same_row_gets_another_id(stream, overrides):
    first = IncidentRegistry().add_event("pump", create_incident(), now=1.0)
    assert IncidentRegistry([first]).add_event(stream, create_incident(**overrides), now=2.0).id != first.id


def test_only_stored_open_incidents_that_no_stream_restores_are_closed():
    registry = IncidentRegistry()
    lost, restored = (open_incident(registry, stream, 5000) for stream in ("lost", "restored"))
    restarted = IncidentRegistry([lost, restored])
    assert restarted.restore_incident("restored", restored.incident, now=2.0).id == restored.id
    (closed,) = restarted.close_orphans(now=3.0)
    assert (closed.id, closed.incident.event, closed.incident.reason) == (lost.id, "closed", "restart")
    assert restarted.close_orphans(now=4.0) == []


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("row_interval_seconds", [1, 300])
def test_outages_form_one_group_each_whatever_the_arrival_order(seed, row_interval_seconds):
    generator = random.Random(seed)
    registry = IncidentRegistry()
    arrivals = [(outage, number) for outage in (0, 1) for number in range(40)]
    generator.shuffle(arrivals)
    groups = [set(), set()]
    for outage, number in arrivals:
        onset = (1000 + 200 * outage + (generator.randint(1, 3) if number else 0)) * row_interval_seconds
        groups[outage].add(open_incident(registry, f"pump-{number}", onset, row_interval_seconds).group)
    (first_group,), (second_group,) = groups
    assert first_group != second_group
    assert registry.groups.get_group(first_group).first_member.stream == "pump-0"


def test_group_continues_after_a_restart():
    first = open_incident(IncidentRegistry(), "a", 5000)
    assert open_incident(IncidentRegistry([first]), "b", 5010).group == first.group


def test_second_incident_of_a_stream_starts_a_new_group():
    registry = IncidentRegistry()
    assert open_incident(registry, "a", 5000).group != open_incident(registry, "a", 5030).group


def test_steady_rate_of_unrelated_incidents_does_not_chain_into_one_group():
    registry = IncidentRegistry()
    groups = {open_incident(registry, f"pump-{number}", 50 * number).group for number in range(100)}
    assert len(groups) >= 5


def test_replayed_incidents_raise_no_alert_and_need_times_to_be_grouped():
    registry = IncidentRegistry(is_live=False)
    first, second = (registry.add_event(stream, create_incident(), now=1.0) for stream in "ab")
    assert first.opened_at is None
    assert first.group != second.group
