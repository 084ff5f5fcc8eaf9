"""The settings of `[detector.fields.NAME]`."""

import numpy as np
import pytest

from benchmarks.generated import filter_ar1, generate_gaussian
from benchmarks.generated_systems import generate_heading
from streamdet import Detector
from tests.detection.streams import find_opened, generate_normal_rows

both_methods = pytest.mark.parametrize("method", ["adaptive", "classic"])


def test_direction_and_min_deviation_limit_flags():
    rows = generate_gaussian(np.random.default_rng(0), 8000)
    rows[4000:4100, 0] -= 8
    rows[5000:5100, 0] += 8
    rows[6000:6100, 1] += 4
    rows[7000:7100, 1] += 12
    flags = Detector(fields={"f1": {"direction": "up"}, "f2": {"min_deviation": 7}}).process(rows).flag
    assert flags[4000:4200].sum() <= 2 and flags[6000:6200].sum() <= 2
    assert flags[5000:5100].all() and flags[7000:7100].all()


def test_flags_stop_after_a_fault_in_a_field_with_min_deviation():
    rows = generate_gaussian(np.random.default_rng(0), 6000)
    rows[4000:4300, 0] += np.random.default_rng(0).choice([-40, 40], 300)
    flags = Detector(fields={"f1": {"min_deviation": 10}}).process(rows).flag
    assert flags[4000:4300].all() and flags[4320:].mean() < 0.005


@both_methods
@pytest.mark.parametrize("rule", [{"missing": [-200, 6553.5]}, {"valid": [-100, 100]}], ids=str)
def test_codes_and_invalid_values_are_scored_as_missing(method, rule):
    rows = generate_normal_rows(3000)
    rows[::50, 1] = np.nan
    rows[2000:2300, 1] = np.nan
    rows[2900, 1] = 100
    coded_rows = np.where(np.isnan(rows), np.resize([-200, 6553.5, -200], (3000, 1)), rows)
    verdicts = Detector(method, fields={"f2": rule}).process(coded_rows)
    np.testing.assert_array_equal(verdicts.score, Detector(method).process(rows).score)
    assert verdicts.flag[2900]


@both_methods
def test_period_makes_the_wrap_no_deviation(method):
    rows = generate_heading(seed=0, row_count=6000)
    rows[:, 0] = (rows[:, 0] + 180) % 360 / 10 - 18  # a standard deviation of 1.5 around 0
    rows[:, 0] = (rows[:, 0] + 3) % 360
    rows[5900:, 0] = (rows[5900:, 0] - 20) % 360
    verdicts = Detector(method, fields={"f1": {"period": 360}}).process(rows)
    assert verdicts.flag[2000:5900].mean() < 0.005
    assert verdicts.flag[5910:].mean() > 0.95


@both_methods
def test_context_field_explains_others_and_is_never_a_cause(method):
    noise = generate_normal_rows(6000, 3)
    outdoor = 10 + 3 * filter_ar1(noise[:, 0], 0.8)
    outdoor[4000:4200] -= 18
    heating = 50 - 2 * outdoor + noise[:, 1]
    heating[5000:5200] += 10
    rows = np.column_stack([outdoor, heating, noise[:, 2]])
    verdicts = Detector(method, fields={"f1": {"role": "context"}}).process(rows)
    (incident,) = find_opened(verdicts, 2000)
    assert incident.row >= 5000 and incident.causes[0].field == "f2"
    assert "f1" not in {
        cause.field for row in np.flatnonzero(verdicts.flag) for cause in verdicts.causes(row)
    }
