import copy
import pickle

import numpy as np
import polars as pl
import pytest

from streamdet import Detector
from tests.engine.harness import generate_normal_rows

# f2 is twice f1, plus noise of 0.1.
MIXING = np.array([[1, 2, 0], [0, 0.1, 0], [0, 0, 1]])
ROWS = generate_normal_rows(3000) @ MIXING + [10, 100, 0]


@pytest.fixture(params=["adaptive", "classic"])
def detector(request):
    detector = Detector(request.param)
    detector.process(ROWS[:2000])
    return detector


def test_scoring_without_learning_changes_nothing(detector):
    untouched = copy.deepcopy(detector)
    trial = detector.process(ROWS[2000:2500] + np.array([0, 50, 0]), learn=False)
    assert trial.flag.all() and not trial.events
    np.testing.assert_array_equal(detector.process(ROWS[2000:]).score, untouched.process(ROWS[2000:]).score)


def test_scoring_without_learning_follows_the_rows_and_fits_in_between(detector):
    for row in np.split(ROWS[2000:], 1000):
        detector.process(row + 50, learn=False)
        assert detector.process(row, learn=False).score == detector.process(row).score


def test_changing_returned_times_affects_no_later_call(detector):
    detector.process(ROWS[2000:2001]).time[0] = 1.7e9
    detector.process(ROWS[2001:2002]).to_dict()["time"][0] = 1.7e9
    assert np.isnan(detector.process(ROWS[2002:2003]).time[0])


def test_scoring_without_learning_needs_earlier_rows():
    with pytest.raises(ValueError, match="learn=False"):
        Detector().process(ROWS, learn=False)


def test_expected_values_follow_the_other_fields_in_unflagged_rows(detector):
    verdicts = detector.process(ROWS[2000:])
    assert verdicts.expected.shape == ROWS[2000:].shape
    errors = (verdicts.expected - ROWS[2000:])[~verdicts.flag]
    assert errors[:, 1].std() < 0.2 < 0.8 < errors[:, 2].std()


def test_model_describes_the_learnt_rows_and_is_a_copy():
    detector = Detector()
    detector.process(ROWS[:2000])
    model = detector.model
    detector.process(np.tile(ROWS, (3, 1)) + 0.5)
    clusters = [cluster for cluster in model.clusters if "f2" in cluster.fields]
    mean = sum(cluster.weight * cluster.location[cluster.fields.index("f2")] for cluster in clusters)
    assert mean == pytest.approx(100, abs=0.25)
    assert model.fields == tuple(model.thresholds) == ("f1", "f2", "f3") and not model.seasons


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "Asia/Tokyo"),
        (["--timezone", "Europe/Berlin"], "Europe/Berlin"),
        (["--timezone", "Europe/Berlin", "--set", "detector.timezone=UTC"], "UTC"),
    ],
)
def test_replay_takes_the_calendar_from_its_input(tmp_path, run_command, options, expected):
    times = pl.from_epoch(pl.Series(1_700_000_000 + 60 * np.arange(100))).dt.replace_time_zone("Asia/Tokyo")
    pl.DataFrame(ROWS[:100]).with_columns(time=times).write_parquet(tmp_path / "rows.parquet")
    run_command("replay", tmp_path / "rows.parquet", "--save-state", tmp_path / "state", *options)
    (path,) = (tmp_path / "state/streams").iterdir()
    assert Detector.load(path).settings.timezone == expected


@pytest.mark.parametrize("copy_model", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copy_of_a_model_predicts_from_arrays_of_its_own(detector, copy_model):
    model = detector.model
    arguments = (ROWS[1:3], np.zeros(2), ROWS[:2], [1])
    expected = model.compute_expected(*arguments)
    copied_model = copy_model(model)
    model._state.model_fields["center"] = 0
    np.testing.assert_array_equal(copied_model.compute_expected(*arguments), expected)
