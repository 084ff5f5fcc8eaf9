"""Generators of healthy streams, and faults to inject into them. The tests use them too.

Each generator takes a `numpy.random.Generator` and a row count, and returns a [row, field] array.
"""

import numpy as np
from scipy.signal import lfilter

FIELD_COUNT = 8
AR_BURN_IN_ROWS = 500


def generate_gaussian(random, row_count, field_count=FIELD_COUNT):
    """Unit variances. Fields of the same parity have a correlation of 0.8."""
    shared = random.normal(size=(row_count, 2))[:, np.arange(field_count) % 2]
    return np.sqrt(0.8) * shared + np.sqrt(0.2) * random.normal(size=(row_count, field_count))


def generate_heavy_tails(random, row_count):
    """A multivariate t distribution with 3 degrees of freedom."""
    return generate_gaussian(random, row_count) / np.sqrt(random.chisquare(3, (row_count, 1)))


def filter_ar1(noise, ar_coefficient):
    """Return the AR(1) series along the first axis that has the variance of `noise`."""
    return lfilter([np.sqrt(1 - ar_coefficient**2)], [1, -ar_coefficient], noise, axis=0)


def generate_autocorrelated(random, row_count):
    noise = generate_gaussian(random, row_count + AR_BURN_IN_ROWS)
    return filter_ar1(noise, ar_coefficient=0.98)[AR_BURN_IN_ROWS:]


def generate_random_walks(random, row_count):
    return np.cumsum(generate_gaussian(random, row_count), axis=0)


def generate_quantized(random, row_count):
    return np.round(generate_gaussian(random, row_count))


def generate_daily_cycle(random, row_count):
    """A period of 1,440 rows, with noise that grows with the level."""
    level = np.sin(2 * np.pi * np.arange(row_count)[:, None] / 1440 + random.uniform(0, 1, FIELD_COUNT))
    return level + 0.2 * generate_gaussian(random, row_count) * (1 + 0.3 * level)


def generate_switch(random, row_count, mean_on_rows, mean_off_rows):
    """Return one field that alternates between 0 and 1, with exponential run lengths."""
    cycle_count = row_count // (mean_on_rows + mean_off_rows) * 3 + 30
    run_lengths = random.exponential([mean_off_rows, mean_on_rows], (cycle_count, 2))
    return np.repeat(np.tile([0.0, 1.0], cycle_count), run_lengths.astype(int).ravel() + 1)[:row_count]


def generate_two_modes(random, row_count):
    noise = generate_gaussian(random, row_count)
    mode = generate_switch(random, row_count, mean_on_rows=300, mean_off_rows=600)
    return noise + np.outer(mode, random.normal(0, 5, FIELD_COUNT))


def generate_counters(random, row_count):
    """The last two fields are counters: one is large, and one wraps at 16 bits."""
    counts = np.cumsum(random.poisson(20, (row_count, 2)), axis=0)
    gauges = generate_gaussian(random, row_count, FIELD_COUNT - 2)
    return np.c_[gauges, 1e12 + counts[:, 0], counts[:, 1] % 65_536]


def generate_status_bit(random, row_count):
    gauges = generate_gaussian(random, row_count, FIELD_COUNT - 1)
    return np.c_[gauges, generate_switch(random, row_count, mean_on_rows=40, mean_off_rows=360)]


def generate_missing_values(random, row_count):
    is_missing = random.random((row_count, FIELD_COUNT)) < 0.1
    return np.where(is_missing, np.nan, generate_gaussian(random, row_count))


def generate_many_switches(random, row_count):
    switches = [generate_switch(random, row_count, *random.integers(50, 800, 2)) for _ in range(20)]
    return np.c_[generate_gaussian(random, row_count), np.transpose(switches)]


def generate_water_network(random, row_count, jammed_rows=range(0)):
    """Six tanks, each with a pump that its level switches and a rarely used spare, and 12 pressures.

    The fields are six each of levels, pump states, flows, spare states and spare flows, then the pressures.
    In `jammed_rows`, the second pump does not switch off.
    """
    rows_per_day = 288
    levels = random.uniform(2, 4, 6)
    pumps = np.zeros(6)
    spares = np.zeros(6)
    areas = random.uniform(0.6, 2.5, 6) * rows_per_day / 24
    phases = random.uniform(0, 0.6, 6)
    network = random.random((12, 18)) * (random.random((12, 18)) < 0.25)
    demand_trend = 0.0
    rows = []
    for row, noise in enumerate(random.normal(size=(row_count, 7, 6))):
        demand_trend = 0.999 * demand_trend + 0.005 * noise[0, 0]
        daily_demands = 0.6 + 0.3 * np.sin(2 * np.pi * row / rows_per_day + phases)
        demands = (daily_demands + demand_trend) * (1 + 0.08 * noise[1])
        pumps = np.where(levels < 2, 1, pumps * (levels <= 4.5))
        pumps[1] = pumps[1] or row in jammed_rows
        spares = np.where(levels < 1.93, 1, spares * (levels <= 3)) * [1, 1, 1, 0, 0, 0]
        flows = pumps * (1.05 - 0.02 * levels + 0.01 * noise[2])
        spare_flows = spares * (0.7 + 0.01 * noise[3])
        levels = np.clip(levels + (flows + spare_flows - demands) / areas, 0, 6.5)
        loads = np.concatenate([levels, 5 * flows, -3 * demands])
        pressures = 30 + network @ loads + 0.05 * noise[4:6].ravel()
        rows.append(np.concatenate([levels + 0.005 * noise[6], pumps, flows, spares, spare_flows, pressures]))
    return np.round(rows, 2)


HEALTHY_GENERATORS = [
    generate_gaussian,
    generate_heavy_tails,
    generate_autocorrelated,
    generate_random_walks,
    generate_quantized,
    generate_daily_cycle,
    generate_two_modes,
    generate_counters,
    generate_status_bit,
    generate_missing_values,
]

# Each maps one field's healthy values during the fault to its faulty values.
FAULTS = {
    "shift of 5σ": lambda values: values + 5,
    "shift of 1σ": lambda values: values + 1,
    "ramp to 4σ": lambda values: values + np.linspace(0, 4, len(values)),
    "broken relation": lambda values: values[::-1].copy(),
    "more noise": lambda values: values + np.random.default_rng(0).normal(size=len(values)),
    "stuck": lambda values: np.full(len(values), values[0]),
}


def inject_fault(rows, fault, start, length, field=0):
    """Return a copy of `rows` with the entry `fault` of FAULTS in the column `field`."""
    rows = rows.copy()
    rows[start : start + length, field] = FAULTS[fault](rows[start : start + length, field])
    return rows
