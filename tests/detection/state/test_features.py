"""Constant, duplicate, discrete and missing values, and counters."""

import numpy as np
import pytest

from benchmarks import generated
from streamdet import Detector
from streamdet.engine.status import get_status
from tests.detection.streams import StreamHarness, find_opened, generate_normal_rows

both_methods = pytest.mark.parametrize("method", ["adaptive", "classic"])


@both_methods
@pytest.mark.parametrize(("constant", "faulty_value"), [(0, 1e6), (7.3, 1e6), (1e9, 1e9 + 1), (0, 1e-9)])
def test_change_of_a_constant_field_is_flagged(method, constant, faulty_value):
    rows = generate_normal_rows(4000, 4)
    rows[:, 1] = constant
    rows[3000:3050, 1] = faulty_value
    verdicts = Detector(method).process(rows)
    assert verdicts.flag[3000:3050].all() and verdicts.flag[3070:].mean() < 0.01
    assert find_opened(verdicts, 3000, 3050)
    cause = verdicts.causes(3000)[0]
    assert (cause.field, cause.expected) == ("f2", pytest.approx(constant))


@both_methods
def test_duplicate_fields_that_diverge_are_flagged(method):
    rows = generate_normal_rows(3300, 4)
    rows[:3000, 1] = rows[:3000, 0]
    flags = Detector(method).process(rows).flag
    assert flags[:3000].mean() < 0.01 and flags[3000:].mean() > 0.9


@pytest.mark.parametrize(
    "rows",
    [
        np.where(generate_normal_rows(8000, 1) < 0.25, 1.5, generate_normal_rows(8000, 4)),
        np.round(generate_normal_rows(8000, 4) / 3),
        np.ones((8000, 3)),
        np.arange(8000.0)[:, None] * [0.1, 3],
    ],
    ids=["60% identical", "few values", "all constant", "clocks"],
)
def test_routine_values_are_not_flagged(rows):
    verdicts = Detector().process(rows)
    assert verdicts.flag[2000:].mean() < 0.005 and np.isfinite(verdicts.score[400:]).all()


@pytest.mark.parametrize("field", [6, 7])
def test_counter_is_modelled_by_its_rate(field):
    rows = generated.generate_counters(np.random.default_rng(0), 8500)
    rows[8000:, field] += 40 * np.arange(500)
    verdicts = Detector().process(rows)
    assert verdicts.flag[1000:8000].mean() < 0.004 and verdicts.flag[8005:].mean() > 0.98
    cause = verdicts.causes(8100)[0]
    assert (cause.field, cause.value - cause.expected) == (f"f{field + 1}", pytest.approx(40, abs=15))


def test_sawtooth_that_exceeds_its_usual_level_opens_an_incident():
    """A heap grows steadily, and garbage collection stops resetting it."""
    rows = generate_normal_rows(6400, 3)
    growth = np.arange(len(rows)) % 100.0
    growth[6000:] = np.arange(400)
    rows[:, 0] = 200 + 5 * growth + 0.5 * rows[:, 0]
    opened = find_opened(Detector().process(rows), 3000)
    assert [(incident.causes[0].field, incident.row > 6100) for incident in opened] == [("f1", True)]


@both_methods
def test_rows_are_scored_on_the_fields_present(method):
    rows = generated.generate_gaussian(np.random.default_rng(0), 7100)
    rows[5000:, 2:5] = np.nan
    rows[6000:6010] = np.nan
    rows[6500, 0] = np.inf
    rows[7000:, 0] += 6
    verdicts = Detector(method).process(rows)
    assert np.isfinite(verdicts.score[400:]).all()
    assert verdicts.flag[5000:7000].mean() < 0.005 and verdicts.flag[7000:].all()


def test_status_lists_a_field_only_while_it_is_missing():
    rows = generate_normal_rows(4000, 3)
    rows[np.arange(len(rows)) % 60 > 0, 2] = np.nan  # f3 is sparse by design.
    rows[3000:3500, 1] = np.nan
    harness = StreamHarness()
    for batch, expected_fields in zip(np.split(rows, [2999, 3500]), [(), ("f2",), ()], strict=True):
        harness.process(batch)
        assert harness.stream.scorer.get_status().missing_fields == expected_fields
        assert any("f2" in note for note in get_status(harness.stream).notes) == bool(expected_fields)


def test_field_that_returns_after_a_long_absence_is_scored_again():
    rows = generate_normal_rows(22_100, 4)
    rows[2000:20_000, 1] = np.nan
    rows[22_000:, 1] += 8
    verdicts = Detector().process(rows)
    assert [incident.causes[0].field for incident in find_opened(verdicts)] == ["f2"]
    assert verdicts.flag[22_010:].mean() > 0.95
