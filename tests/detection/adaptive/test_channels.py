"""Each kind of fault is flagged, in its own channel."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from benchmarks import generated
from benchmarks.generated import generate_gaussian, inject_fault
from benchmarks.generated_systems import MINUTE, create_times, get_local_calendar
from streamdet import Detector
from tests.detection.streams import find_opened, generate_normal_rows, list_leading_causes

SEEDS = range(3)


def process_fault(fault, seed, generate=generate_gaussian):
    """The fault is in rows 6000 to 6800 of the field f4."""
    rows = generate(np.random.default_rng(seed), 7200)
    return Detector().process(inject_fault(rows, fault, start=6000, length=800, field=3))


@pytest.mark.parametrize(
    ("fault", "min_recall"),
    [
        ("shift of 5σ", 0.99),
        ("shift of 1σ", 0.9),
        ("ramp to 4σ", 0.7),
        ("broken relation", 0.4),
        ("more noise", 0.4),
        ("stuck", 0.95),
    ],
)
def test_fault_is_flagged_and_attributed_until_it_ends(fault, min_recall):
    runs = [process_fault(fault, seed) for seed in SEEDS]
    assert np.mean([verdicts.flag[6000:6800] for verdicts in runs]) >= min_recall
    causes = [cause for verdicts in runs for cause in list_leading_causes(verdicts, 6000, 6800)]
    assert np.mean([cause.field == "f4" for cause in causes]) >= 0.85
    assert np.mean([verdicts.flag[6815:7000] for verdicts in runs]) <= 0.015
    assert not any(verdicts.incident[6900:].any() for verdicts in runs)


@pytest.mark.parametrize(
    ("fault", "generate"),
    [
        *product(
            ["stuck", "broken relation"],
            [generate_gaussian, generated.generate_autocorrelated, generated.generate_quantized],
        ),
        ("stuck", generated.generate_daily_cycle),
    ],
)
def test_subtle_fault_keeps_one_incident_open(fault, generate):
    runs = [process_fault(fault, seed, generate) for seed in SEEDS]
    assert np.mean([verdicts.incident[6150:6800] for verdicts in runs]) >= 0.9
    assert np.mean([len(find_opened(verdicts, 6000)) for verdicts in runs]) < 1.5


@pytest.mark.parametrize(
    ("fault", "channel"),
    [("shift of 5σ", "level"), ("shift of 1σ", "shift"), ("more noise", "noise"), ("stuck", "stuck")],
)
def test_channel_names_the_kind_of_fault(fault, channel):
    causes = [
        cause for seed in SEEDS for cause in list_leading_causes(process_fault(fault, seed), 6000, 6800)
    ]
    channel_counts = Counter(cause.channel for cause in causes)
    assert channel_counts.most_common(1)[0][0] == channel, channel_counts


def test_jump_of_a_random_walk_is_a_spike():
    for seed in SEEDS:
        rows = generate_normal_rows(5001, 3, seed).cumsum(axis=0)
        rows[5000, 1] += 25
        verdicts = Detector().process(rows)
        assert verdicts.channel(5000) == "spike"
        assert verdicts.causes(5000)[0].expected == pytest.approx(rows[4999, 1], abs=6)


def test_each_cause_of_a_row_has_its_own_channel():
    rows = generate_normal_rows(4300)
    rows[4000:, 0] = rows[4000, 0]
    rows[4200:, 4] += 9
    verdicts = Detector().process(rows)
    for causes in (verdicts.causes(4250), verdicts.events[-1].causes):
        channels = {cause.field: cause.channel for cause in causes}
        assert channels["f1"] == "stuck" and channels["f5"] in ("level", "shift", "spike")


def test_score_and_distance_grow_with_fault_size():
    detector = Detector()
    detector.process(generate_normal_rows(5000))
    sizes = np.array([6, 12, 50, 1000, 100_000])
    previews = [detector.process([[size, 0, 0, 0, 0, 0]], learn=False) for size in sizes]
    assert (np.diff([verdicts.score[0] for verdicts in previews]) > 0).all()
    assert [verdicts.distance[0] for verdicts in previews] == pytest.approx(sizes, rel=0.15)


def test_stuck_field_is_flagged_by_day_although_it_rests_at_zero_by_night():
    times = create_times(10 * 288, 5 * MINUTE)
    hours, _ = get_local_calendar(times)
    start = 9 * 288 + 11 * 12
    for seed in SEEDS:
        irradiance = np.sin((hours - 6) * np.pi / 12).clip(min=0)
        rows = irradiance[:, None] * (10 + generate_normal_rows(len(times), 2, seed))
        rows[start : start + 36, 0] = rows[start, 0]
        causes = list_leading_causes(Detector().process(rows, times), start, start + 36)
        assert ("f1", "stuck") in [(cause.field, cause.channel) for cause in causes]


def test_overflowing_tank_is_caught_among_rarely_used_pumps():
    """The level rises only four standard deviations, slowly enough for a refit to follow it."""
    caught_count = 0
    for seed in range(4):
        rows = generated.generate_water_network(np.random.default_rng(seed), 8900, range(8000, 8900))
        verdicts = Detector().process(rows)
        assert verdicts.flag[6000:8000].mean() < 0.05
        is_tank_a_cause = "f2" in [cause.field for cause in list_leading_causes(verdicts, 8000, 8900)]
        caught_count += verdicts.incident[8600:].mean() > 0.8 and is_tank_a_cause
    assert caught_count >= 2


def test_stuck_slow_sensor_is_caught_among_fields_that_rest():
    rows = generated.generate_water_network(np.random.default_rng(2), 8600)
    rows[8000:8500, 3] = rows[8000, 3]
    verdicts = Detector().process(rows)
    assert verdicts.incident[8150:8500].all() and verdicts.flag[8520:].mean() < 0.05
    assert (verdicts.channel(8300), verdicts.causes(8300)[0].field) == ("stuck", "f4")


@pytest.mark.parametrize("step", [0.01, 250.0])
def test_quantized_field_that_drifts_by_one_step_has_no_spike(step):
    levels = np.round(1184 - np.arange(1500) / 150)
    rows = np.column_stack([step * levels, generate_normal_rows(len(levels), 2)])
    rows[1450, 0] -= 6 * step
    verdicts = Detector().process(rows)
    assert [cause for cause in list_leading_causes(verdicts, 0, 1450) if cause.channel == "spike"] == []
    assert verdicts.flag[1450]
