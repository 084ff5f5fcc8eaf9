"""`interval` and `active_when` give the same verdicts from Python as from `replay`."""

import numpy as np
import polars as pl
import pytest

from streamdet import Detector
from tests.daemons import format_toml

SETTINGS = {"interval": "5s", "aggregate": ["mean", "rms"], "active_when": {"field": "speed", "above": 5}}
SECONDS = np.arange(6000)
ROWS = pl.DataFrame(
    {
        "time": 1_767_225_600 + SECONDS,
        "speed": (SECONDS % 2000 < 1700) * np.random.default_rng(0).normal(50, 1, 6000),
        "flow": np.random.default_rng(1).normal(size=6000) + 5 * (SECONDS > 5000),
    }
)


@pytest.fixture
def replay_scores(run_command, tmp_path):
    ROWS.write_parquet(tmp_path / "rows.parquet")
    overrides = [f"--set=detector.{key}={format_toml(value)}" for key, value in SETTINGS.items()]
    assert (
        run_command("replay", tmp_path / "rows.parquet", "-o", tmp_path / "out.parquet", *overrides).exit_code
        == 0
    )
    verdicts = pl.read_parquet(tmp_path / "out.parquet")
    assert len(verdicts) == 1200 and verdicts["cause"][1005].startswith("flow.")
    return verdicts["score"].to_numpy()


def test_detector_gives_a_verdict_for_each_interval(replay_scores):
    detector = Detector(**SETTINGS)
    parts = [*map(detector.process, ROWS.iter_slices(777)), detector.finish()]
    np.testing.assert_array_equal(np.concatenate([part.score for part in parts]), replay_scores)


def test_spark_interval_scores_equal_replay(replay_scores, spark):
    from streamdet.integrations.spark import detect

    verdicts = detect(spark.createDataFrame(ROWS.to_arrow()), stream=None, **SETTINGS).toArrow()
    np.testing.assert_array_equal(verdicts["score"].to_numpy(), replay_scores)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [({"interval": "1s"}, "interval"), ({"aggregate": ["rms"]}, "aggregate"), (SETTINGS, "active_when")],
)
def test_inapplicable_setting_raises_an_error_that_names_it(settings, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Detector(**settings).process(np.ones((3, 2)))
