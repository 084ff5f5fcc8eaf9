"""Thirty minutes of the demo's input, given to an engine without waiting."""

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import pytest

from streamdet.cli.demo.command import DEMO_SETTINGS
from streamdet.cli.demo.plant import LOG_STREAM, SERVICE_STREAM, TICKS_PER_SECOND, Plant
from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.engine.engine import Engine
from streamdet.records import Block, LogLines

START_TIME = 1_780_000_000
MINUTE_COUNT = 30
FLUSH_SECONDS = 20  # simulated after the last minute, so that its last faults are complete
MAX_DELAY_SECONDS = {SERVICE_STREAM: 10, LOG_STREAM: 10}
MAX_PUMP_DELAY_SECONDS = 3


class Outcome(NamedTuple):
    minute: int  # from 1
    stream: str
    description: str
    incident: object  # the event that opened in time, or None


def create_block(stream, readings, times):
    rows = np.array([list(reading.values()) for reading in readings])
    return Block(stream, tuple(readings[0]), rows, np.array(times, float))


@pytest.fixture(scope="module")
def simulation():
    """Return the outcome of each planted fault, and all incident events after the history."""
    plant = Plant(START_TIME)
    inputs = [create_block(*history) for history in plant.generate_row_history()]
    log_lines = plant.generate_log_history()
    readings = defaultdict(list)
    times = defaultdict(list)
    faults = []
    for tick in islice(plant.generate_ticks(), (60 * MINUTE_COUNT + FLUSH_SECONDS) * TICKS_PER_SECOND):
        for stream, reading in tick.readings.items():
            readings[stream].append(reading)
            times[stream].append(tick.time)
        log_lines += tick.log_lines
        faults += [(tick.time, fault) for fault in tick.planted_faults]
    inputs += [create_block(stream, readings[stream], times[stream]) for stream in readings]
    inputs.append(LogLines(LOG_STREAM, log_lines))

    engine = Engine(parse_section(DEMO_SETTINGS, Settings))
    events = [event for batch in inputs for event in engine.process(batch).incident_events]
    events = [event for event in events if event.incident.time >= START_TIME]
    outcomes = []
    for time, fault in faults:
        deadline = time + MAX_DELAY_SECONDS.get(fault.stream, MAX_PUMP_DELAY_SECONDS)
        incidents = (event.incident for event in events if event.stream == fault.stream)
        timely = (
            incident
            for incident in incidents
            if incident.event == "opened" and time <= incident.time <= deadline
        )
        outcomes.append(Outcome(int(time - START_TIME) // 60 + 1, *fault, incident=next(timely, None)))
    return [outcome for outcome in outcomes if outcome.minute <= MINUTE_COUNT], events


@pytest.mark.parametrize("first_minute", [1, MINUTE_COUNT])
def test_demo_catches_95_percent_of_its_faults(simulation, first_minute):
    outcomes = [outcome for outcome in simulation[0] if outcome.minute >= first_minute]
    missed = [outcome for outcome in outcomes if outcome.incident is None]
    assert len(outcomes) >= 8
    assert len(missed) <= 0.05 * len(outcomes), missed


def test_demo_opens_few_other_incidents_and_accepts_no_fault(simulation):
    outcomes, events = simulation
    kinds = [event.incident.event for event in events]
    assert "accepted" not in kinds
    assert kinds.count("opened") <= 1.1 * len(outcomes)


def test_demo_shows_a_seasonal_fault_in_its_first_minute(simulation):
    outcome = next(outcome for outcome in simulation[0] if outcome.stream == SERVICE_STREAM)
    assert outcome.minute == 1
    assert outcome.incident.causes[0].channel == "season"
