"""Generators of healthy systems with seasons, modes, curves and angles. The tests use them too."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from benchmarks.generated import filter_ar1

MINUTE = 60
HOUR = 3600
DAY = 86_400
MONDAY = datetime(2026, 1, 5, tzinfo=UTC).timestamp()
SERVICE_INTERVAL = 5 * MINUTE
SERVICE_ROWS_PER_DAY = DAY // SERVICE_INTERVAL
REQUESTS, CPU, LATENCY, DISK_WRITES = range(4)  # the columns of `generate_service`


def create_times(row_count, interval_seconds, start_time=MONDAY):
    return start_time + interval_seconds * np.arange(row_count, dtype=float)


def get_local_calendar(times, timezone="UTC"):
    """Return the fractional hour and the weekday, from 0 for Monday, of each epoch time."""
    local = pl.from_epoch(pl.Series(times.astype(np.int64))).dt.convert_time_zone(timezone)
    return (local.dt.hour() + local.dt.minute() / 60).to_numpy(), local.dt.weekday().to_numpy() - 1


def get_service_rows(day, start_hour, end_hour):
    """Return the slice of `generate_service` rows in these UTC hours of the day with index `day`."""
    start, stop = (round((day + hour / 24) * SERVICE_ROWS_PER_DAY) for hour in (start_hour, end_hour))
    return slice(start, stop)


def generate_service(seed, day_count, *, weekend_factor=1.0, timezone="UTC", start_time=MONDAY):
    """Return the rows and times of a service: busy from 08:00 to 20:00, with a backup from 02:00 to 02:40."""
    random = np.random.default_rng(seed)
    times = create_times(day_count * SERVICE_ROWS_PER_DAY, SERVICE_INTERVAL, start_time)
    hours, weekdays = get_local_calendar(times, timezone)
    noise = random.normal(size=(5, len(times)))
    daytime = (np.tanh(hours - 8) - np.tanh(hours - 20)) / 2
    demand = 100 + 900 * daytime * np.where(weekdays >= 5, weekend_factor, 1)
    requests = demand * (1 + 0.03 * filter_ar1(noise[0], 0.9) + 0.03 * noise[1])
    is_backup = (hours >= 2) & (hours < 2.66)
    cpu = 5 + 0.05 * requests + noise[2]
    latency = 40 + 2 * noise[3]
    disk_writes = 10 + 80 * is_backup + noise[4]
    return np.column_stack([requests, cpu, latency, disk_writes]), times


def generate_fan(seed, row_count):
    """Return speed, airflow and power of a fan that steps between three speeds and ramps for a few rows."""
    random = np.random.default_rng(seed)
    run_lengths = random.integers(80, 400, row_count // 80)
    setpoints = np.repeat(random.choice([0.4, 0.7, 1.0], len(run_lengths)), run_lengths)[: row_count + 3]
    speed = np.convolve(setpoints, np.full(4, 0.25), mode="valid")
    healthy = np.column_stack([1500 * speed, 20 * speed, 8 * speed**3])
    return healthy + random.normal(size=(row_count, 3)) * [5, 0.15, 0.06]


def generate_amplifier(seed, row_count):
    """Return an input, and an output that is an S-shaped function of it between -1 and 1."""
    random = np.random.default_rng(seed)
    signal = 1.5 * filter_ar1(random.normal(size=row_count), 0.9)
    return np.column_stack([signal, np.tanh(2 * signal) + 0.02 * random.normal(size=row_count)])


def generate_heading(seed, row_count):
    """Return a heading in degrees that varies around north, and two unrelated fields."""
    noise = np.random.default_rng(seed).normal(size=(row_count, 3))
    return np.c_[15 * filter_ar1(noise[:, 0], 0.95) % 360, noise[:, 1:]]


def get_irregular_starts(seed, first_row, count, mean_spacing):
    spacings = np.random.default_rng(seed).uniform(0.5, 1.5, count - 1) * mean_spacing
    return (first_row + np.r_[0, spacings.cumsum()].astype(int)).tolist()
