"""Two operating scenarios with planted faults, judged by incidents. No setting or constant is tuned on them.

A fault is caught if an incident opens within its `max_delay`. An incident is false if it opens after the
learning period, and neither in a fault nor within `max_delay` rows after one.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from benchmarks.detectors import DETECTORS, find_opening_rows
from benchmarks.generated import filter_ar1
from benchmarks.generated_systems import DAY, HOUR

START_TIME = 1_777_852_800  # Monday, 2026-05-04, 00:00 UTC


class Fault(NamedTuple):
    name: str
    start: int
    stop: int
    max_delay: int  # in rows


class Scenario(NamedTuple):
    rows: np.ndarray
    times: np.ndarray | None
    first_judged_row: int
    faults: list[Fault]


class FaultPlan:
    """Places faults on distinct random days after `first_day`, at least two days apart."""

    def __init__(self, random, first_day, day_count, interval_seconds):
        self.faults = []
        self._random = random
        self._days = iter(random.permutation(np.arange(first_day + 1, day_count - 1, 3)))
        self._interval_seconds = interval_seconds

    def add_fault(self, name, start_hours, minutes, max_delay_minutes):
        """Return the rows of a fault that starts at a random time in the range `start_hours`."""
        seconds = next(self._days) * DAY + self._random.uniform(*start_hours) * HOUR
        start = int(seconds // self._interval_seconds)
        stop = start + minutes * 60 // self._interval_seconds
        self.faults.append(Fault(name, start, stop, max_delay_minutes * 60 // self._interval_seconds))
        return slice(start, stop)


def _apply_lag(values, time_constant_rows):
    """Return the response of a first-order system that starts in equilibrium."""
    decay = np.exp(-1 / time_constant_rows)
    return values[0] + lfilter([1 - decay], [1, -decay], values - values[0])


def generate_cold_store(random):
    """Six weeks of a freezer room at 2-minute rows.

    A thermostat cycles the compressor, a heater defrosts the coil every eight hours, and staff open the door
    in working hours. The fields are the room, coil and outdoor temperatures, the discharge pressure, and the
    currents of the compressor and the fan.
    """
    interval_seconds = 120
    day_count = 42
    first_judged_day = 14
    seconds = np.arange(0, day_count * DAY, interval_seconds)
    row_count = len(seconds)
    hours = seconds % DAY / HOUR
    noise = random.normal(size=(7, row_count))
    outdoor = 17 + 5 * np.sin((hours - 9) * np.pi / 12) + 3 * filter_ar1(noise[0], 0.9995)
    is_working = (seconds // DAY % 7 < 6) & (hours >= 6) & (hours < 18)
    is_door_open = is_working & (random.random(row_count) < 0.04)
    is_defrosting = (hours - 1) % 8 < 1 / 3

    plan = FaultPlan(random, first_judged_day, day_count, interval_seconds)
    is_door_open[plan.add_fault("door left open", (19, 22), minutes=120, max_delay_minutes=40)] = True
    is_tripped = np.zeros(row_count, bool)
    is_tripped[plan.add_fault("compressor trip", (10, 14), minutes=180, max_delay_minutes=90)] = True
    is_defrosting[plan.add_fault("defrost skipped", (9, 9), minutes=20, max_delay_minutes=30)] = False
    fouling = np.zeros(row_count)
    fouling[plan.add_fault("condenser blocked", (0, 24), minutes=480, max_delay_minutes=120)] = 1.5
    fan_factor = np.ones(row_count)
    fan_factor[plan.add_fault("one fan of three fails", (0, 24), minutes=240, max_delay_minutes=40)] = 2 / 3
    stuck_rows = plan.add_fault("room sensor stuck", (0, 24), minutes=360, max_delay_minutes=120)

    room = np.full(row_count, -20.0)
    is_running = np.zeros(row_count, bool)
    for row in range(1, row_count):
        is_demanded = room[row - 1] > (-21 if is_running[row - 1] else -19)
        is_running[row] = is_demanded and not (is_defrosting[row] or is_tripped[row])
        heat_gain = 0.0025 * (outdoor[row] - room[row - 1]) + 0.35 * is_door_open[row]
        room[row] = room[row - 1] + heat_gain + 0.08 * is_defrosting[row] - 0.25 * is_running[row]
    coil = _apply_lag(room - 7 * is_running + 28 * is_defrosting, 1.5) + 0.15 * noise[1]
    pressure = _apply_lag(8 + 0.15 * outdoor + is_running * (4 + 0.15 * outdoor + fouling), 0.7)
    compressor = is_running * (6 + 0.45 * pressure + 0.12 * noise[2])
    fan = ~is_defrosting * fan_factor * (2.4 + 0.03 * noise[3])
    measured_room = room + 0.05 * noise[4]
    measured_room[stuck_rows] = measured_room[stuck_rows.start]
    fields = [measured_room, coil, outdoor + 0.1 * noise[5], pressure + 0.08 * noise[6], compressor, fan]
    first_judged_row = first_judged_day * DAY // interval_seconds
    return Scenario(np.column_stack(fields).round(2), START_TIME + seconds, first_judged_row, plan.faults)


def generate_message_queue(random):
    """Six weeks of a message queue and its autoscaled consumers at 1-minute rows.

    Traffic has a daily and a weekly season, grows by 0.3% a day, and has an hourly batch. The fields are the
    produced and consumed rates, the backlog, the consumer count, their CPU load, the processing time and the
    count of dead letters.
    """
    interval_seconds = 60
    day_count = 42
    first_judged_day = 15
    seconds = np.arange(0, day_count * DAY, interval_seconds)
    row_count = len(seconds)
    hours = seconds % DAY / HOUR
    noise = random.normal(size=(4, row_count))
    daytime = np.exp(1.3 * np.cos((hours - 15) * np.pi / 12) - 1.3)
    weekly = np.where(seconds // DAY % 7 >= 5, 0.65, 1)
    demand = (600 + 5000 * daytime * weekly) * 1.003 ** (seconds / DAY)
    demand *= np.exp(0.06 * filter_ar1(noise[0], 0.99) + 0.02 * noise[1])
    demand += 900 * (seconds % HOUR < 180)
    processing_ms = 45 * np.exp(0.04 * filter_ar1(noise[2], 0.8))
    failure_probability = np.full(row_count, 2e-4)

    plan = FaultPlan(random, first_judged_day, day_count, interval_seconds)
    demand[plan.add_fault("main producer down", (13, 16), minutes=90, max_delay_minutes=20)] *= 0.35
    demand[plan.add_fault("retry storm at night", (1, 3), minutes=60, max_delay_minutes=20)] *= 3
    processing_ms[plan.add_fault("slow database", (0, 24), minutes=120, max_delay_minutes=30)] *= 1.35
    failure_probability[plan.add_fault("poison messages", (8, 20), minutes=30, max_delay_minutes=15)] *= 25
    is_stalled = np.zeros(row_count, bool)
    is_stalled[plan.add_fault("consumers stall", (0, 24), minutes=8, max_delay_minutes=8)] = True
    extra_cpu = np.zeros(row_count)
    extra_cpu[plan.add_fault("busy loop", (0, 24), minutes=240, max_delay_minutes=60)] = 12

    produced = random.poisson(demand)
    consumer_count = np.maximum(np.ceil(_apply_lag(produced, 10) / 800), 2)
    capacity = consumer_count * 60_000 / processing_ms * ~is_stalled
    consumed = np.zeros(row_count, int)
    backlog = np.zeros(row_count, int)
    in_flight = random.poisson(produced / 200)
    for row in range(1, row_count):
        waiting_count = backlog[row - 1] + produced[row]
        consumed[row] = min(waiting_count - in_flight[row], capacity[row])
        backlog[row] = waiting_count - consumed[row]
    cpu = 4 + 0.06 * consumed / consumer_count + extra_cpu + noise[3]
    dead_letters = random.binomial(consumed, failure_probability)
    fields = [produced, consumed, backlog, consumer_count, cpu, processing_ms, dead_letters]
    first_judged_row = first_judged_day * DAY // interval_seconds
    return Scenario(np.column_stack(fields).round(1), START_TIME + seconds, first_judged_row, plan.faults)


SCENARIOS = {"cold store": generate_cold_store, "message queue": generate_message_queue}


def evaluate_scenario(generate, detect, seed_count):
    """Return the share of runs that caught each fault, by name, and the false incidents per run."""
    is_caught = {}
    false_count = 0
    for seed in range(seed_count):
        scenario = generate(np.random.default_rng(seed))
        detections = detect(scenario.rows, scenario.times, scenario.first_judged_row)
        opening_rows = find_opening_rows(detections.incident)
        is_false = opening_rows >= scenario.first_judged_row
        for fault in scenario.faults:
            delays = opening_rows - fault.start
            is_caught.setdefault(fault.name, []).append(((delays >= 0) & (delays <= fault.max_delay)).any())
            is_false &= (delays < 0) | (opening_rows > fault.stop + fault.max_delay)
        false_count += np.count_nonzero(is_false)
    return {name: np.mean(runs) for name, runs in is_caught.items()}, false_count / seed_count


def create_scenario_table(detector_names, seed_count):
    for scenario_name, generate in SCENARIOS.items():
        for detector_name in detector_names:
            caught_shares, false_rate = evaluate_scenario(generate, DETECTORS[detector_name], seed_count)
            missed = [f"{name} ({1 - share:.0%})" for name, share in caught_shares.items() if share < 1]
            yield {
                "scenario": scenario_name,
                "detector": detector_name,
                "caught in time": f"{np.mean(list(caught_shares.values())):.0%}",
                "false incidents per run": f"{false_rate:.1f}",
                "missed": ", ".join(missed),
            }
