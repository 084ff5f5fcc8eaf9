"""The demo's input: each source's history, then live data with planted faults. It does no I/O.

Faults recur at irregular intervals, since the detector accepts a scheduled event as normal.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streamdet.cli.demo.simulation import Gateway, Pump, Reading, WebService
from streamdet.timestamps.durations import SECONDS_PER_DAY

PUMP_STREAMS = ("pump-1", "pump-2", "pump-3")
SERVICE_STREAM = "web-shop"
LOG_STREAM = "gateway-log"
TICKS_PER_SECOND = 50  # A pump sends a row each tick, and the other sources send once a second.

PUMP_HISTORY_ROWS = 5000
SERVICE_HISTORY_DAYS = 14
SERVICE_HISTORY_INTERVAL_SECONDS = 120
LOG_HISTORY_SECONDS = 4200

INTERVAL_JITTER = 0.4  # An interval between faults differs from the mean by up to this fraction.
MIN_SEASONAL_CONTRAST = 0.5  # Nearer the middle of the daily cycle, a shift of twelve hours is no fault.
NEW_ERRORS = ("checksum mismatch on the serial line", "disk is full", "certificate has expired")
BURST_MESSAGES = ["INFO stored 0 readings"] * 30


class PumpFault(NamedTuple):
    description: str
    field: str
    distort: Callable[[float], float]  # from the healthy value to the faulty one


PUMP_FAULTS = (
    PumpFault("a leak lowers the flow by 10%", "flow", lambda flow: 0.9 * flow),
    PumpFault("the temperature sensor sticks at a normal value", "temperature", lambda _: 61.2),
    PumpFault("amps stay in range, but move against the load", "amps", lambda amps: 23 - amps),
    PumpFault("a bearing starts to rattle", "vibration", lambda vibration: 1.8 + 4 * (vibration - 1.8)),
)


class PlantedFault(NamedTuple):
    stream: str
    description: str


class Tick(NamedTuple):
    time: float
    readings: dict[str, Reading]  # by stream
    log_lines: list[str]
    planted_faults: list[PlantedFault]  # that begin at this tick


class FaultStep(NamedTuple):
    fault_index: int  # counts a schedule's faults from 0
    is_onset: bool


def generate_schedule(seed: int, delay: int, length: int, mean_interval: int) -> Iterator[FaultStep | None]:
    """Yield an item for each step of a source, None if it is healthy. The arguments count steps."""
    random = np.random.default_rng(seed)
    yield from itertools.repeat(None, delay)
    for fault_index in itertools.count():
        interval = round(mean_interval * random.uniform(1 - INTERVAL_JITTER, 1 + INTERVAL_JITTER))
        for step in range(interval):
            yield FaultStep(fault_index, is_onset=step == 0) if step < length else None


class Plant:
    """History ends at `start_time`, which is the time of the first tick."""

    def __init__(self, start_time: float) -> None:
        self._start_time = start_time
        self._pumps = {stream: Pump(seed) for seed, stream in enumerate(PUMP_STREAMS, start=1)}
        self._service = WebService(peak_time=start_time)
        self._gateway = Gateway()
        self._pump_schedule = generate_schedule(seed=1, delay=50, length=150, mean_interval=320)
        self._service_schedule = generate_schedule(seed=2, delay=10, length=10, mean_interval=120)
        self._log_schedule = generate_schedule(seed=3, delay=0, length=10, mean_interval=120)

    def generate_row_history(self) -> Iterator[tuple[str, list[Reading], list[float]]]:
        """Yield each stream of rows with its readings and their times."""
        times = [self._start_time + tick / TICKS_PER_SECOND for tick in range(-PUMP_HISTORY_ROWS, 0)]
        for stream, pump in self._pumps.items():
            yield stream, [pump.generate_reading() for _ in times], times
        offsets = range(-SERVICE_HISTORY_DAYS * SECONDS_PER_DAY, 0, SERVICE_HISTORY_INTERVAL_SECONDS)
        times = [self._start_time + offset for offset in offsets]
        yield SERVICE_STREAM, [self._service.generate_reading(time) for time in times], times

    def generate_log_history(self) -> list[str]:
        times = (self._start_time + offset for offset in range(-LOG_HISTORY_SECONDS, 0))
        return [line for time in times for line in self._gateway.generate_lines(time)]

    def generate_ticks(self) -> Iterator[Tick]:
        for index in itertools.count():
            tick = Tick(self._start_time + index / TICKS_PER_SECOND, {}, [], [])
            self._add_pump_readings(tick)
            if index % TICKS_PER_SECOND == 0:
                self._add_service_reading(tick)
                self._add_log_lines(tick)
            yield tick

    def _add_pump_readings(self, tick: Tick) -> None:
        for stream, pump in self._pumps.items():
            tick.readings[stream] = pump.generate_reading()
        if step := next(self._pump_schedule):
            stream = PUMP_STREAMS[step.fault_index % len(PUMP_STREAMS)]
            fault = PUMP_FAULTS[step.fault_index % len(PUMP_FAULTS)]
            reading = tick.readings[stream]
            reading[fault.field] = fault.distort(reading[fault.field])
            if step.is_onset:
                tick.planted_faults.append(PlantedFault(stream, fault.description))

    def _add_service_reading(self, tick: Tick) -> None:
        traffic_time = tick.time
        step = next(self._service_schedule)
        if step and abs(self._service.compute_daily_cycle(tick.time)) >= MIN_SEASONAL_CONTRAST:
            traffic_time += SECONDS_PER_DAY / 2
            if step.is_onset:
                description = "traffic is at a usual level, but for the opposite time of day"
                tick.planted_faults.append(PlantedFault(SERVICE_STREAM, description))
        tick.readings[SERVICE_STREAM] = self._service.generate_reading(traffic_time)

    def _add_log_lines(self, tick: Tick) -> None:
        """Each error is new only once, so the later faults are bursts."""
        messages = []
        if step := next(self._log_schedule):
            if step.fault_index < len(NEW_ERRORS):
                description = "an error that was never seen before"
                messages = [f"ERROR {NEW_ERRORS[step.fault_index]}"] if step.is_onset else []
            else:
                description = "a burst of a usual message"
                messages = BURST_MESSAGES
            if step.is_onset:
                tick.planted_faults.append(PlantedFault(LOG_STREAM, description))
        tick.log_lines.extend(self._gateway.generate_lines(tick.time, *messages))
