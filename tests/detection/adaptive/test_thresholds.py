"""False alarms on healthy streams, and sensitivity after faults and bad values."""

import numpy as np
import pytest

from benchmarks import generated
from benchmarks.generated_systems import MINUTE, create_times, get_irregular_starts
from streamdet import Detector
from tests.detection.streams import find_opened, generate_normal_rows, list_events, list_leading_causes

SETTLED_ROW = 10_000
each_generator = pytest.mark.parametrize("generate", generated.HEALTHY_GENERATORS)


def test_false_alarm_and_incident_rates_on_healthy_streams():
    seeds = range(3)
    flag_rates = {}
    incident_counts = {}
    for generate in generated.HEALTHY_GENERATORS:
        runs = [Detector().process(generate(np.random.default_rng(seed), 40_000)) for seed in seeds]
        assert all(np.isfinite(verdicts.score[400:]).all() for verdicts in runs)
        flag_rates[generate.__name__] = np.mean([verdicts.flag[SETTLED_ROW:] for verdicts in runs])
        incident_counts[generate.__name__] = sum(len(find_opened(verdicts, SETTLED_ROW)) for verdicts in runs)
    assert max(flag_rates.values()) <= 0.003, flag_rates
    assert sum(incident_counts.values()) <= 2 * len(seeds), incident_counts


@pytest.mark.parametrize("rate", [0.01, 0.0001])
@each_generator
def test_flag_rate_follows_false_alarm_rate(generate, rate):
    streams = [generate(np.random.default_rng(seed), 25_000) for seed in (5, 6)]
    flag_rate = np.mean(
        [Detector(false_alarm_rate=rate).process(rows).flag[SETTLED_ROW:] for rows in streams]
    )
    is_extrapolated_tail = generate is generated.generate_heavy_tails and rate < 0.001
    assert flag_rate <= (10 if is_extrapolated_tail else 3) * rate
    assert rate < 0.01 or flag_rate >= rate / 10


@each_generator
def test_five_sigma_shift_is_flagged_in_each_healthy_stream(generate):
    caught_count = 0
    for seed in range(3):
        rows = generate(np.random.default_rng(seed), 12_100)
        rows[12_000:, 1] += 5 * np.nanstd(rows[10_000:12_000, 1])
        causes = list_leading_causes(Detector().process(rows), 12_000, 12_020)
        caught_count += "f2" in [cause.field for cause in causes]
    assert caught_count == 3


@pytest.mark.parametrize("field_count", [1, 2, 17, 60])
def test_scoring_starts_at_row_400_with_few_flags(field_count):
    verdicts = Detector().process(generate_normal_rows(3000, field_count, seed=field_count))
    assert np.isnan(verdicts.score[:400]).all() and not verdicts.flag[:400].any()
    assert np.isfinite(verdicts.score[400:]).all()
    assert verdicts.flag.mean() < 0.01
    assert (verdicts.flag == (verdicts.score >= 1)).all()


def test_twenty_switches_are_learnt_and_do_not_hide_a_shift():
    rows = generated.generate_many_switches(np.random.default_rng(0), 20_000)
    rows[19_000:19_500, 0] += 3
    flags = Detector().process(rows).flag
    assert flags[:10_000].mean() < 0.35
    assert flags[10_000:19_000].mean() < 0.02
    assert flags[19_020:19_500].mean() > 0.95


@pytest.mark.parametrize("start", [600, 3000, 20_000])
@pytest.mark.parametrize("size", [4, 50])
def test_long_fault_is_flagged_to_its_end_and_when_it_returns(start, size):
    rows = generate_normal_rows(start + 4000, 8)
    for first in (start, start + 2500):
        rows[first : first + 800, 0] += size
    verdicts = Detector().process(rows)
    for first in (start, start + 2500):
        assert verdicts.flag[first + 30 : first + 800].mean() > 0.98
    assert list_events(verdicts.events) == [("opened", None), ("closed", None)] * 2


@pytest.mark.parametrize("interval_seconds", [None, 1, 10 * MINUTE])
@pytest.mark.parametrize(("size", "length"), [(6, 40), (30, 5)])
def test_irregular_repeats_stay_faults(size, length, interval_seconds):
    is_caught = []
    for seed in range(2):
        starts = get_irregular_starts(seed, first_row=1000, count=10, mean_spacing=600)
        rows = generate_normal_rows(starts[-1] + 200, seed=seed)
        for start in starts:
            rows[start : start + length, 2] -= size
        verdicts = Detector().process(rows, interval_seconds and create_times(len(rows), interval_seconds))
        is_caught += [bool(find_opened(verdicts, start, start + length)) for start in starts]
        assert "accepted" not in {event.event for event in verdicts.events}
    assert np.mean(is_caught) >= 0.95


def test_large_faults_do_not_hide_a_later_small_one():
    starts = get_irregular_starts(seed=0, first_row=2000, count=8, mean_spacing=1500)
    rows = generate_normal_rows(starts[-1] + 1000)
    for start in starts:
        rows[start : start + 100, 0] += 100
    rows[-300:, 0] += 3
    assert Detector().process(rows).flag[-250:].mean() > 0.9


@pytest.mark.parametrize(
    "contaminated",
    [slice(100, 180), slice(0, 60), slice(320, 400), slice(250, 251), slice(900, 901)],
    ids=str,
)
@pytest.mark.parametrize("size", [10, 1e6])
def test_contaminated_warmup_does_not_hide_a_fault(contaminated, size):
    runs = []
    for seed in range(8):
        rows = generate_normal_rows(2500, 8, seed=seed)
        rows[contaminated, 0] += size
        rows[1500:2300, 0] += 4
        runs.append(Detector().process(rows).flag)
    assert np.mean([flags[1530:2300].mean() > 0.85 for flags in runs]) >= 0.85
    assert np.mean([flags[930:1500] for flags in runs]) < 0.02


@pytest.mark.parametrize("code", [-9999, 65_535, 9.9e37, np.inf])
@pytest.mark.parametrize(
    "affected",
    [slice(0, 1), slice(3000, 3300), np.random.default_rng(0).integers(5000, size=50)],
    ids=["first row", "one run", "scattered"],
)
def test_sentinels_and_overload_codes_do_not_hide_a_fault(code, affected):
    rows = 20 + generate_normal_rows(6300, 4)
    rows[affected, 1] = code
    rows[6000:, 1] += 4
    verdicts = Detector().process(rows, create_times(len(rows), MINUTE))
    assert verdicts.flag[5100:6000].mean() < 0.01
    assert verdicts.flag[6030:].mean() > 0.9
    assert verdicts.expected[6030:, 1] == pytest.approx(20, abs=1)


@pytest.mark.parametrize("empty_rows", [slice(0, 5000), slice(2000, 7000)], ids=["at the start", "later"])
def test_empty_rows_are_not_flagged_and_do_not_hide_a_fault(empty_rows):
    rows = generate_normal_rows(7400)
    rows[empty_rows] = np.nan
    rows[7200:, 1] += 5
    verdicts = Detector().process(rows)
    assert not verdicts.flag[empty_rows].any() and not find_opened(verdicts, stop=7200)
    assert verdicts.flag[7220:].mean() > 0.9


def test_correlated_normal_fields_open_no_incident_in_a_long_run():
    """Sixteen fields that share two factors pass their thresholds together."""
    rows = generated.generate_gaussian(np.random.default_rng(0), 400_000, field_count=16)
    assert not find_opened(Detector().process(rows))
