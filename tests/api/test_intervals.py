import copy

import numpy as np
import polars as pl
import pytest

from streamdet import Detector

ROWS = np.random.default_rng(0).normal(size=(6000, 2))
ROWS[5000:5200, 1] *= 6
FRAME = pl.DataFrame(ROWS, schema=["x", "y"]).with_columns(time=1_767_225_600 + np.arange(6000) / 10)


def test_interval_verdicts_equal_replay_for_any_batching_or_copy(run_command, tmp_path):
    FRAME.write_parquet(tmp_path / "rows.parquet")
    settings = "--set=detector.interval=1s", "--set=detector.aggregate=['mean', 'rms']"
    run_command("replay", tmp_path / "rows.parquet", "--output", tmp_path / "out.parquet", *settings)
    expected = pl.read_parquet(tmp_path / "out.parquet")

    detector, parts = Detector(interval="1s", aggregate=["mean", "rms"]), []
    for part in (FRAME[:3], FRAME[3:4507].select("time", "y", "x"), FRAME[4507:]):
        parts.append(detector.process(part))
        detector = copy.deepcopy(detector)
    parts.append(detector.finish())
    assert ([len(part) for part in parts], detector.fields) == ([0, 450, 149, 1], ("x", "y"))
    np.testing.assert_array_equal(np.concatenate([part.score for part in parts]), expected["score"])
    np.testing.assert_array_equal(
        np.concatenate([part.time for part in parts]), expected["time"].dt.epoch("s")
    )
    assert parts[2].cause[55] == "y.rms"


def test_unnamed_values_keep_their_width():
    detector = Detector(interval="1s")
    detector.process(ROWS[:5], range(5))
    with pytest.raises(ValueError, match="had 2 fields, but these have 3"):
        detector.process(np.ones((1, 3)), [6])
