"""Seeded plant data: pumps that report field by field, and a vibration card."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

START = 1_772_409_600  # a Monday's midnight
MINUTES_PER_DAY = 1440
HEARTBEAT_MINUTES = 60  # after which an unchanged value is sent again
NOISE = {"speed": 2.0, "flow": 0.3, "pressure": 0.04, "amps": 0.12, "temperature": 0.2}
DEADBAND = 1.5  # times a field's noise
BAD_SHARE = 0.0005


class Fault(NamedTuple):
    pump: int
    field: str
    factor: float
    first: int  # minutes
    last: int


def generate_readings(pumps: int, days: int, seed: int, faults: tuple[Fault, ...] = ()) -> pl.DataFrame:
    """`tag`, `time`, `value` and `quality`, in order of time. Pumps run on weekdays, from about 7 to 17."""
    random, minutes = np.random.default_rng(seed), np.arange(days * MINUTES_PER_DAY)
    day, clock = np.divmod(minutes[:, None], MINUTES_PER_DAY)
    starts, stops = (random.normal(60 * hour, 15, (days, pumps))[day[:, 0]] for hour in (7, 17))
    on = (day % 7 < 5) & (starts < clock) & (clock < stops)
    load = lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], random.normal(size=on.shape), axis=0)
    running = lfilter([0.8], [1, -0.2], on, axis=0)
    true = {
        "speed": running * (1450 + 15 * load),
        "flow": running * (32 + 2 * load),
        "pressure": running * (4.1 - 0.2 * load),
        "amps": running * (11.5 + 0.8 * load),
        "temperature": 20 + lfilter([0.125], [1, -0.875], on * (40 + load), axis=0),
    }
    frames = []
    for field, noise in NOISE.items():
        values = (true[field] + on * random.normal(0, noise, on.shape)).round(3)
        for fault in faults:
            if fault.field == field:
                values[fault.first : fault.last, fault.pump] *= fault.factor
        bad = random.random(on.shape) < BAD_SHARE
        minute, pump = _find_reported_values(values, bad, DEADBAND * noise).nonzero()
        columns = {
            "tag": pl.Series([f"plant/p{number}/{field}" for number in range(pumps)]).gather(pump),
            "time": START + 60 * minute + random.integers(50, size=len(pump)),
            "value": np.where(bad, 0, values)[minute, pump].round(3),
            "quality": pl.Series(["Good", "Bad"]).gather(bad[minute, pump].astype(int)),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames).sort("time", maintain_order=True)


def _find_reported_values(values, bad, deadband):
    sent, last, age = np.zeros_like(bad), np.full(values.shape[1], np.inf), np.zeros(values.shape[1])
    for minute, row in enumerate(values):
        sent[minute] = now = (abs(row - last) > deadband) | (age >= HEARTBEAT_MINUTES) | bad[minute]
        last, age = np.where(bad[minute], np.inf, np.where(now, row, last)), np.where(now, 1, age + 1)
    return sent


def encode_payloads(table: pl.DataFrame) -> pl.Series:
    return table.select(pl.struct("value", "time", "quality").struct.json_encode()).to_series()


def generate_vibration(random, second: int, channels: int = 16, rate: int = 10_000, tone: int | None = None):
    """A second of noise under a strong shaft tone. In the channel `tone`, 1,800 Hz takes 5% of the power."""
    times = (second + np.arange(rate) / rate)[:, None]
    samples = random.standard_normal((rate, channels), np.float32) * np.sqrt(0.2)
    samples += np.sqrt(1.6) * np.sin(2 * np.pi * 49.7 * times + np.arange(channels))
    if tone is not None:
        samples[:, tone] *= np.sqrt(0.95)
        samples[:, tone] += np.sqrt(0.1) * np.sin(2 * np.pi * 1800 * times[:, 0])
    return samples.astype("<f4")
