"""What each part of the adaptive method contributes, on the labelled sets and on generated scenarios.

A variant changes settings or patches Python code, so no kernel is recompiled.
"""

import math
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks import generated, generated_systems
from benchmarks.detection import average_qualities, evaluate_sets
from benchmarks.detectors import run_streamdet
from benchmarks.generated_systems import get_service_rows
from benchmarks.scenarios import Fault, Scenario, evaluate_scenario
from streamdet.detection import cause_columns
from streamdet.detection.adaptive import mixture_fit, recurrence, thresholds

CHANNEL_CONSTANTS = ("LEVEL", "RANGE", "SHIFT", "SPIKE", "SEASON", "NOISE", "STUCK")


class Variant(NamedTuple):
    settings: dict = {}  # noqa: RUF012
    patches: tuple = ()  # each is (module, name, replacement)


def _disable_channel(channel):
    margins = list(thresholds.MARGINS)
    margins[channel] = math.inf
    return Variant(patches=((thresholds, "MARGINS", tuple(margins)),))


VARIANTS = {
    "whole method": Variant(),
    "one cluster": Variant(patches=((mixture_fit, "MAX_CLUSTERS", 1),)),
    "one cluster, no robust fit": Variant(
        patches=((mixture_fit, "MAX_CLUSTERS", 1), (mixture_fit, "TRIMMING_DEVIATIONS", math.inf))
    ),
    "no Fast-MCD start": Variant(settings={"support_fraction": 1.0}),
    "no season": Variant(settings={"season": "off"}),
    **{
        f"no {name.lower()} channel": _disable_channel(getattr(cause_columns, name))
        for name in CHANNEL_CONSTANTS
    },
    "incident rows learnt": Variant(
        patches=((recurrence, "is_routine", lambda *_, **__: True), (recurrence, "MIN_MODE_ROWS", 0))
    ),
    "no CUSUM: 10 rows open an incident": Variant(settings={"min_incident": 10}),
}


def _draw_seed(random):
    return int(random.integers(2**31))


def generate_contaminated_warmup(random):
    """A tenth of the warm-up has scattered gross errors in every field; mild faults follow."""
    rows = generated.generate_gaussian(random, 3400)
    rows[random.choice(400, 40, replace=False)] = random.normal(0, 30, (40, rows.shape[1]))
    faults = []
    for field, start in enumerate(range(600, 3000, 600)):
        rows[start : start + 100, field] += 3
        faults.append(Fault(f"shift at row {start}", start, start + 100, max_delay=50))
    return Scenario(rows, None, first_judged_row=400, faults=faults)


def generate_subtle_faults(random):
    """Each fault of `generated.FAULTS`, in another field."""
    rows = generated.generate_gaussian(random, 4000 + 1500 * len(generated.FAULTS))
    faults = []
    for field, name in enumerate(generated.FAULTS):
        start = 4000 + 1500 * field
        rows = generated.inject_fault(rows, name, start, length=300, field=field)
        faults.append(Fault(name, start, start + 300, max_delay=200))
    return Scenario(rows, None, first_judged_row=3000, faults=faults)


def generate_mode_faults(random):
    """A fan with three speeds has faults that stay within the range of each field."""
    rows = generated_systems.generate_fan(_draw_seed(random), 14_000)
    faulty_rows = {
        "high power": [1050, 14, 3.6],
        "between speeds": [825, 11, 1.33],
        "low power": [1500, 20, 7],
    }
    faults = []
    for start, (name, faulty_row) in zip((9000, 10_700, 13_000), faulty_rows.items(), strict=True):
        rows[start : start + 100] = random.normal(faulty_row, [5, 0.15, 0.06], (100, 3))
        faults.append(Fault(name, start, start + 100, max_delay=50))
    return Scenario(rows, None, first_judged_row=8000, faults=faults)


def generate_seasonal_faults(random):
    """A service shows healthy rows at the wrong time of day."""
    rows, times = generated_systems.generate_service(_draw_seed(random), day_count=24)
    faults = []
    for name, day, hour, source_hour in [("night traffic by day", 16, 13, 4), ("absent backup", 21, 2, 0)]:
        target = get_service_rows(day, hour, hour + 1)
        rows[target] = rows[get_service_rows(day, source_hour, source_hour + 1)]
        faults.append(Fault(name, target.start, target.stop, max_delay=6))
    return Scenario(rows, times, first_judged_row=get_service_rows(14, 0, 1).start, faults=faults)


def generate_repeated_faults(random):
    """One fault recurs irregularly, alternately for 3 rows and for 150."""
    starts = generated_systems.get_irregular_starts(_draw_seed(random), 2000, count=10, mean_spacing=1500)
    rows = generated.generate_gaussian(random, starts[-1] + 300)
    faults = []
    for index, start in enumerate(starts):
        stop = start + (150 if index % 2 else 3)
        rows[start:stop, 0] -= 15
        faults.append(Fault(f"occurrence {index + 1}", start, stop, max_delay=20))
    return Scenario(rows, None, first_judged_row=1000, faults=faults)


SCENARIOS = {
    "contaminated warm-up": generate_contaminated_warmup,
    "subtle faults": generate_subtle_faults,
    "modes": generate_mode_faults,
    "seasons": generate_seasonal_faults,
    "repeats": generate_repeated_faults,
}


def create_ablation_table(directories, seed_count, name_filter=""):
    """A scenario's cell is the share of faults caught in time, and the false incidents per run."""
    for name, variant in VARIANTS.items():
        if name_filter not in name:
            continue
        detect = partial(run_streamdet, **variant.settings)
        cells = {"variant": name}
        with ExitStack() as stack:
            for arguments in variant.patches:
                stack.enter_context(patch.object(*arguments))
            if directories:
                cells |= average_qualities(evaluate_sets(directories, detect)["all"]).format_cells()
            for scenario_name, generate in SCENARIOS.items():
                caught_shares, false_rate = evaluate_scenario(generate, detect, seed_count)
                cells[scenario_name] = f"{np.mean(list(caught_shares.values())):.0%}, {false_rate:.1f}"
        yield cells
