"""Causes and expected values."""

import numpy as np
import pytest

from benchmarks.generated import generate_gaussian
from streamdet import Detector
from streamdet.config.schema import Settings
from streamdet.engine.engine import Engine
from streamdet.records import Block
from tests.detection.streams import generate_normal_rows, list_leading_causes


@pytest.mark.parametrize("size", [8, 1e6, 1e100])
def test_spike_has_one_cause_with_its_healthy_value(size):
    rows = generate_gaussian(np.random.default_rng(0), 3200)
    healthy_value = rows[3000, 2]
    rows[3000, 2] = size
    verdicts = Detector().process(rows)
    (cause,) = verdicts.causes(3000)
    assert (cause.field, cause.value) == ("f3", size)
    assert cause.share > 0.8
    assert cause.expected == pytest.approx(healthy_value, abs=1.5)
    assert np.isfinite(verdicts.score[3000])
    assert verdicts.flag[3010:].mean() < 0.02 and not verdicts.incident[3060:].any()


def test_leading_cause_of_a_five_sigma_fault_is_its_field():
    is_correct = []
    for seed in range(32):
        rows = generate_gaussian(np.random.default_rng(seed), 2050)
        field = seed % 8
        length = 1 if seed % 2 else 50
        rows[2000 : 2000 + length, field] += 5 * (-1) ** (seed // 8)
        causes = list_leading_causes(Detector().process(rows), 2000, 2050)
        is_correct.append([cause.field for cause in causes[:1]] == [f"f{field + 1}"])
    assert np.mean(is_correct) >= 0.95


@pytest.mark.parametrize("noise_scale", [0, 1], ids=["saturated", "shifted"])
@pytest.mark.parametrize("faulty_field_count", [1, 2])
def test_expected_is_the_healthy_value_throughout_a_fault(faulty_field_count, noise_scale):
    healthy = 30 + 3 * generate_gaussian(np.random.default_rng(0), 4900)
    rows = healthy.copy()
    faulty_fields = [0, 2][:faulty_field_count]
    rows[4000:, faulty_fields] = 100 + noise_scale * (healthy[4000:, faulty_fields] - 30)
    verdicts = Detector().process(rows)
    assert abs(verdicts.expected[4000:] - healthy[4000:]).mean(axis=0).max() < 3
    assert all(abs(cause.expected - 30) < 12 for cause in list_leading_causes(verdicts, 4000, 4900))
    assert all(abs(cause.expected - 30) < 12 for event in verdicts.events for cause in event.causes)


def test_expected_predicts_unflagged_rows_from_the_other_fields():
    rows = generate_gaussian(np.random.default_rng(0), 4000)
    expected = Detector().process(rows).expected
    assert np.isnan(expected[:400]).all()
    # The residual of a field given its three correlated fields has a standard deviation of 0.51.
    assert (rows - expected)[2000:].std(axis=0) == pytest.approx(0.51, abs=0.06)


def test_shares_rank_the_causes_by_size():
    rows = generate_normal_rows(3001)
    rows[3000, [1, 4]] = [14, -20]
    causes = Detector().process(rows).causes(3000)
    assert [cause.field for cause in causes] == ["f5", "f2"]
    assert causes[0].share > causes[1].share
    assert sum(cause.share for cause in causes) == pytest.approx(1, abs=0.05)


def test_expected_stays_plausible_when_more_fields_fail_than_are_causes():
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(2050, 1)) + 0.05 * random.normal(size=(2050, 8))
        rows[2000:] += random.uniform(50, 500, 8)
        rows[2000:, 0] -= rows[2000:, 0].mean() - 10
        verdicts = Detector().process(rows)
        assert verdicts.flag[2000:].all()
        assert abs(verdicts.expected[2000:, 0]).max() < 20


@pytest.mark.parametrize("field_count", [1, 5, 20])
def test_causes_do_not_depend_on_whether_unflagged_rows_get_expected_values(field_count):
    rows = generate_gaussian(np.random.default_rng(0), 3000, field_count)
    rows[1000::90, -1] += np.linspace(6, 30, len(rows[1000::90]))
    verdicts = Detector().process(rows)
    (batch,) = Engine(Settings()).process(Block("stream", None, rows, None)).verdicts
    flagged_rows = np.flatnonzero(verdicts.flag).tolist()
    assert len(flagged_rows) > 10
    assert list(map(batch.get_causes, flagged_rows)) == list(map(verdicts.causes, flagged_rows))
